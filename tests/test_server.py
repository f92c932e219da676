"""Whole servers: first starts, settings and commands. tests/faults has what befalls them later."""

import json
import os
import re
import stat
import subprocess
import sys
import time

import pytest

from service.settings import Settings, variable
from tests.calls import POLICY, ok, predict, refused, sqlite_bytes, train
from tests.servers import ROOT, Server, bearer, eventually, postgres_in_soak

LIST_MODULES_AT_EXIT = """
import atexit, os, pathlib, sys
atexit.register(lambda: pathlib.Path(f"modules-{os.getpid()}").write_text(" ".join(sys.modules)))
"""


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


@postgres_in_soak
@pytest.mark.soak
def test_a_call_that_comes_before_the_demo_is_trained_is_told_so(database_url, tmp_path):
    with Server(tmp_path, "--demo", "--trainers=0", database_url=database_url) as server:
        (job,) = ok(server.http.get("/jobs"))["items"]  # It is queued before the server answers.
        response = predict(server.http, "demo")
        assert "being trained" in refused(response, 503, "model_in_training")["detail"]
        assert response.headers["retry-after"]
        refused(predict(server.http, "status"), 404, "model_not_found")  # The job mentions this word too.
        refused(server.http.delete(f"/jobs/{job['id']}"), 409, "job_not_ended")
        ok(server.http.post(f"/jobs/{job['id']}/cancel"))
        refused(predict(server.http, "demo"), 404, "model_not_found")


@postgres_in_soak
@pytest.mark.soak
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


def test_a_bad_setting_is_named_and_not_repeated(tmp_path):
    result = Server(tmp_path, admin_key="hunter2").command("migrate")
    assert result.returncode == 1 and "WHYTREE_ADMIN_KEY" in result.stderr
    assert "hunter2" not in result.stderr and "Traceback" not in result.stderr


def test_help_imports_no_engine():
    command = [sys.executable, "-X", "importtime", "-m", "service", "--help"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    assert "serve" in result.stdout and not re.search("service.engine|numpy|sqlalchemy", result.stderr)


@pytest.mark.soak
def test_the_api_process_never_imports_the_learner(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(LIST_MODULES_AT_EXIT)
    server = Server(tmp_path)
    server.environment["PYTHONPATH"] += f"{os.pathsep}{tmp_path}"
    with server:
        train(server.http, "m", columns={"income": {"mutable": True}}, **POLICY)
        parts = ["rule", "paths", "reasons", "contributions", "counterfactual"]
        assert list(ok(predict(server.http, "m", explain=parts))["explanation"]) == parts
    modules = (tmp_path / f"modules-{server.process.pid}").read_text().split()
    assert "service.engine.explain.shap" in modules
    assert not [name for name in modules if name.startswith("service.engine.learn")]


def test_every_setting_is_documented():
    documented = re.findall(r"^\| `(WHYTREE_\w+)`", (ROOT / "docs/running.md").read_text(), re.MULTILINE)
    assert sorted(documented) == sorted(map(variable, Settings.model_fields))
