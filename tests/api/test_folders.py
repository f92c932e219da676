"""Datasets that stay where they are."""

import json

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from service.demo import synthetic_loans
from service.store import datasets
from tests.calls import database_of, new_key, ok, refused, register, sqlite_bytes, stored, train, upload
from tests.clusters import s3_server, write_folder
from tests.loans import BOOK, OPTIONS, run
from tests.servers import Server

BOOSTED = OPTIONS | {"algorithm": "gbdt", "params": {"n_estimators": 5}}


@pytest.fixture
def api(sqlite_server):
    return sqlite_server.http


@pytest.fixture
def folder(api, place):
    """The id of a folder at `place / "loans"`."""
    return ok(register(api, write_folder(BOOK, place / "loans")), 201)["id"]


def files(path):
    return {own: own.read_bytes() for own in path.rglob("*") if own.is_file()}


def learned(api, ref):
    return {part: own for part, own in ok(api.get(f"/models/{ref}/export")).items() if part != "lineage"}


@pytest.mark.soak
def test_a_folder_trains_and_scores_as_its_upload_does(api, sqlite_server, folder, place, name):
    before, same = files(place), upload(api, b"".join(files(write_folder(BOOK, place / "one", 1)).values()))
    train(api, name, dataset=same, **BOOSTED)
    made = train(api, name, dataset=folder, promote=True, **BOOSTED)
    assert learned(api, f"{name}:2") == learned(api, f"{name}:1")
    assert made["live"] and made["trial"]["detail"] == f"800 rows of the dataset {folder}"

    job = run(api, name, "score", folder, keep=["id"], output=f"{place}/loans/../scores")
    assert (job["result"]["output"], job["result"]["rows"]) == (str(place / "scores"), 800)
    expected = api.get(run(api, name, "score", same, keep=["id"])["result"]["output"] + "?format=parquet")
    assert_frame_equal(pl.read_parquet(place / "scores/*.parquet"), pl.read_parquet(expected.content))
    refused(api.get(f"/jobs/{job['id']}/output"), 404, "no_output")

    ok(api.delete(f"/datasets/{folder}"), 204)
    assert files(place).items() >= before.items()
    assert sorted(own.name for own in place.iterdir()) == ["loans", "one", "scores"]
    assert all(json.loads(line) for line in sqlite_server.log.splitlines())


@pytest.mark.soak
def test_a_folder_is_validated_on_an_upload_and_evaluated(api, folder, place, name):
    same = upload(api, b"".join(files(write_folder(BOOK, place / "one", 1)).values()))
    later = upload(api, synthetic_loans(300).write_csv())
    train(api, name, dataset=same, **BOOSTED)
    train(api, name, dataset=[folder], **BOOSTED | {"validation": {"dataset": later}})
    assert ok(api.get(f"/models/{name}:2"))["metrics"]["rows"] == 300
    ours, theirs = (run(api, name, "evaluate", id, against=f"{name}:2")["result"] for id in (folder, same))
    assert api.get(ours.pop("output")).content == api.get(theirs.pop("output")).content
    assert ours == theirs


def test_a_folder_is_described_from_a_sample_which_is_erased_with_it(server, name):
    path, rows = server.settings["data_roots"] / name, synthetic_loans(30_000)
    rows.with_columns(address=pl.struct(city="employment")).write_parquet(path, partition_by="status")
    before = stored(server)
    dataset = ok(register(server.http, f"file://{path}/"), 201)
    assert ok(server.http.get(f"/datasets/{dataset['id']}")) == dataset
    assert (dataset["location"], dataset["rows"], dataset["files"]) == (str(path), 30_000, 2)
    assert dataset["size"] == sum(map(len, files(path).values()))
    columns = {column["name"]: column for column in dataset["columns"]}
    assert columns.keys() == {*rows.columns, "address"}
    assert [notice["feature"] for notice in dataset["warnings"]] == ["address"]
    shares = {own["value"]: own["count"] / dataset["profiled_rows"] for own in columns["status"]["top"]}
    assert shares["bad"] == pytest.approx((rows["status"] == "bad").mean(), abs=0.03)
    ok(server.http.delete(f"/datasets/{dataset['id']}"), 204)
    assert stored(server) == before and len(files(path)) == 2


def test_only_an_admin_registers_and_only_under_the_roots(api, sqlite_server, place, tmp_path):
    inside, outside = write_folder(BOOK, place / "loans"), write_folder(BOOK, tmp_path / "loans")
    sibling = write_folder(BOOK, place.parent.with_name(f"tables-{place.name}"))
    (place / "link").symlink_to(outside)
    before = stored(sqlite_server)
    refused(register(api, inside, headers=new_key(sqlite_server, "train")[1]), 403)
    for location in (outside, sibling, place / "link", f"{place}/../../{sibling.name}"):
        refused(register(api, location), 403, "outside_roots")
    for location in ("loans", "", f"simplecache::file://{inside}", "s3://me:secret@bucket/loans"):
        assert "secret" not in str(refused(register(api, location), 422, "invalid_location"))
    refused(register(api, place / "nothing"), 422, "no_rows")
    refused(register(api, inside, content="a,b\n1,2\n"), 422, "invalid_option")
    refused(api.post("/datasets", params={"location": str(inside), "sheet": "a"}), 422, "invalid_option")
    assert stored(sqlite_server) == before and "secret" not in sqlite_server.log


