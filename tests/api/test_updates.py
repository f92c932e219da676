from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from service.demo import synthetic_loans
from tests.book import backdate, decide, on_log, report
from tests.calls import POLICY, new_key, ok, refused, train, upload
from tests.loans import BOOK, INPUTS, LATER, OPTIONS, answers, run

NEW = synthetic_loans(3000)


def update(api, ref, headers=None, **body):
    return api.post(f"/models/{ref}/update?wait=400", json=body, headers=headers)


def test_datasets_are_trained_on_together(api, name, loans):
    ids = [loans.book, loans.later]
    train(api, name, dataset=ids, **OPTIONS)
    train(api, name, dataset=upload(api, pl.concat([BOOK, LATER]).write_csv()), **OPTIONS)
    together, joined = (
        [each["risk"] for each in answers(api, f"{name}:{number}", NEW[:300])] for number in (2, 3)
    )
    assert together == joined
    job = run(api, f"{name}:2", "evaluate", ids)
    assert job["dataset"] == ids and job["result"]["metrics"]["measured_on"] == "validation"
    edits = {"edits": [{"node": 1, "prune": True}]}
    assert ok(api.post(f"/models/{name}:2/revise", json=edits), 201)["lineage"]["dataset"] == ids
    ok(api.delete(f"/datasets/{loans.later}"), 204)
    refused(api.get(f"/jobs/{job['id']}"), 404)
    refused(api.post(f"/models/{name}:2/revise", json=edits), 409, "training_data_needed")


@pytest.mark.parametrize("backend", ["sqlite"])
def test_datasets_may_differ_in_form_but_not_in_inputs(api, name, loans):
    def start(*ids, **options):
        return api.post("/train", json={"name": name, "target": "status", "dataset": list(ids), **options})

    commas = upload(api, LATER.select(*INPUTS[::-1], "status").write_csv(separator=";", decimal_comma=True))
    cards = [
        ok(api.get(f"/models/{train(api, name, dataset=[loans.book, id])['model']}"))
        for id in (commas, loans.later)
    ]
    assert cards[0]["inputs"] == cards[1]["inputs"]
    narrow = upload(api, LATER.drop("income").write_csv())
    assert narrow in refused(start(loans.book, narrow), 422, "unknown_column")["detail"]
    train(api, name, dataset=[loans.book, narrow], ignore=["income"])
    for ids in ([], [loans.book] * 2):
        assert refused(start(*ids), 422)["field"] == "dataset"
    refused(start(loans.book, "nothing"), 404, "dataset_not_found")


def test_an_update_is_released_as_a_training_is(server, api, name, loans):
    ids = [upload(api, half.write_csv()) for half in (NEW[:1500], NEW[1500:])]
    _, key = new_key(server, "train")
    refused(update(api, name, key, dataset=ids, promote=True), 403)
    job = ok(update(api, name, key, dataset=ids, keep=0.5))
    card = ok(api.get(f"/models/{name}:2"))
    assert (job["kind"], job["result"]["live"]) == ("update", False)
    assert job["result"]["changes"] == card["changes"] != [] and card["update"]["keep"] == 0.5
    assert [card["lineage"][field] for field in ("origin", "based_on", "dataset", "job")] == [
        "updated",
        f"{name}:1",
        ids,
        job["id"],
    ]
    promoted = ok(update(api, name, dataset=ids[0], promote=True, force=True))["result"]
    assert promoted["live"] and promoted["trial"]["rows"] and ok(api.get(f"/models/{name}"))["version"] == 3


@pytest.mark.parametrize("backend", ["sqlite"])
def test_what_cannot_be_updated_is_refused(api, name, loans):
    assert ok(update(api, name, dataset=loans.book))["error"]["code"] == "already_learned"
    refused(update(api, name, dataset=upload(api, NEW.drop("income").write_csv())), 422, "unknown_column")
    refused(update(api, name, dataset=loans.later, keep=2), 422)
    train(api, name, algorithm="random_forest", params={"n_estimators": 2}, **POLICY)
    refused(update(api, f"{name}:2", dataset=upload(api)), 422, "not_updatable")


@pytest.mark.parametrize("backend", ["sqlite"])
def test_an_approved_loan_without_an_outcome_is_not_taken_for_declined(api, name, loans):
    references = list(map(str, range(len(NEW))))
    given = NEW.with_columns(
        reference=pl.Series(references),
        decision=pl.Series([answer["decision"] for answer in decide(api, name, NEW.to_dicts(), references)]),
    )
    ok(
        report(
            api,
            name,
            *given[:2000].filter(pl.col("decision") != "decline").select("reference", "status").rows(),
        )
    )
    ok(update(api, name, dataset=on_log(api, name, "datasets")["result"]["dataset"]))
    refusals = (given[:2000]["decision"] == "decline").sum() + (given[2000:]["decision"] != "approve").sum()
    assert ok(api.get(f"/models/{name}:2"))["update"]["unlabelled_rows"] == refusals


@pytest.mark.parametrize("backend", ["sqlite"])
def test_young_declines_do_not_count_beside_old_loans(server, api, name, loans):
    references = list(map(str, range(len(NEW))))
    given = decide(api, name, NEW.to_dicts(), references)
    backdate(server, given[:1000], [200] * 1000)
    made = [answer["decision"] != "decline" for answer in given]
    ok(report(api, name, *NEW.select(pl.Series(references), "status").filter(made).rows()))
    ok(update(api, name, dataset=on_log(api, name, "datasets", 180)["result"]["dataset"]))
    assert ok(api.get(f"/models/{name}:2"))["update"]["unlabelled_rows"] == made[:1000].count(False)


def test_datasets_that_share_a_decision_are_not_used_together(server, api, name, loans):
    backdate(server, decide(api, name, NEW[:2].to_dicts(), ["old", "new"]), [10, 1])
    middle = (datetime.now(UTC) - timedelta(5)).isoformat()
    early, late, whole = (
        on_log(api, name, "datasets", **period)["result"]["dataset"]
        for period in ({"until": middle}, {"since": middle}, {})
    )
    refused(update(api, name, dataset=[early, whole]), 422, "datasets_overlap")
    ok(update(api, name, dataset=[early, late]))


@pytest.mark.parametrize("backend", ["sqlite"])
def test_a_model_reads_as_nulls_the_markers_that_its_datasets_had(api, name):
    def dataset(frame, column, marker):
        cells = pl.when(pl.int_range(pl.len()) % 9 == 0).then(marker).otherwise(column)
        content = frame.with_columns(cells.alias(column)).write_csv()
        return ok(api.post(f"/datasets?missing={marker}&missing=unused", content=content), 201)["id"]

    def markers(number):
        return {
            own["name"]: own["missing"]
            for own in ok(api.get(f"/models/{name}:{number}"))["inputs"]
            if "missing" in own
        }

    train(api, name, dataset=dataset(BOOK, "income", -999), **OPTIONS)
    assert markers(1) == {"income": ["-999"]}
    marked, nulls = (answers(api, f"{name}:1", NEW[:20].with_columns(income=own)) for own in (-999, None))
    assert [own["explanation"] for own in marked] == [own["explanation"] for own in nulls]
    assert ok(update(api, f"{name}:1", dataset=dataset(LATER, "debt_ratio", -1)))["status"] == "succeeded"
    assert markers(2) == {"income": ["-999"], "debt_ratio": ["-1"]}
