import pytest

from tests.calls import ok, refused, stored, train, upload
from tests.loans import BOOK, OPTIONS

CUT = {"edits": [{"node": 0, "threshold": 0.5}]}


def revise(api, ref, body):
    return api.post(f"/models/{ref}/revise", json=body)


def test_edits_make_a_recounted_version_with_its_lineage(api, name, loans):
    def rules(ref):
        return {rule["node"]: rule for rule in ok(api.get(f"/models/{ref}/rules"))["items"]}

    first = ok(api.get(f"/models/{name}"))
    assert rules(name)[0]["feature"] == "debt_ratio"
    body = {"edits": [*CUT["edits"], {"node": 2, "prune": True}], "policy": {"decline": 0.4}}
    card = ok(revise(api, name, body), 201)
    assert (card["model"], card["aliases"], card["policy"]["decline"]) == (f"{name}:2", [], 0.4)
    assert card["n_leaves"] < first["n_leaves"] and card["metrics"]["auc"] != first["metrics"]["auc"]
    lineage = card["lineage"]
    assert (lineage["origin"], lineage["based_on"], lineage["revision"]) == ("revised", f"{name}:1", body)
    assert lineage["dataset"] == loans.book

    high = rules(f"{name}:2")[2]
    assert high["is_leaf"] and high["rule"] == "debt_ratio > 0.5"
    assert high["samples"] + high["validation"]["samples"] == (BOOK["debt_ratio"] > 0.5).sum()
    assert ok(revise(api, f"{name}:2", {"edits": [{"node": 0, "prune": True}]}), 201)["n_leaves"] == 1


def test_edits_need_the_training_table_which_may_be_uploaded_again(api, name, loans):
    expected = ok(revise(api, name, CUT), 201)["metrics"]
    ok(api.post(f"/models/{name}b/import", content=api.get(f"/models/{name}/export").content), 201)
    ok(api.delete(f"/datasets/{loans.book}"), 204)
    again = upload(api, BOOK.write_csv())
    for ref in (name, f"{name}b"):
        refused(revise(api, ref, CUT), 409, "training_data_needed")
        refused(revise(api, ref, {**CUT, "dataset": loans.later}), 422, "not_training_data")
        card = ok(revise(api, ref, {**CUT, "dataset": again}), 201)
        assert (card["metrics"], card["lineage"]["dataset"]) == (expected, again)


def test_an_edit_is_validated_on_the_validation_dataset_while_that_exists(api, name, loans):
    train(api, name, dataset=loans.book, **{**OPTIONS, "validation": {"dataset": loans.later}})
    metrics = ok(revise(api, f"{name}:2", CUT), 201)["metrics"]
    assert (metrics["rows"], metrics["in_sample"]) == (200, False)
    ok(api.delete(f"/datasets/{loans.later}"), 204)
    card = ok(revise(api, f"{name}:2", CUT), 201)
    assert card["metrics"]["in_sample"] and card["lineage"]["validation_dataset"] is None


@pytest.mark.parametrize("backend", ["sqlite"])
def test_a_refused_revision_stores_nothing(server, name, loans):
    before = stored(server)
    for body, code in [
        ({"edits": []}, "nothing_to_revise"),
        ({"edits": [{"node": 0}]}, "invalid_option"),
        ({"edits": [{"node": 999, "prune": True}]}, "invalid_edit"),
        ({"edits": [{"node": 0, "threshold": 99}]}, "invalid_edit"),
        ({**CUT, "columns": {"incme": {"label": "Income"}}}, "unknown_column"),
        ({"policy": {"decline": 0.4}, "dataset": loans.book}, "invalid_option"),
    ]:
        refused(revise(server.http, name, body), 422, code)
    assert stored(server) == before
