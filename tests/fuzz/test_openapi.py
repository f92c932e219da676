"""Schemathesis over the OpenAPI document: no 500, no hang, and each answer as it is declared."""

import json
import os
import re
import subprocess
import sys

import pytest

from tests.calls import log_lines, ok
from tests.golden.write import fill
from tests.servers import ADMIN_KEY, Server, eventually

CHECKS = "no_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def everything(api, path):
    page = {"next": ""}
    while page["next"] is not None:
        page = ok(api.get(path, params={"cursor": page["next"]} if page["next"] else {}))
        yield from page["items"]


@pytest.mark.soak
def test_no_request_breaks_the_service(database_url, tmp_path):
    root = tmp_path / "tables"
    with Server(tmp_path, database_url=database_url, max_job_seconds=20, data_roots=str(root)) as server:
        api = server.http
        fill(server, root)
        ids = {
            noun: [it["id"] for it in everything(api, f"/{noun}")]
            for noun in ("datasets", "jobs", "decisions")
        }
        options = {
            "checks": CHECKS,
            "header": f"Authorization: Bearer {ADMIN_KEY}",
            "seed": os.environ.get("FUZZ_SEED", 0),
            "max-examples": 100,
            "request-timeout": 120,
            "suppress-health-check": "all",
            "generation-database": "none",
        }
        command = [
            sys.executable,
            "-m",
            "schemathesis.cli",
            "run",
            f"{server.url}/openapi.json",
            "--no-shrink",
        ]
        command += [f"--{name}={value}" for name, value in options.items()]
        hooks = {"SCHEMATHESIS_HOOKS": "tests.fuzz.hooks", "REAL_IDS": json.dumps(ids), "no_proxy": "*"}
        ran = subprocess.run(command, cwd=tmp_path, env=server.environment | hooks)
        eventually(
            lambda: not any(ok(api.get(f"/jobs?status={it}"))["items"] for it in ("queued", "running")), 400
        )
        faults = {job["error"]["code"] for job in everything(api, "/jobs") if job["error"]}
        predicted = re.search(r'"POST /predict",status="200"} (\d+)', api.get("/metrics").text)[1]
    assert ran.returncode == 0
    assert not faults & {"internal_error", "process_died"}
    # The hooks' check has read the code of each 503.
    assert not [line for line in log_lines(server) if line["level"] == "error" and line.get("status") != 503]
    # The hooks did get requests past the 404s.
    served = [line["route"] for line in log_lines(server) if line.get("status", 400) < 400]
    assert (
        min(served.count(f"POST {it}") for it in ("/train", "/models/{ref}/score", "/models/{ref}/evaluate"))
        > 15
    )
    assert int(predicted) > 15
