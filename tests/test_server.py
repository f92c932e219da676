"""Whole servers: first starts, settings and commands. tests/faults has what befalls them later."""

import json
import re
import stat
import subprocess
import sys
import time

from service.settings import Settings, variable
from tests.calls import ok, predict, refused, sqlite_bytes, train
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


def test_every_setting_is_documented():
    documented = re.findall(r"^\| `(WHYTREE_\w+)`", (ROOT / "docs/running.md").read_text(), re.MULTILINE)
    assert sorted(documented) == sorted(map(variable, Settings.model_fields))
