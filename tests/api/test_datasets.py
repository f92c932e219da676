import gzip
import hashlib
import signal
import socket

import pytest

from tests.calls import CSV, PLAIN, ROWS, ok, predict, refused, sqlite_bytes, stored, train, upload
from tests.servers import ADMIN_KEY, Server, eventually

MOST = 100_000
CUT_FORM = f'--b\r\nContent-Disposition: form-data; name="file"; filename="a.csv"\r\n\r\n{CSV}'


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """Low limits, and no trainer, so that jobs stay queued."""
    folder = tmp_path_factory.mktemp("small")
    limits = dict.fromkeys(("max_upload_bytes", "max_train_body_bytes"), MOST)
    server = Server(folder, "--trainers=0", **limits, max_body_bytes=1000, max_columns=5, max_queued_jobs=1)
    server.environment["TMPDIR"] = str(folder)
    with server:
        yield server


def test_a_form_and_a_raw_body_give_the_same_profile(api):
    response = api.post("/datasets", files={"file": ("贷款.csv", CSV)})
    dataset = ok(response, 201)
    assert (dataset["name"], dataset["rows"], dataset["size"]) == ("贷款.csv", 12, len(CSV))
    assert dataset["sha256"] == hashlib.sha256(CSV.encode()).hexdigest()
    columns = [(c["name"], c["type"], c["missing"], c["distinct"]) for c in dataset["columns"]]
    assert columns == [
        ("income", "numeric", 0, 6),
        ("region", "categorical", 0, 2),
        ("status", "categorical", 0, 2),
    ]
    assert (
        ok(api.get(response.headers["location"])) == dataset == ok(api.get("/datasets?limit=1"))["items"][0]
    )
    assert ok(api.get(f"/datasets/{upload(api)}"))["columns"] == dataset["columns"]


def test_the_query_says_how_to_read_a_file(sqlite_server, name):
    api, file = sqlite_server.http, CSV.replace("region", "région").encode("cp1252")
    assert ok(api.post("/datasets?encoding=cp1252", content=file), 201)["columns"][1]["name"] == "région"
    ok(
        api.post(
            "/train?encoding=cp1252&wait=400", data={"name": name, "target": "status"}, files={"file": file}
        )
    )
    assert "région" in ok(api.get(f"/models/{name}/schema"))["example"]
    assert refused(api.post("/datasets?encodng=cp1252", content=file), 422)["field"] == "encodng"
    refused(api.post("/datasets", data={"encoding": "cp1252"}, files={"file": file}), 422, "bad_form")


def test_the_query_takes_hives_text_and_several_markers(sqlite_server):
    query = "header_line=0&delimiter=soh&missing=-999&missing=unknown"
    dataset = ok(sqlite_server.http.post(f"/datasets?{query}", content="-999\1a\n5\1unknown\n6\1b\n"), 201)
    assert [(c["name"], c["missing"]) for c in dataset["columns"]] == [("column_1", 1), ("column_2", 1)]
    assert dataset["reading"]["missing"] == ["-999", "unknown"]


def test_a_huge_cell_is_cut_short_in_the_profile(sqlite_server):
    huge = "x" * 1_000_000
    response = sqlite_server.http.post("/datasets", content=f"note,y\n{huge},1\n{huge.upper()},2\n")
    assert ok(response, 201)["columns"][0]["top"] == [{"value": "X" * 500 + "…", "count": 2}]
    assert len(response.content) < 10_000


def test_deleting_a_dataset_keeps_its_model(server, name):
    api = server.http
    id = upload(api)
    train(api, name, dataset=id)
    before = stored(server)
    ok(api.delete(f"/datasets/{id}"), 204)
    assert stored(server)["chunks"] == before["chunks"] - 1
    refused(api.delete(f"/datasets/{id}"), 404, "dataset_not_found")
    ok(predict(api, name))


def test_a_deleted_dataset_is_in_no_file(small):
    url, secret = small.settings["database_url"], "Wq7zXk29"
    id = upload(small.http, CSV.replace("north", secret))
    assert secret.encode() in sqlite_bytes(url)
    ok(small.http.delete(f"/datasets/{id}"), 204)
    assert secret.encode() not in sqlite_bytes(url)


