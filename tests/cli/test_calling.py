import json
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress

import polars as pl
import pytest

from service import demo
from service.client import Running
from service.engine import Model
from tests.apps import applicants
from tests.calls import CSV, POLICY, POOR, ok, predict, stored, train, upload
from tests.clusters import write_folder
from tests.loans import BOOK, LATER, OPTIONS
from tests.servers import ADMIN_KEY

HOSTILE = "[red]x[/x]:smile:\x1b[2J\x9b"


def test_train_shows_the_tree_and_predict_the_reasons(whytree, name, tmp_path):
    (tmp_path / "loans.csv").write_text(CSV)
    flags = "--target status --positive-class bad --decline 0.5 --param pruning=none --ignore region"
    lines = [
        " ".join(line.split())
        for line in whytree("train", "loans.csv", "--name", name, *flags.split()).splitlines()
    ]
    assert lines[0] == f"{name}:1 (live): cart for status, 2 leaves, depth 1"
    assert lines[6:9] == [
        "0 all rows 12 50.0%",
        "1 ├─ income <= 5000 6 100.0% bad decline",
        "2 └─ income > 5000 6 0.0% good approve",
    ]
    answer = whytree("predict", name, "income=2,000", "--reference", "A1").splitlines()
    assert answer[:2] == [f"decline: {name}:1 predicts bad, risk 100.0%", "Rule: income <= 5000"]
    assert answer[2].startswith("Reason 1: ") and answer[3].startswith("Recorded as decision")
    assert "Warning: " in whytree("predict", name, "income=")
    assert "but it has `incme`" in whytree("predict", name, "incme=1", fails=True)


def test_flags_override_a_file_of_options(whytree, name, tmp_path):
    BOOK.write_parquet(tmp_path / "book.parquet")
    (tmp_path / "options.json").write_text(json.dumps({**OPTIONS, "target": "status"}))
    command = ["train", "book.parquet", "--name", name, "--options", "options.json"]
    assert json.loads(whytree(*command, "--param", "max_depth=2", "--review", "0", "--json"))["live"]
    card = json.loads(whytree("models", f"{name}:1", "--json"))
    assert (card["depth"], card["params"]["min_samples_leaf"]) == (2, 20)
    assert (card["policy"]["review"], card["policy"]["decline"]) == (0, 0.3)
    assert whytree("models", f"{name}@live", "--depth", "1").count(" …") == 2

    assert "Its positive class is" in whytree(*command, "--positive-class", "good", "--promote", fails=True)
    assert re.search(rf"{name} +2  live = 1", whytree("models"))
    assert re.search(rf"{name}:1 +live +cart .* on validation rows", whytree("models", name))


def test_json_is_the_servers_own_answer(whytree, sqlite_server, name):
    train(sqlite_server.http, name, **POLICY)
    printed = whytree("predict", name, json.dumps(POOR), "--json", "--language", "zh")
    assert (
        json.loads(printed) == ok(predict(sqlite_server.http, name, language="zh")) and "\\u" not in printed
    )


def test_export_writes_a_whole_file_or_leaves_the_old_one(whytree, sqlite_server, name, tmp_path):
    train(sqlite_server.http, name)
    whytree("export", name, "-o", "tree.svg")
    whytree("export", name, "-o", "model.json")
    assert "dialect" in whytree("export", name, "-o", "model.json", "--dialect", "mysql", fails=True)
    assert "<svg" in (tmp_path / "tree.svg").read_text()
    assert Model.load(tmp_path / "model.json").explain(POOR)["prediction"] == "bad"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.json", "tree.svg"]
    assert "FROM `loans`" in whytree(
        "export", name, "--format", "sql", "--dialect", "mysql", "--table", "loans"
    )


def test_score_leaves_nothing_on_the_server(whytree, sqlite_server, name, tmp_path):
    train(sqlite_server.http, name, rows=BOOK.drop("opened").to_dicts(), **{**OPTIONS, "ignore": ["id"]})
    LATER.write_csv(tmp_path / "later.csv")
    before = stored(sqlite_server)
    whytree("score", name, "later.csv", "-o", "scores.parquet", "--keep", "id")
    assert pl.read_parquet(tmp_path / "scores.parquet")["id"].cast(pl.String).equals(LATER["id"])
    assert "`nobody`" in whytree("score", name, "later.csv", "-o", "x.csv", "--keep", "nobody", fails=True)
    assert "overwrite" in whytree("score", name, "later.csv", "-o", "later.csv", fails=True)
    assert stored(sqlite_server) == before | {"jobs": before["jobs"] + 1}


def test_the_key_file_serves_only_a_server_on_this_machine(whytree, monkeypatch, tmp_path):
    monkeypatch.delenv("WHYTREE_KEY")
    assert "whytree.key" in whytree("models", fails=True)
    (tmp_path / "whytree.key").write_text(ADMIN_KEY + "\n")
    whytree("models")
    monkeypatch.setattr("service.client.Client", None)  # Nothing may be sent.
    assert "Set WHYTREE_KEY." in whytree("models", "--url", "http://elsewhere.invalid", fails=True)


