"""Whole servers: first starts, restarts, crashes, and replicas on one database."""

import itertools
import json
import re
import signal
import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import numpy as np
import polars as pl

from service.settings import Settings, variable
from service.store import jobs
from tests.calls import database_of, ok, predict, refused, sqlite_bytes, train, upload
from tests.servers import ROOT, Server, bearer, eventually


def test_a_first_start_makes_a_private_key_and_prints_a_call_that_works(tmp_path):
    with Server(tmp_path, "--demo", admin_key="") as server:
        eventually(lambda: "describes every route" in server.log, 400)
        curl, answer = re.search(r"(curl .*?)\n\ngets this answer:(.*\n\})", server.log, re.DOTALL).groups()
        called = subprocess.run(
            ["sh", "-c", curl], capture_output=True, check=True, env=server.environment | {"no_proxy": "*"}
        )
        assert json.loads(called.stdout) == json.loads(answer)
        assert json.loads(answer)["decision"] == "decline"
    file = tmp_path / "whytree.key"
    key = file.read_text().strip()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600 and str(file) in server.log
    assert key not in server.log and key.encode() not in sqlite_bytes(server.settings["database_url"])
    assert server.process.returncode == 0


def test_every_acknowledged_decision_survives_a_kill(server, tmp_path, name):
    train(server.http, name)
    acknowledged = {}

    def call(caller):
        with suppress(httpx.TransportError), doomed.client() as http:
            for number in itertools.count():
                answer = ok(predict(http, name, reference=f"{caller}-{number}"))
                acknowledged[answer["decision_id"]] = answer

    with Server(tmp_path, "--trainers=0", **server.settings) as doomed, ThreadPoolExecutor(8) as threads:
        calls = threads.map(call, range(8))
        eventually(lambda: len(acknowledged) > 200)
        doomed.stop(signal.SIGKILL)
        list(calls)
    kept = ok(server.http.get("/decisions", params={"model": name, "limit": 1000}))["items"]
    assert acknowledged.items() <= {decision["id"]: decision["answer"] for decision in kept}.items()


def test_replicas_share_references_aliases_keys_and_deletions(server, tmp_path, name):
    here = server.http
    train(here, name)
    train(here, name)
    with Server(tmp_path, "--trainers=0", **server.settings) as replica, ThreadPoolExecutor(50) as threads:
        there = replica.http
        answers = list(threads.map(lambda api: ok(predict(api, name, reference="one")), [here, there] * 25))
        (kept,) = ok(there.get("/decisions", params={"model": name}))["items"]
        assert {answer["decision_id"] for answer in answers} == {kept["id"]}
        assert sum(not answer.get("replayed") for answer in answers) == 1

        ok(here.put(f"/models/{name}/aliases/live", json={"version": 2}))
        eventually(lambda: ok(predict(there, name))["model"] == f"{name}:2")
        ok(here.delete(f"/decisions/{kept['id']}"), 204)
        ok(here.delete(f"/models/{name}:1"), 204)
        refused(predict(there, f"{name}:1", reference="late"), 404)
        eventually(lambda: predict(there, f"{name}:1").status_code == 404)


def test_keys_are_made_listed_and_revoked_from_the_command_line(server, name):
    train(server.http, name)
    made = server.command("keys", "create", "--role", "predict", "--name", name)
    secret = made.stdout.strip()
    ok(predict(server.http, name, headers=bearer(secret)))
    listing = server.command("keys", "list").stdout
    ((id, role, *_),) = [line.split() for line in listing.splitlines() if line.endswith(name)]
    assert role == "predict" and secret not in listing

    assert server.command("keys", "revoke", id).returncode == 0
    time.sleep(1)
    refused(predict(server.http, name, headers=bearer(secret)), 401)


def test_a_job_outlives_its_trainer_and_its_server(database_url, tmp_path):
    random = np.random.default_rng(0)
    noise = pl.DataFrame(random.random((20_000, 5)), list("abcde")).with_columns(status=random.random(20_000))
    slow = {"target": "status", "params": {"n_estimators": 5000, "max_depth": 8, "early_stopping": False}}
    server = Server(tmp_path, database_url=database_url, lease_seconds=2)

    def job():
        return ok(server.http.get(f"/jobs/{id}"))

    def wait_for_attempt(number):
        eventually(lambda: (now := job())["attempt"] == number and now["progress"] > 0, 400)

    with server:
        train(server.http, "early")
        answer = ok(predict(server.http, "early"))
        body = {
            "name": "slow",
            "dataset": upload(server.http, noise.write_csv()),
            "algorithm": "gbdt",
            **slow,
        }
        id = ok(server.http.post("/train", json=body), 202)["id"]
        wait_for_attempt(1)
        server.stop(signal.SIGKILL)

        server.start()
        assert ok(predict(server.http, "early")) == answer
        wait_for_attempt(2)
        assert ok(server.http.post(f"/jobs/{id}/cancel"))["status"] == "cancelled"
        assert train(server.http, "slow")["model"] == "slow:1"

        id = ok(server.http.post("/train", json=body), 202)["id"]
        wait_for_attempt(1)
    with database_of(server) as database, database.read() as connection:
        handed_back = jobs.get(connection, id)
    assert (handed_back.status, handed_back.crashes) == ("queued", 0)


def test_api_processes_and_a_separate_worker_make_one_service(tmp_path):
    with Server(tmp_path, "--workers=2", "--trainers=0") as server:
        command = [sys.executable, "-m", "service", "worker"]
        with subprocess.Popen(command, cwd=tmp_path, env=server.environment) as worker:
            try:
                train(server.http, "a")
                assert ok(predict(server.http, "a"))["prediction"] == "bad"
            finally:
                worker.terminate()
        assert worker.returncode == 0
        server.stop(signal.SIGKILL)


def test_a_bad_setting_is_named_and_not_repeated(tmp_path):
    result = Server(tmp_path, admin_key="hunter2").command("migrate")
    assert result.returncode == 1 and "WHYTREE_ADMIN_KEY" in result.stderr
    assert "hunter2" not in result.stderr and "Traceback" not in result.stderr


def test_help_imports_no_engine():
    command = [sys.executable, "-X", "importtime", "-m", "service", "--help"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    assert "serve" in result.stdout and not re.search("service.engine|numpy|sqlalchemy", result.stderr)


def test_every_setting_is_documented():
    documented = re.findall(r"^\| `(WHYTREE_\w+)`", (ROOT / "docs/running.md").read_text(), re.MULTILINE)
    assert sorted(documented) == sorted(map(variable, Settings.model_fields))
