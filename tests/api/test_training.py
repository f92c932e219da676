import json
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest

from tests import reference
from tests.calls import CSV, PLAIN, POLICY, POOR, ROWS, new_key, ok, predict, refused, stored, train, upload
from tests.servers import postgres_in_soak


@postgres_in_soak
def test_rows_a_file_and_a_dataset_give_one_model(api, name):
    train(api, name)
    train(api, name, dataset=upload(api))
    form = {**PLAIN, "name": name, "params": json.dumps(PLAIN["params"])}
    ok(api.post("/train?wait=60", data=form, files={"file": ("loans.csv", CSV)}))
    files = [{**ok(api.get(f"/models/{name}:{number}/export")), "lineage": None} for number in (1, 2, 3)]
    assert files[0] == files[1] == files[2]
    assert ok(predict(api, name))["explanation"]["rule"] == "income <= 5000"


def test_a_public_dataset_trains_from_a_form_and_is_explained(api, name):
    path = reference.path("credit_data.csv")
    form = {"name": name, "target": "Status", "ignore": '["fold"]'}
    ok(api.post("/train?wait=400", data=form, files={"file": path.read_bytes()}))
    record = pl.read_csv(path).row(0, named=True)
    answer = ok(predict(api, name, record))
    steps = answer["explanation"]["paths"][0]["steps"]
    assert steps and all(step["value"] == record[step["feature"]] for step in steps)
    assert ok(api.get(f"/models/{name}"))["metrics"]["auc"] > 0.7


def test_a_job_is_followed_at_its_location(api, name):
    response = api.post("/train", json={"name": name, "rows": ROWS, **PLAIN})
    assert ok(response, 202)["status"] == "queued"
    job = ok(api.get(response.headers["location"], params={"wait": 400}))
    assert (job["status"], job["progress"], job["error"]) == ("succeeded", 1, None)
    assert job["result"] == {
        "model": f"{name}:1",
        "live": True,
        "note": None,
        "differences": [],
        "trial": None,
    }
    assert ok(api.get("/jobs?limit=1&status=succeeded"))["items"] == [job]
    refused(api.post(f"/jobs/{job['id']}/cancel"), 409, "job_ended")

    lineage = ok(api.get(f"/models/{name}"))["lineage"]
    dataset = ok(api.get(f"/datasets/{job['dataset']}"))
    assert (lineage["job"], lineage["dataset_sha256"]) == (job["id"], dataset["sha256"])


def test_a_fault_in_the_data_fails_the_job_at_its_first_attempt(api, name):
    body = {"name": name, "rows": ROWS, **PLAIN, "exclude_labels": ["bad"]}
    job = ok(api.post("/train?wait=400", json=body))
    assert (job["status"], job["attempt"], job["error"]["status"]) == ("failed", 1, 422)
    refused(api.get(f"/models/{name}"), 404, "model_not_found")


@pytest.mark.parametrize(
    ("change", "status", "field"),
    [
        ({"target": "stats"}, 422, "target"),
        ({"name": "a:b"}, 422, "name"),
        ({"name": None}, 422, "name"),
        ({"colour": "red"}, 422, "colour"),
        ({"params": {"max_depth": -1}}, 422, "params.max_depth"),
        ({"params": {"learning_rate": 0.1}}, 422, "params.learning_rate"),
        ({"rows": None}, 422, "dataset"),
        ({"rows": "loans.csv"}, 422, "rows"),
        ({"rows": []}, 422, None),
        ({"dataset": "both"}, 422, "dataset"),
        ({"force": True}, 422, "force"),
        ({"rows": None, "dataset": "absent\0"}, 404, "dataset"),
        ({"validation": {"dataset": "absent"}}, 404, "validation.dataset"),
        ({"based_on": "absent"}, 404, None),
    ],
)
def test_what_can_be_seen_at_once_is_refused_and_stores_nothing(server, name, change, status, field):
    before = stored(server)
    problem = refused(
        server.http.post("/train", json={"name": name, "rows": ROWS, **PLAIN, **change}), status
    )
    assert field in (None, problem.get("field"))
    assert stored(server) == before


