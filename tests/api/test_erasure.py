"""What is erased through the API is gone: from its answers, and from SQLite's files."""

from datetime import UTC, datetime

import polars as pl
import pytest

from service.client import Client, NotFound
from tests.calls import POOR, new_key, ok, predict, refused, sqlite_bytes, stored, train, upload
from tests.loans import LATER, run
from tests.servers import ADMIN_KEY


def assert_gone(server, secret):
    assert secret not in server.http.get("/jobs?limit=1000").text
    if (url := server.settings["database_url"]).startswith("sqlite"):
        assert secret.encode() not in sqlite_bytes(url)


def test_the_jobs_that_quote_a_dataset_go_with_it(server, api, name, loans):
    secret = f"Wang-{name}"
    named = upload(api, LATER.with_columns(name=pl.lit(secret)).write_csv())
    broken = upload(api, LATER.with_columns(income=pl.lit(secret)).write_csv())
    evaluation, scoring = run(api, name, "evaluate", named, by="name"), run(api, name, "score", named)
    other = run(api, name, "evaluate", loans.later)
    body = {"name": name, "dataset": loans.book, "based_on": name, "validation": {"dataset": broken}}
    failure = ok(api.post("/train?wait=400", json=body))
    assert secret in str(evaluation["result"]) and secret in failure["error"]["detail"]

    for dataset in (named, broken):
        ok(api.delete(f"/datasets/{dataset}"), 204)
    assert_gone(server, secret)
    statuses = [api.get(f"/jobs/{job['id']}").status_code for job in (evaluation, failure, scoring, other)]
    assert statuses == [404, 404, 200, 200]


def test_a_job_is_deleted_with_its_result_and_its_file(server, api, name, loans):
    before = stored(server)
    jobs = [run(api, name, kind, loans.later) for kind in ("evaluate", "score")]
    with Client(server.url, ADMIN_KEY) as client:
        for job in jobs:
            client.delete_job(job["id"])
            with pytest.raises(NotFound):
                client.delete_job(job["id"])
    assert stored(server) == before
    refused(api.get(jobs[1]["result"]["output"]), 404, "job_not_found")


def test_decisions_are_erased_in_bulk_by_model_and_time(server, api, name):
    def kept(model):
        return [each["reference"] for each in ok(api.get("/decisions", params={"model": model}))["items"]]

    def erase(model, until, **options):
        return api.delete("/decisions", params={"model": model, "until": until, "wait": 400}, **options)

    other, secret = f"{name}-other", f"Li-{name}"
    for model in (name, other):
        train(api, model)
    references = [f"{secret}-{number}" for number in range(4500)]
    batch = {"model": name, "records": [POOR] * 4500, "references": references, "explain": False}
    ok(api.post("/predict", json=batch))
    for model in (f"{name}:1", other):
        ok(predict(api, model, reference="early"))
    until = datetime.now(UTC).isoformat()
    ok(predict(api, name, reference="late"))

    job = ok(erase(f"{name}@live", until, headers={"Idempotency-Key": "once"}))
    assert (job["kind"], job["dataset"], job["result"]["erased"]) == ("erase", None, 4500)
    assert ok(erase(f"{name}@live", until, headers={"Idempotency-Key": "once"})) == job
    assert (kept(name), kept(other)) == (["late", "early"], ["early"])
    assert_gone(server, secret)

    with Client(server.url, ADMIN_KEY) as client:
        assert client.erase_decisions(name, "9999-01-01").result().erased == 2
    assert (kept(name), kept(other)) == ([], ["early"])
    refused(erase("misspelt", until), 404, "model_not_found")
    for absent, query in {"until": {"model": name}, "model": {"until": until}}.items():
        assert refused(api.delete("/decisions", params=query), 422)["field"] == absent
    analyst = new_key(server, "train")[1]
    refused(api.post(f"/jobs/{job['id']}/cancel", headers=analyst), 403)
    refused(api.delete(f"/jobs/{job['id']}", headers=analyst), 403)
