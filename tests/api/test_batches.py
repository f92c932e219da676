import io

import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from service.store import jobs, tables
from tests.calls import database_of, ok, refused, stored, train, upload
from tests.loans import LATER, OPTIONS, answers, run, table


def test_the_models_own_dataset_gives_the_cards_figures(api, name, loans):
    card = ok(api.get(f"/models/{name}"))["metrics"]
    held = run(api, name, "evaluate", loans.book)["result"]
    assert held["model"] == f"{name}:1" and not held["in_sample"]
    assert held["metrics"] == {key: value for key, value in card.items() if key != "training"}
    for subset, rows in [("train", 800 - card["rows"]), ("all", 800)]:
        result = run(api, name, "evaluate", loans.book, subset=subset)["result"]
        assert result["in_sample"] and result["metrics"]["rows"] == rows


def test_evaluates_by_month_and_amount_against_another_version(api, name, loans):
    train(api, name, dataset=loans.book, **{**OPTIONS, "params": {"max_depth": 1, "pruning": "none"}})
    job = run(api, name, "evaluate", loans.later, by="opened", amount="debt_ratio", against=f"{name}:2")
    result = job["result"]
    for ref, found in [(f"{name}:1", result), (f"{name}:2", result["against"])]:
        risks = [answer["risk"] for answer in answers(api, ref, LATER)]
        auc = roc_auc_score(LATER["status"] == "bad", risks, sample_weight=LATER["debt_ratio"])
        assert (found["model"], found["metrics"]["auc"]) == (ref, pytest.approx(auc))
    assert [group["value"] for group in result["groups"]] == ["2026-01", "2026-02", "2026-03"]
    assert sum(swap["rows"] for swap in result["against"]["swaps"]) == 200
    assert ok(api.get("/jobs?limit=1"))["items"] == [job]


def test_scores_are_the_answers_of_predict_and_go_with_their_dataset(server, name, loans):
    api, before = server.http, stored(server)
    frame = LATER.with_columns(
        LATER["late_payments"].cast(pl.String).scatter(3, "many"),
        note=pl.lit("=1+1"),
    )
    dataset = upload(api, frame.write_csv())
    result = run(api, name, "score", dataset, keep=["id", "note"])["result"]
    assert (result["model"], result["rows"], result["errors"]) == (f"{name}:1", 200, 1)

    scores = pl.read_parquet(io.BytesIO(api.get(result["output"], params={"format": "parquet"}).content))
    assert scores.columns == result["columns"] and "`late_payments`" in scores["error"][3]
    for row, answer in zip(scores.to_dicts(), answers(api, name, frame), strict=True):
        explanation = answer.get("explanation", {"rule": None, "reasons": []})
        assert all(row[key] == answer.get(key) for key in ("prediction", "risk", "decision"))
        assert row["rule"] == explanation["rule"]
        codes = [code for place in range(1, 5) if (code := row[f"reason_{place}"])]
        assert codes == [reason["code"] for reason in explanation["reasons"]]
    download = api.get(result["output"])
    assert "content-length" not in download.headers  # or the caller's next request could overtake its end
    csv = table(download)
    assert csv["id"].equals(LATER["id"]) and csv["risk"].cast(float).equals(scores["risk"])
    assert (csv["note"][0], scores["note"][0]) == ("'=1+1", "=1+1")

    ok(api.delete(f"/datasets/{dataset}"), 204)
    refused(api.get(result["output"]), 404, "output_erased")
    assert stored(server) == before | {"jobs": before["jobs"] + 1}


def test_what_shows_at_once_starts_no_job(server, name, loans):
    api, unlabelled = server.http, upload(server.http, LATER.drop("status", "income").write_csv())
    before = stored(server)
    for kind, body, status, field in [
        ("evaluate", {"dataset": "absent"}, 404, "dataset"),
        ("evaluate", {"dataset": unlabelled}, 422, "status"),
        ("evaluate", {"by": "opend"}, 422, "by"),
        ("evaluate", {"against": "a b"}, 422, "against"),
        ("evaluate", {"against": f"{name}:9"}, 404, None),
        ("evaluate", {"keep": ["id"]}, 422, "keep"),
        ("score", {"dataset": unlabelled}, 422, "income"),
        ("score", {"dataset": "a\0"}, 404, "dataset"),
        ("score", {"keep": ["ID"]}, 422, "keep"),
    ]:
        response = api.post(f"/models/{name}/{kind}", json={"dataset": loans.later, **body})
        assert refused(response, status).get("field") == field
    assert stored(server) == before


def test_a_fault_in_the_rows_fails_the_job(api, name, loans):
    job = ok(api.post(f"/models/{name}/evaluate?wait=400", json={"dataset": loans.later, "amount": "income"}))
    assert (job["status"], job["error"]["status"], job["error"]["field"]) == ("failed", 422, "amount")
    refused(api.get(f"/jobs/{job['id']}/output"), 404, "no_output")


def test_a_retry_gets_the_first_job(api, name, loans):
    def post(**body):
        headers = {"Idempotency-Key": name}
        return api.post(f"/models/{name}/score?wait=400", json=body, headers=headers)

    assert ok(post(dataset=loans.later)) == ok(post(dataset=loans.later))
    refused(post(dataset=loans.book), 422, "idempotency_key_reused")


def test_a_job_that_has_not_succeeded_has_no_file(server):
    with database_of(server) as database, database.write() as connection:
        id = jobs.add(connection, jobs.JobSpec("score", {}, "a test", "none"))[0].id
        connection.execute(tables.jobs.update().filter_by(id=id).values(status="running"))
    refused(server.http.get(f"/jobs/{id}/output"), 409, "job_not_ended")
    ok(server.http.post(f"/jobs/{id}/cancel"))
    assert "cancelled" in refused(server.http.get(f"/jobs/{id}/output"), 404, "no_output")["detail"]
