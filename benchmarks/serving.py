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

from benchmarks.harness import QUICK, report
from tests.calls import train, upload
from tests.servers import ADMIN_KEY, ROOT, Postgres, Server, eventually, free_port

SECONDS, ROUNDS = (2, 1) if QUICK else (4, 3)
NAMES = [f"x{index}" for index in range(20)]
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
def whytree(frame, **settings):
    with tempfile.TemporaryDirectory() as folder, Server(folder, **settings) as server:
        options = {"positive_class": 1, "policy": {"review": 0.3, "decline": 0.6}}
        options["dataset"] = upload(server.http, frame.write_csv())
        train(server.http, "m", params={"max_depth": 8, "pruning": "none"}, **options)
        boosting = {"n_estimators": 100, "max_depth": 6, "early_stopping": False}
        train(server.http, "boosted", algorithm="gbdt", params=boosting, **options)
        yield f"{server.url}/predict"


def main():
    values, labels = make_classification(21_000, 20, n_informative=10, flip_y=0.1, random_state=0)
    table = pl.DataFrame(values.round(4), NAMES)
    frame, records = table.with_columns(status=labels)[:20_000], table[20_000:].to_dicts()
    single = [{"model": "m", "record": record} for record in records]
    recorded = [{**body, "reference": "REFERENCE"} for body in single]
    boosted = [{**body, "model": "boosted"} for body in single]
    batch = [{"model": "m", "records": records}]

    with peer(table[:20_000].to_numpy(), labels[:20_000]) as other:

        def compare_recorded(database, url):
            ours, theirs = in_turns((url, recorded, 64), (f"{other}/onnx", single, 64))
            report(
                f"/predict, recorded in {database}", ours.rate, {f"{ONNX}, unrecorded": theirs.rate}, "req/s"
            )

        with whytree(frame) as url:
            ours, theirs = in_turns((url, single, 16), (f"{other}/onnx", single, 16))
            report("/predict, one record", ours.rate, {ONNX: theirs.rate}, "req/s")
            report("/predict, one record, p99", ours.p99, {ONNX: theirs.p99}, "ms")
            ours, theirs = in_turns((url, batch, 2), (f"{other}/paths", batch, 2))
            report(
                "/predict, 1,000 records", ours.rate, {"FastAPI + scikit-learn paths": theirs.rate}, "req/s"
            )
            ours, theirs = in_turns((url, boosted, 16), (f"{other}/contributions", single, 16))
            report("/predict, boosted, with reasons", ours.rate, {"FastAPI + LightGBM": theirs.rate}, "req/s")
            compare_recorded("SQLite", url)
        if Postgres.programs():
            with Postgres() as postgres, whytree(frame, database_url=postgres.new_database()) as url:
                compare_recorded("Postgres", url)


if __name__ == "__main__":
    main()