@pytest.mark.parametrize(
    ("fields", "field"),
    [({"ignore": "region"}, "ignore"), ({"ignore": ["[]", "[]"]}, "ignore"), ({"rows": "[]"}, "rows")],
)
def test_a_bad_form_field_is_named(sqlite_server, name, fields, field):
    form = {"name": name, "target": "status", **fields}
    assert refused(sqlite_server.http.post("/train", data=form, files={"file": CSV}), 422)["field"] == field


def test_an_infinite_number_in_rows_is_not_taken_for_a_missing_one(sqlite_server, name):
    body = json.dumps({"name": name, "rows": ROWS, **PLAIN}).replace("9000", "1e999")
    answer = sqlite_server.http.post("/train?wait=400", content=body).json()
    assert answer.get("error", answer)["status"] == 422


def test_any_text_or_integer_that_json_holds_can_be_stored(api, name):
    rows = [{**row, "a\0": "b\0" + row["region"]} for row in ROWS]
    train(api, name, rows=rows, exclude_labels=[2**80, "c\0"])
    assert ok(api.get(f"/models/{name}/export"))["options"]["exclude_labels"] == [2**80, "c\0"]
    assert ok(api.get(f"/models/{name}"))["inputs"][-1]["name"] == "a\0"


@postgres_in_soak
def test_an_idempotency_key_starts_one_job_for_each_api_key(server, name):
    before = stored(server)

    def post(headers=None, **change):
        headers = {"Idempotency-Key": name, **(headers or {})}
        return server.http.post(
            "/train?wait=400", json={"name": name, "rows": ROWS, **PLAIN, **change}, headers=headers
        )

    with ThreadPoolExecutor(4) as threads:
        (id,) = {ok(response)["id"] for response in threads.map(post, [None] * 4)}
    assert ok(post())["id"] == id
    refused(post(rows=ROWS[1:]), 422, "idempotency_key_reused")
    refused(post(ignore=["region"]), 422, "idempotency_key_reused")
    added = {table: count - before[table] for table, count in stored(server).items()}
    assert added == {"blobs": 2, "chunks": 2, "datasets": 1, "jobs": 1, "versions": 1, "decisions": 0}
    assert ok(post(new_key(server, "train")[1]))["id"] != id


def test_based_on_keeps_the_policy_and_texts_of_a_revision(api, name):
    train(api, name, **POLICY)
    ok(api.post(f"/models/{name}/revise", json={"columns": {"income": {"reason": {"code": "R1"}}}}), 201)
    ok(api.post("/train?wait=60", json={"name": name, "rows": ROWS, "based_on": f"{name}:2"}))
    answer = ok(predict(api, f"{name}:3", POOR))
    assert (answer["decision"], answer["explanation"]["reasons"][0]["code"]) == ("decline", "R1")
    assert ok(api.get(f"/models/{name}:3"))["lineage"]["based_on"] == f"{name}:2"


def test_another_dataset_can_be_the_validation_rows(api, name):
    opposite = upload(api, "income,region,status\n1000,north,good\n9000,south,bad\n")
    train(api, name, validation={"dataset": opposite})
    card = ok(api.get(f"/models/{name}"))
    assert (card["metrics"]["auc"], card["lineage"]["validation_dataset"]) == (0, opposite)


@pytest.mark.parametrize(
    ("options", "field"),
    [
        ({"params": {"criterion": "squared_error"}}, "params.criterion"),
        ({"params": {"class_weight": {"bda": 2}}}, "params.class_weight"),
        ({"params": {"costs": {"bda": 2}}}, "params.costs"),
        ({"target": "income", "task": "regression", "algorithm": "id3"}, "algorithm"),
    ],
)
def test_a_parameter_that_does_not_suit_the_target_starts_no_job(sqlite_server, name, options, field):
    body = {"name": name, "rows": ROWS, "target": "status", **options}
    assert refused(sqlite_server.http.post("/train", json=body), 422)["field"] == field