def on_a_terminal(server, *arguments):
    ours, theirs = pty.openpty()
    environment = server.environment | {"WHYTREE_URL": server.url, "TERM": "xterm", "COLUMNS": "200"}
    command = [sys.executable, "-m", "service", *arguments]
    with subprocess.Popen(command, env=environment, stdout=theirs, stderr=theirs):
        os.close(theirs)
        shown = b""
        with os.fdopen(ours, "rb", 0) as screen, suppress(OSError):  # Linux ends a terminal with EIO.
            while piece := screen.read(65536):
                shown += piece
    return shown.decode()


def test_users_text_is_neither_markup_nor_an_escape(whytree, sqlite_server, name, tmp_path):
    (path := tmp_path / "odd.csv").write_text("渠道,status\n" + f"{HOSTILE},bad\n门店,good\n" * 6)
    trained = on_a_terminal(
        sqlite_server, "train", path, "--name", name, "--target", "status", "--param", "pruning=none"
    )
    assert "100%" in trained and "渠道" in trained
    for shown in (
        trained,
        on_a_terminal(sqlite_server, "export", name, "--format", "sql"),
        whytree("predict", name, f"渠道={HOSTILE}"),
        whytree("predict", name, f"渠道={HOSTILE}", "--json"),
        whytree("predict", name, HOSTILE, fails=True),
    ):
        assert "[red]x[/x]:smile:" in shown and "\x1b[2J" not in shown and "\x9b" not in shown


def test_ctrl_c_cancels_the_job(whytree, sqlite_server, name, tmp_path, monkeypatch):
    def interrupt(job, watch):
        raise KeyboardInterrupt

    monkeypatch.setattr(Running, "result", interrupt)
    BOOK.write_csv(tmp_path / "book.csv")
    flags = "--target status --algorithm random_forest --param n_estimators=5000"
    assert "Cancelled job" in whytree("train", "book.csv", "--name", name, *flags.split(), fails=True)
    assert ok(sqlite_server.http.get("/jobs?limit=1"))["items"][0]["status"] == "cancelled"


def test_a_scorecard_shows_its_table_and_each_answers_points(whytree, sqlite_server, name):
    rule = {"id": "late", "when": "late_payments > 1", "then": "watch"}
    options = OPTIONS | {"algorithm": "scorecard", "params": {}, "policy": {"decline": 0.3, "rules": [rule]}}
    train(sqlite_server.http, name, dataset=upload(sqlite_server.http, BOOK.write_csv()), **options)
    shown = whytree("models", f"{name}:1")
    assert "debt_ratio" in shown and "late_payments > 1  watch" in shown
    answer = ok(predict(sqlite_server.http, name, demo.RECORD))
    lines = whytree("predict", name, json.dumps(demo.RECORD)).splitlines()
    assert lines[0].endswith(f"score {answer['score']}") and lines[1].endswith("matched: late")
    for line in answer["explanation"]["points"]:
        assert any(
            line["bin"] in text and text.split()[-2:] == [str(line["points"]), str(line["max_points"])]
            for text in lines
        )


def test_update_takes_a_file_or_datasets(whytree, sqlite_server, name):
    dataset = upload(sqlite_server.http, BOOK.write_csv())
    whytree("train", "--dataset", dataset, "--name", name, "--target", "status")
    demo.synthetic_loans(2000).write_csv("new.csv")
    printed = whytree("update", name, "new.csv", "--keep", "0.5")
    changes = ok(sqlite_server.http.get(f"/models/{name}:2"))["changes"]
    assert changes and all(change["detail"] in printed for change in changes)
    assert "either a file or --dataset" in whytree("update", name, fails=True)
    assert "go together" in whytree("release", name, "1", "--share", "0.1", fails=True)


def test_a_column_is_split_into_items_which_the_reasons_name(whytree, name, tmp_path):
    pl.DataFrame(applicants()).with_columns(pl.col("apps").list.join("|")).write_csv(tmp_path / "apps.csv")
    flags = "--target status --positive-class bad --decline 0.5 --param max_depth=1 --items apps=|"
    assert 'apps["快贷"] > 0' in whytree("train", "apps.csv", "--name", name, *flags.split())
    for cell in ("apps=a|快贷", 'apps=["快贷"]'):
        assert '(apps: apps["快贷"])' in whytree("predict", name, "age=30", cell)


def test_a_stored_dataset_is_scored_into_a_file(whytree, sqlite_server, name, tmp_path):
    train(sqlite_server.http, name)
    whytree("score", name, "--dataset", upload(sqlite_server.http), "-o", "scores.csv")
    assert pl.read_csv(tmp_path / "scores.csv").height == 12
    assert "either a file or --dataset" in whytree("score", name, "-o", "scores.csv", fails=True)


@pytest.mark.soak
def test_a_folder_is_registered_and_scored_into_another(whytree, sqlite_server, name, place):
    train(sqlite_server.http, name, dataset=upload(sqlite_server.http, BOOK.write_csv()), **OPTIONS)
    folder = whytree("register", str(write_folder(LATER, place / "loans"))).strip()
    whytree("score", name, "--dataset", folder, "-o", f"file://{place}/scores")
    assert pl.read_parquet(place / "scores/*.parquet").height == 200
