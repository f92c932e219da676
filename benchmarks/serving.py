"""POST /predict beside FastAPI + ONNX Runtime, one process each, under wrk.

whytree checks a key, applies a policy and explains; the peer does none of these.
"""

import json
import pickle
import re
import statistics
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import httpx
import lightgbm
import numpy as np
import polars as pl
from skl2onnx import to_onnx
from sklearn.datasets import make_classification
from sklearn.tree import DecisionTreeClassifier

from benchmarks.harness import QUICK, compare, report
from benchmarks.serving_rules import twenty_rules
from benchmarks.tables import as_parquet, table
from benchmarks.training import grid_searches
from service.engine import train
from tests import calls
from tests.calls import ok, upload
from tests.servers import ADMIN_KEY, ROOT, Postgres, Server, eventually, free_port

SECONDS, ROUNDS = (1, 1) if QUICK else (2, 3)
NAMES = [f"x{index}" for index in range(20)]
DEPTH_8 = {"max_depth": 8, "pruning": "none"}
ONNX = "FastAPI + ONNX Runtime"

# Sends the lines of a file in turn. The word REFERENCE becomes a new one each time.
SCRIPT = """
local bodies, ready, sent = {}, {}, 0
function init(arguments)
  wrk.method, wrk.headers["Content-Type"], run = "POST", "application/json", arguments[2]
  for line in io.lines(arguments[1]) do
    bodies[#bodies + 1] = line
    ready[#bodies] = not line:find("REFERENCE") and wrk.format(nil, nil, nil, line)
  end
end
function request()
  sent = sent + 1
  local turn = sent % #bodies + 1
  return ready[turn] or wrk.format(nil, nil, nil, (bodies[turn]:gsub("REFERENCE", run .. "-" .. sent)))
end
function done(summary, latency)
  local e = summary.errors
  local failed = e.connect + e.read + e.write + e.status + e.timeout
  print("result", summary.requests / summary.duration * 1e6, latency:percentile(99) / 1e3, failed)
end
"""


class Load(NamedTuple):
    rate: float
    p99: float


def wrk(url, bodies, connections):
    with tempfile.TemporaryDirectory() as folder:
        script, lines = Path(folder, "script.lua"), Path(folder, "bodies")
        script.write_text(SCRIPT)
        lines.write_text("\n".join(map(json.dumps, bodies)))
        options = ["-t1", f"-c{connections}", f"-d{SECONDS}s", "-H", f"Authorization: Bearer {ADMIN_KEY}"]
        command = ["wrk", *options, "-s", script, url, "--", lines, Path(folder).name]
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    rate, p99, failed = map(float, re.search(r"^result(.*)", output, re.MULTILINE)[1].split())
    assert not failed, output
    return Load(rate, p99)


def in_turns(*loads):
    """Each load's median, over rounds in which they take turns."""
    rounds = [[wrk(*load) for load in loads] for _ in range(ROUNDS)]
    return [Load(*map(statistics.median, zip(*runs, strict=True))) for runs in zip(*rounds, strict=True)]


@contextmanager
def peer(values, labels):
    tree, port = DecisionTreeClassifier(max_depth=8, random_state=0).fit(values, labels), free_port()
    onnx = to_onnx(tree, values[:1].astype(np.float32), options={"zipmap": False})
    boosting = {"objective": "binary", "max_depth": 6, "num_leaves": 64, "verbose": -1}
    booster = lightgbm.train(boosting, lightgbm.Dataset(values, labels), 100)
    app = ["--factory", "benchmarks.serving_peers:create_app", "--app-dir", ROOT]
    options = ["--port", str(port), "--http=httptools", "--no-access-log", "--log-level=error"]

    def is_up():
        with suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{port}/docs", trust_env=False)

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tree.pickle").write_bytes(pickle.dumps((tree, booster, NAMES)))
        Path(folder, "tree.onnx").write_bytes(onnx.SerializeToString())
        with subprocess.Popen([sys.executable, "-m", "uvicorn", *app, *options], cwd=folder) as process:
            try:
                eventually(is_up)
                yield f"http://127.0.0.1:{port}"
            finally:
                process.terminate()


@contextmanager
def whytree(frame, *arguments, **settings):
    with tempfile.TemporaryDirectory() as folder, Server(folder, *arguments, **settings) as server:
        policy = {"review": 0.3, "decline": 0.6}
        model = train(
            frame, target="status", positive_class=1, policy=policy, params=DEPTH_8, validation="none"
        )
        ok(server.http.post("/models/m/import", content=model.to_json()), 201)
        yield server