def test_what_cannot_run_on_a_folder_is_refused_at_once(api, sqlite_server, folder, place, name):
    uploaded = upload(api, BOOK.write_csv())
    train(api, name, dataset=uploaded, **OPTIONS)
    pl.DataFrame({"apps": [["a"], ["b"]], "status": ["good", "bad"]}).write_parquet(place / "apps.parquet")
    with_items = ok(register(api, place / "apps.parquet"), 201)["id"]
    before, model, asked = stored(sqlite_server), f"/models/{name}", {"target": "status"}
    training = asked | {"name": name, "dataset": folder, "algorithm": "gbdt"}
    for path, body in [
        ("/train", training | {"algorithm": "random_forest"}),
        ("/train", training | {"algorithm": "cart"}),
        ("/train", training | {"validation": {"folds": 3}}),
        ("/train", training | {"dataset": [uploaded, folder]}),
        ("/train", training | {"dataset": uploaded, "validation": {"dataset": folder}}),
        ("/train", training | {"dataset": with_items}),
        (f"/datasets/{folder}/screen", asked),
        (f"/datasets/{folder}/rules", asked),
        (f"/datasets/{uploaded}/screen", asked | {"validation": {"dataset": folder}}),
        (f"{model}/evaluate", {"dataset": [folder, uploaded]}),
        (f"{model}/update", {"dataset": folder}),
        (f"{model}/report", {"dataset": folder}),
        (f"{model}/revise", {"dataset": folder, "edits": [{"node": 0, "prune": True}]}),
    ]:
        detail = refused(api.post(path, json=body), 422, "unsupported_on_folder")["detail"]
        assert "`gbdt`" in detail or "`evaluate`" in detail
    for route in ("rules", "drift"):
        refused(api.get(f"{model}/{route}?dataset={folder}"), 422, "unsupported_on_folder")
    refused(api.post("/train", json=training | {"target": "stats"}), 422, "unknown_column")
    assert stored(sqlite_server) == before


def test_scores_go_only_to_a_new_folder_apart_from_every_dataset(api, sqlite_server, folder, place, name):
    uploaded = upload(api, BOOK.write_csv())
    train(api, name, dataset=uploaded, **OPTIONS)
    (place / "taken").mkdir()
    (place / "link").symlink_to(place / "loans")

    def score(output, dataset=folder, **request):
        body = {"dataset": dataset, "output": output and str(output)}
        return api.post(f"/models/{name}/score", json=body, **request)

    refused(score(place / "new", headers=new_key(sqlite_server, "train")[1]), 403)
    refused(score(None), 422, "invalid_option")
    refused(score(place / "new", uploaded), 422, "invalid_option")
    refused(score(sqlite_server.folder / "new"), 403, "outside_roots")
    refused(score(place / "taken"), 409, "output_exists")
    for output in (place / "loans", place / "loans/new", place / "link/new", place):
        refused(score(output), 422, "output_in_dataset")
    assert len(list(place.iterdir())) == 3


def test_a_changed_folder_is_refused_and_its_sample_stays(api, sqlite_server, folder, place, name):
    uploaded = upload(api, BOOK.write_csv())
    train(api, name, dataset=uploaded, **OPTIONS)
    BOOK.head(5).write_parquet(place / "loans/more.parquet")
    for path, body in [
        ("/train", {"name": name, "target": "status", **BOOSTED}),
        (f"/models/{name}/evaluate", {}),
        (f"/models/{name}/score", {"output": str(place / "scores")}),
    ]:
        job = ok(api.post(f"{path}?wait=400", json={"dataset": folder, **body}))
        assert (job["error"]["status"], job["error"]["code"]) == (409, "folder_changed")
    assert ok(register(api, place / "loans"), 201)["rows"] == 805
    with database_of(sqlite_server) as database, database.read() as connection:
        assert datasets.read_kept(database, datasets.get(connection, folder)).equals(BOOK)


@pytest.mark.soak
def test_there_is_no_root_by_default_and_a_trainer_goes_by_its_own(tmp_path):
    path = write_folder(BOOK, tmp_path / "tables/loans")
    with Server(tmp_path) as plain, Server(tmp_path, "--trainers=0", data_roots=path.parent) as rooted:
        refused(register(plain.http, path), 403, "outside_roots")
        body = {"name": "a", "target": "status", "dataset": ok(register(rooted.http, path), 201)["id"]}
        job = ok(rooted.http.post("/train?wait=400", json=body | BOOSTED))
        assert job["error"]["code"] == "outside_roots"


@pytest.mark.soak
def test_a_folder_on_s3_is_trained_on_and_scored_and_no_credential_is_kept(monkeypatch, tmp_path):
    with s3_server(monkeypatch, tmp_path) as s3:
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy-credential-id")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-credential-secret")
        s3.put(str(write_folder(BOOK, tmp_path / "loans")), "lake/risk/loans", recursive=True)
        with Server(tmp_path, data_roots="s3://lake/risk") as server:
            api = server.http
            refused(register(api, "s3://lake/risk/../other"), 403, "outside_roots")
            refused(register(api, "s3://dummy-credential-id:x@lake/risk/loans"), 422, "invalid_location")
            folder = ok(register(api, "s3a://lake/risk/loans"), 201)["id"]
            train(api, "credit", dataset=folder, **BOOSTED)
            run(api, "credit", "score", folder, output="s3://lake/risk/scores")
            answers = api.get("/jobs").content + api.get("/datasets").content
            assert b"dummy-credential" not in answers + sqlite_bytes(server.settings["database_url"])
            ok(api.delete(f"/datasets/{folder}"), 204)
        assert "dummy-credential" not in server.log
        assert s3.ls("lake/risk") == ["lake/risk/loans", "lake/risk/scores"]
        success, part = s3.ls("lake/risk/scores")
        assert success.endswith("_SUCCESS") and pl.read_parquet(s3.cat(part)).height == 800
