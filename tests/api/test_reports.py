from datetime import UTC, datetime

import polars as pl
import pytest

from tests.calls import new_key, ok, refused, train, upload
from tests.loans import BOOK, INPUTS, LATER, answers, table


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

    def decide(frame):
        records, references = frame.select(INPUTS).to_dicts(), frame["id"].to_list()
        batch = ok(api.post("/predict", json={"model": name, "records": records, "references": references}))
        assert batch["errors"] == 0

    assert (drift()["status"], drift()["rows"]) == ("no_data", 0)
    decide(BOOK.head(150))
    moment = datetime.now(UTC).isoformat()
    moved = LATER.with_columns(
        pl.format("{}%", (pl.col("debt_ratio") * 100).round()), employment=pl.lit("小程序")
    )
    decide(moved)

    recent = drift(since=moment)
    assert recent == drift(dataset=upload(api, moved.write_csv()))
    worst = recent["inputs"][0]
    assert (recent["rows"], worst["name"], worst["unseen_rate"]) == (200, "employment", 1)
    assert (drift(until=moment)["rows"], drift()["rows"]) == (150, 350)
    train(api, name)
    assert drift(f"{name}:2")["status"] == "no_data"
    refused(api.get(f"/models/{name}/drift", params={"dataset": loans.later, "since": moment}), 422)


def test_a_train_key_cannot_single_out_a_decision_by_drift(api, server, name, loans):
    analyst, moments = new_key(server, "train")[1], []
    for start, stop in [(0, 19), (19, 20), (20, 21), (21, 45)]:
        part = BOOK[start:stop]
        batch = {"records": part.select(INPUTS).to_dicts(), "references": part["id"].to_list()}
        ok(api.post("/predict", json={"model": name, **batch}))
        moments.append(datetime.now(UTC).isoformat())

    def drift(headers=analyst, **query):
        return ok(api.get(f"/models/{name}/drift", params=query, headers=headers))

    assert drift(None, since=moments[0], until=moments[1])["rows"] == 1
    assert drift(since=moments[0], until=moments[1])["status"] == "no_data"
    assert [drift(until=moment)["rows"] for moment in moments] == [0, 20, 20, 40]
    assert [drift(since=moment)["rows"] for moment in moments] == [20, 20, 0, 0]
    assert drift(since=moments[0])["inputs"] == drift(dataset=upload(api, BOOK[20:40].write_csv()))["inputs"]
    assert "leaves out 5" in drift()["detail"]