def upload_of(server, frame):
    return upload(server.http, as_parquet(frame, "uncompressed"))


def predictions(server, other, frame, records):
    url, single = f"{server.url}/predict", [{"model": "m", "record": record} for record in records[:1000]]
    ours, theirs = in_turns((url, single, 16), (f"{other}/onnx", single, 16))
    report("/predict, one record", ours.rate, {ONNX: theirs.rate}, "req/s")
    report("/predict, one record, p99", ours.p99, {ONNX: theirs.p99}, "ms")

    batches = [
        {"model": "m", "records": records[start : start + 1000]} for start in range(0, len(records), 1000)
    ]
    ours, theirs = in_turns((url, batches, 2), (f"{other}/paths", batches, 2))
    report("/predict, 1,000 records", ours.rate, {"FastAPI + scikit-learn paths": theirs.rate}, "req/s")

    boosting = {"n_estimators": 100, "max_depth": 6, "early_stopping": False}
    calls.train(server.http, "boosted", dataset=upload_of(server, frame), algorithm="gbdt", params=boosting)
    boosted = [{**body, "model": "boosted"} for body in single]
    ours, theirs = in_turns((url, boosted, 16), (f"{other}/contributions", single, 16))
    report("/predict, boosted, with reasons", ours.rate, {"FastAPI + LightGBM": theirs.rate}, "req/s")


def with_rules(server, other, frame, records):
    policy = {"rules": twenty_rules(frame.drop("status"))}
    ruled = ok(server.http.post("/models/m/revise", json={"policy": policy}), 201)["model"]
    single = [{"model": ruled, "record": record} for record in records[:1000]]
    ours, theirs = in_turns((f"{server.url}/predict", single, 16), (f"{other}/onnx", single, 16))
    report("/predict, one record, 20 rules", ours.rate, {ONNX: theirs.rate}, "req/s")


def recorded(database, server, other, records):
    single = [{"model": "m", "record": record} for record in records[:1000]]
    referenced = [{**body, "reference": "REFERENCE"} for body in single]
    ours, theirs = in_turns((f"{server.url}/predict", referenced, 64), (f"{other}/onnx", single, 64))
    report(f"/predict, recorded in {database}", ours.rate, {f"{ONNX}, unrecorded": theirs.rate}, "req/s")


def small_training(server):
    """From rows in the request to a stored, self-tuned model."""
    data = table(1000, 20)
    body = json.dumps({"name": "small", "target": "y", "rows": pl.DataFrame(data.frame()).to_dicts()})

    def ours():
        assert ok(server.http.post("/train?wait=60", content=body))["status"] == "succeeded"

    ours()
    compare("/train?wait=, 1,000 x 20, self-tuned", ours, grid_searches(data.values, data.y))


def during_training(server, records):
    """Jobs follow each other for as long as the load lasts."""
    n_rows = 200_000 if QUICK else 1_000_000
    order = {
        "name": "large",
        "target": "y",
        "dataset": upload_of(server, pl.DataFrame(table(n_rows, 20).frame())),
    }
    single = [{"model": "m", "record": record} for record in records[:1000]]
    loads = [(f"{server.url}/predict", single, connections) for connections in ([16] if QUICK else [16, 1])]
    idle = in_turns(*loads)
    jobs = [ok(server.http.post("/train", json=order), 202)["id"] for _ in range(30)]
    eventually(lambda: ok(server.http.get(f"/jobs/{jobs[0]}"))["status"] != "queued")
    busy = in_turns(*loads)
    assert ok(server.http.get(f"/jobs/{jobs[-1]}"))["status"] == "queued"
    for (*_, connections), before, during in zip(loads, idle, busy, strict=True):
        work = f"/predict, p99 at a concurrency of {connections}, while {n_rows:,} rows train"
        report(work, during.p99, {"whytree when idle": before.p99}, "ms")


def main():
    values, labels = make_classification(30_000, 20, n_informative=10, flip_y=0.1, random_state=0)
    cells = pl.DataFrame(values.round(4), NAMES)
    frame, records = cells.with_columns(status=labels)[:20_000], cells[20_000:].to_dicts()
    with peer(cells[:20_000].to_numpy(), labels[:20_000]) as other:
        with whytree(frame) as server:
            predictions(server, other, frame, records)
            with_rules(server, other, frame, records)
            recorded("SQLite", server, other, records)
            small_training(server)
            during_training(server, records)
        if Postgres.programs():
            with (
                Postgres() as postgres,
                whytree(frame, "--trainers=0", database_url=postgres.new_database()) as server,
            ):
                recorded("Postgres", server, other, records)


if __name__ == "__main__":
    main()