def test_a_queued_job_holds_its_datasets_and_its_place(small):
    api, ids = small.http, [upload(small.http) for _ in range(2)]
    body = {"name": "a", **PLAIN, "dataset": ids[0], "validation": {"dataset": ids[1]}}
    job = ok(api.post("/train?wait=0.05", json=body), 202)
    full = api.post("/train", json=body)
    assert refused(full, 429, "queue_full") and full.headers["retry-after"]
    for id in ids:
        refused(api.delete(f"/datasets/{id}"), 409, "dataset_in_use")
    assert ok(api.post(f"/jobs/{job['id']}/cancel"))["status"] == "cancelled"
    for id in ids:
        ok(api.delete(f"/datasets/{id}"), 204)


@pytest.mark.parametrize(
    ("path", "send", "statuses"),
    [
        ("/datasets", {"content": CSV * 1000}, [413]),
        ("/datasets", {"content": iter([CSV.encode() * 1000])}, [413]),
        ("/datasets", {"files": {"file": CSV * 1000}}, [413]),
        ("/datasets", {"content": gzip.compress(b"a,b\n" + b"1,2\n" * MOST)}, [413]),
        ("/datasets", {"content": "a,b,c,d,e,f\n1,2,3,4,5,6\n"}, [413, 422]),
        ("/datasets", {"content": ""}, [422]),
        ("/datasets", {"content": "a,a\n1,2\n"}, [422]),
        ("/datasets", {"content": "[" * 50_000}, [413, 422]),
        ("/datasets", {"files": {"data": CSV}}, [422]),
        (
            "/datasets",
            {"content": CSV, "headers": {"Content-Type": "multipart/form-data; boundary=b"}},
            [422],
        ),
        (
            "/datasets",
            {"content": CUT_FORM, "headers": {"Content-Type": "multipart/form-data; boundary=b"}},
            [422],
        ),
        ("/datasets", {"content": CSV, "headers": {"Content-Type": "multipart/form-data"}}, [422]),
        ("/datasets", {"files": [("file", CSV), ("file", CSV)]}, [422]),
        ("/datasets", {"files": {"file": ""}}, [422]),
        ("/train", {"json": {"rows": ROWS * 1000}}, [413]),
        ("/train", {"json": {"rows": ROWS, "ignore": ["a"] * 1000}}, [413]),
        ("/train", {"content": '{"rows": ' + "[" * 50_000}, [422]),
        ("/predict", {"json": {"model": "a", "records": ROWS * 10}}, [413]),
        ("/models/a/import", {"content": " " * (MOST + 1)}, [413]),
    ],
)
def test_a_refused_body_leaves_nothing(small, path, send, statuses):
    before = stored(small)
    response = small.http.post(path, **send)
    assert response.status_code in statuses, response.text
    refused(response, response.status_code)
    assert stored(small) == before and not list(small.folder.glob("whytree-upload-*"))


def begin_upload(server, length, key=ADMIN_KEY):
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=30)
    headers = f"Host: here\r\nAuthorization: Bearer {key}\r\nContent-Length: {length}"
    connection.sendall(f"POST /datasets HTTP/1.1\r\n{headers}\r\n\r\n{CSV}".encode())
    return connection


@pytest.mark.parametrize(
    ("length", "key", "status"), [(MOST + 1, ADMIN_KEY, b"413"), (MOST, "wrong", b"401")]
)
def test_a_refusal_does_not_wait_for_the_body(small, length, key, status):
    with begin_upload(small, length, key) as connection:
        assert connection.recv(100).split()[1] == status


def test_an_upload_that_is_cut_short_is_dropped(small):
    before = stored(small)
    with begin_upload(small, MOST):
        eventually(lambda: list(small.folder.glob("whytree-upload-*")))
    eventually(lambda: not list(small.folder.glob("whytree-upload-*")))
    assert stored(small) == before and "ERROR" not in small.log


@pytest.mark.soak
def test_a_start_removes_the_upload_that_a_killed_server_left(small):
    with begin_upload(small, MOST):
        eventually(lambda: list(small.folder.glob("whytree-upload-*")))
        small.stop(signal.SIGKILL)
    assert list(small.folder.glob("whytree-upload-*"))
    small.start()
    assert not list(small.folder.glob("whytree-upload-*"))
