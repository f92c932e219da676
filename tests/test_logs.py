import json
import os
import pty
import re
import subprocess
import sys

import pytest

from tests.calls import POOR, database_of, log_lines, new_key, ok, predict, train
from tests.servers import ADMIN_KEY, ROOT, bearer, eventually

SECRET = "11010119900307"

# Each way in which Python or a library reports a fault, with a message that quotes a value.
FAULTS = """
import asyncio, logging, os, sys, threading, warnings
from service import logs
from service.errors import Invalid
from service.processes import start_child_logging

start_child_logging()
log, value = logging.getLogger("service"), sys.argv[1]

def fail(value):
    try:
        raise Invalid("invalid_value", value)
    except Invalid:
        int("x" + value)

class Doomed:
    def __del__(self):
        fail(value)

async def forget():
    async def task():
        fail(value)
    asyncio.create_task(task())
    asyncio.get_running_loop().call_soon(fail, value)
    await asyncio.sleep(0.01)

logs.job_id.set("job-1")
log.warning("Refused: %s", OSError(28, "full", value))
logging.getLogger("a.library").warning("Bad cell %s", value)
log.warning("Too few places", value)
warnings.warn(value)
os.write(2, value.encode())
Doomed()
asyncio.run(forget())
thread = threading.Thread(target=fail, args=[value])
thread.start(), thread.join()
fail(value)
"""


def lines_of(server, response):
    def found():
        lines = [it for it in log_lines(server) if it.get("request_id") == response.headers["x-request-id"]]
        return lines if lines and lines[-1]["message"] == "Answered" else None

    return eventually(found)


def test_no_kind_of_fault_puts_a_value_in_the_log():
    ran = subprocess.run([sys.executable, "-c", FAULTS, SECRET], cwd=ROOT, capture_output=True, text=True)
    lines = list(map(json.loads, ran.stderr.splitlines()))
    assert SECRET not in ran.stderr and len(lines) == 8
    assert (lines[0]["message"], lines[0]["job_id"]) == ("Refused: OSError No space left on device", "job-1")
    for line in lines[3:]:
        assert line["error"] == "ValueError, from Invalid invalid_value"
        assert any(frame.endswith(" in fail") for frame in line["frames"])


def test_a_terminal_gets_plain_text():
    code = "from service.processes import log, start_logging; start_logging(); log.info('Ready')"
    ours, theirs = pty.openpty()
    with os.fdopen(ours, "rb") as screen, os.fdopen(theirs) as terminal:
        subprocess.run([sys.executable, "-c", code], cwd=ROOT, stderr=terminal, check=True)
        assert re.fullmatch(rb"[\d:]{8} INFO +Ready\s+", screen.readline())


@pytest.mark.parametrize(
    ("given", "is_kept"), [("Root=1-67891233-abc", True), ("", False), ('a "b"', False), ("a" * 129, False)]
)
def test_every_answer_has_a_request_id(sqlite_server, given, is_kept):
    api, headers = sqlite_server.http, {"X-Request-ID": given}
    responses = [api.get(path, headers=headers) for path in ("/healthz", "/key", "/nowhere")]
    responses += [api.post("/predict", headers=headers | key) for key in ({}, bearer("wrong"))]
    ids = {response.headers["x-request-id"] for response in responses}
    assert ids == {given} if is_kept else len(ids) == 5 and all(re.fullmatch(r"\w{16}", id) for id in ids)


def test_requests_and_jobs_are_logged_without_values_references_or_keys(server, api, name):
    train(api, name)
    key_id, key = new_key(server, "predict")
    quiet = predict(api, name, POOR | {"region": SECRET}, reference=SECRET, headers=key)
    api.get(f"/decisions?reference={SECRET}"), api.get(f"/decisions/{SECRET}"), api.get(f"/{SECRET}")
    api.get("/key", headers=bearer(SECRET)), api.post("/datasets", content=f'a,b\n{SECRET},"')
    rows = [{"a": SECRET, "b": SECRET + "x", "c": -1}] * 3
    api.post("/train?wait=400", json={"name": name, "rows": rows, "target": "b", "weight": "c"})
    (line,) = lines_of(server, predict(api, name, POOR | {"income": f"x{SECRET}"}, headers=key))
    assert line.items() >= {"route": "POST /predict", "status": 422, "key_id": key_id}.items()
    assert ok(quiet) and quiet.headers["x-request-id"] != line["request_id"]
    assert any("job_id" in line for line in log_lines(server))
    assert not any(secret in server.log for secret in (SECRET, ADMIN_KEY, key["Authorization"][7:]))


def test_a_5xx_leads_to_its_cause_and_a_databases_error_shows_no_row(server, api, backend, name):
    """Each database quotes the reference that this index cannot take."""
    trap, cause_code = {
        "sqlite": ("json_extract('{}', reference)", "SQLITE_ERROR"),
        "postgres": ("reference::integer", "22P02"),
    }[backend]
    train(api, name)
    with database_of(server) as database:
        with database.write() as connection:
            connection.exec_driver_sql(f"CREATE INDEX trap ON decisions (({trap})) WHERE name = '{name}'")
        response = predict(api, name, reference=f"x{SECRET}")
        with database.write() as connection:
            connection.exec_driver_sql("DROP INDEX trap")
    assert response.is_server_error and response.json()["request_id"] == response.headers["x-request-id"]
    cause, answer = lines_of(server, response)
    assert cause_code in str(cause) and answer["level"] == "error"
    assert SECRET not in server.log
