import json
from datetime import UTC, datetime

import polars as pl
import pytest
import sqlalchemy as sa

from service.store.tables import decisions, versions
from tests.calls import database_of, new_key, ok, refused, train, upload
from tests.loans import BOOK, INPUTS, LATER, answers, table


def decide(api, name, part, headers=None):
    batch = {"model": name, "records": part.select(INPUTS).to_dicts(), "references": part["id"].to_list()}
    assert ok(api.post("/predict", json=batch, headers=headers))["errors"] == 0
    return datetime.now(UTC).isoformat()


def test_rules_say_what_predict_does(api, name, loans):
    rules = ok(api.get(f"/models/{name}/rules", params={"dataset": loans.later}))
    leaves = {rule["node"]: rule for rule in rules["items"] if rule["is_leaf"]}
    reached = []
    for answer in answers(api, name, LATER):
        reached.append(node := answer["explanation"]["paths"][0]["leaf"]["node"])
        assert (leaves[node]["risk"], leaves[node]["decision"]) == (answer["risk"], answer["decision"])
    for (node,), rows in LATER.group_by(pl.Series(reached)):
        assert leaves[node]["validation"]["bad_rate"] == pytest.approx((rows["status"] == "bad").mean())
    assert rules["model"] == f"{name}:1"
    refused(api.get(f"/models/{name}/rules?dataset=absent"), 404, "dataset_not_found")


def test_rules_come_as_csv_too(api, name, loans):
    rules = ok(api.get(f"/models/{name}/rules?max_depth=1"))["items"]
    csv = table(api.get(f"/models/{name}/rules?max_depth=1&format=csv"))
    assert len(rules) == 3 and rules[0]["samples"] + rules[0]["validation"]["samples"] == 800
    assert csv["bad_rate"].cast(float).to_list() == [rule["bad_rate"] for rule in rules]


def test_drift_of_decisions_is_that_of_the_same_rows_as_a_dataset(api, name, loans):
    def drift(ref=name, **query):
        return ok(api.get(f"/models/{ref}/drift", params=query))

    assert (drift()["status"], drift()["rows"]) == ("no_data", 0)
    moment = decide(api, name, BOOK.head(150))
    moved = LATER.with_columns(
        pl.format("{}%", (pl.col("debt_ratio") * 100).round()), employment=pl.lit("小程序")
    )
    decide(api, name, moved)

    recent = drift(since=moment)
    assert recent == drift(dataset=upload(api, moved.write_csv()))
    worst = recent["inputs"][0]
    assert (recent["rows"], worst["name"], worst["unseen_rate"]) == (200, "employment", 1)
    assert (drift(until=moment)["rows"], drift()["rows"]) == (150, 350)
    train(api, name)
    assert drift(f"{name}:2")["status"] == "no_data"
    refused(api.get(f"/models/{name}/drift", params={"dataset": loans.later, "since": moment}), 422)


def test_a_train_key_cannot_single_out_a_decision_by_drift(api, server, name, loans):
    analyst = new_key(server, "train")[1]
    moments = [decide(api, name, part) for part in (BOOK[:19], BOOK[19:20], BOOK[20:21], BOOK[21:45])]

    def drift(headers=analyst, **query):
        return ok(api.get(f"/models/{name}/drift", params=query, headers=headers))

    assert drift(None, since=moments[0], until=moments[1])["rows"] == 1
    assert drift(since=moments[0], until=moments[1])["status"] == "no_data"
    assert [drift(until=moment)["rows"] for moment in moments] == [0, 20, 20, 40]
    assert [drift(since=moment)["rows"] for moment in moments] == [20, 20, 0, 0]
    assert drift(since=moments[0])["inputs"] == drift(dataset=upload(api, BOOK[20:40].write_csv()))["inputs"]
    assert "leaves out 5" in drift()["detail"]


def test_a_train_key_cannot_fill_a_block_with_records_of_its_own(api, server, name, loans):
    analyst, path = new_key(server, "train")[1], f"/models/{name}/drift"
    decide(api, name, BOOK[:1], new_key(server, "predict")[1])
    decide(api, name, BOOK[1:20], analyst)
    assert ok(api.get(path, headers=analyst))["status"] == "no_data"
    decide(api, name, BOOK[20:21], analyst)
    own = ok(api.get(path, params={"dataset": upload(api, BOOK[1:21].write_csv())}))
    assert ok(api.get(path, headers=analyst))["inputs"] == own["inputs"]


def test_erasing_the_oldest_decisions_moves_no_block(api, server, name, loans):
    analyst, path = new_key(server, "train")[1], f"/models/{name}/drift"
    until = decide(api, name, BOOK[:1])
    decide(api, name, BOOK[1:41])
    ok(api.delete("/decisions", params={"model": name, "until": until, "wait": 400}))
    second = ok(api.get(path, params={"dataset": upload(api, BOOK[20:40].write_csv())}))
    assert ok(api.get(path, headers=analyst))["inputs"] == second["inputs"]


def test_drift_counts_a_recorded_value_that_can_no_longer_be_read(api, server, name, loans):
    decide(api, name, BOOK[:3])
    with database_of(server) as database, database.write() as connection:
        row = decisions.update().filter_by(name=name, reference=BOOK["id"][1])
        connection.execute(row.values(inputs=json.dumps(dict.fromkeys(INPUTS, "much"))))
    drift = ok(api.get(f"/models/{name}/drift"))
    assert (drift["rows"], drift["unreadable_rows"], drift["detail"]) == (2, 1, None)


def test_a_card_from_the_first_model_format_gains_the_later_fields(api, server, name, loans):
    whole = ok(api.get(f"/models/{name}"))
    with database_of(server) as database, database.write() as connection:
        card = connection.scalar(sa.select(versions.c.card).filter_by(name=name))
        for part, field in [(card, "validation"), *((each, "direction") for each in card["inputs"])]:
            del part[field]
        connection.execute(versions.update().filter_by(name=name).values(card=card))
    assert ok(api.get(f"/models/{name}")) == whole and whole["validation"]["method"] == "fraction"
