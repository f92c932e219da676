"""How long the server takes to be ready, and what the command line adds to a call."""

import compileall
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.harness import QUICK, alone, compare, report
from tests.calls import CSV, train
from tests.servers import ADMIN_KEY, ROOT, Server

CALLS = {
    "train loans.csv --name credit --target status": [
        "/train?wait=60",
        *("-F", "file=@loans.csv", "-F", "name=credit", "-F", "target=status"),
    ],
    "predict credit income=2000 region=north": [
        "/predict",
        *("-d", '{"model": "credit", "record": {"income": 2000, "region": "north"}}'),
    ],
    "models": ["/models"],
    "export credit --format sql": ["/models/credit/export?format=sql"],
}


def until_imported():
    started = time.time()
    script = "import fastapi, sqlalchemy, polars, numba, time; print(time.time())"
    return float(subprocess.check_output([sys.executable, "-c", script])) - started


def until_ready(folder, cache=None):
    """The seconds until /readyz says so, and until a first model is trained."""
    server, started = Server(folder), time.perf_counter()
    server.environment["PYTHONPATH"] += os.pathsep + folder
    server.environment |= {"NUMBA_CACHE_DIR": cache} if cache else {}
    with server:
        ready = time.perf_counter() - started
        train(server.http, "first")
        return ready, time.perf_counter() - started


def time_commands(server):
    environment = server.environment | {"WHYTREE_URL": server.url, "NO_PROXY": "*"}
    run = partial(subprocess.check_output, cwd=server.folder, env=environment, stderr=subprocess.STDOUT)
    whytree = [sys.executable, "-m", "service"]
    curl = ["curl", "--fail", "--silent", "-H", f"Authorization: Bearer {ADMIN_KEY}"]
    Path(server.folder, "loans.csv").write_text(CSV)
    train(server.http, "credit")
    libraries = [sys.executable, "-c", "import typer, rich.markdown"]
    compare(
        "`whytree --help`", partial(run, [*whytree, "--help"]), {"importing typer": partial(run, libraries)}
    )
    for command, (path, *options) in CALLS.items():
        ours, plain = [*whytree, *command.split()], [*curl, server.url + path, *options]
        compare(f"`whytree {command.split()[0]}`", partial(run, ours), {"curl": partial(run, plain)})


def main():
    compileall.compile_dir(ROOT / "service", quiet=1)  # As pip does on installing.
    with tempfile.TemporaryDirectory() as folder:
        # Only the peers bring SciPy, and numba spends 0.2 s on importing it wherever it finds it.
        Path(folder, "scipy.py").write_text("raise ImportError")
        runs = [(until_imported(), *until_ready(folder)) for _ in range(1 if QUICK else 5)]
        imported, ready, trained = map(median, zip(*runs, strict=True))
        report("Start to ready", ready, {"importing FastAPI, SQLAlchemy, polars and numba": imported})
        alone("Start to a first trained model", trained)
        with Server(folder) as server:
            time_commands(server)
        if not QUICK:
            ready, trained = until_ready(folder, cache=f"{folder}/numba")
            alone("Start to ready, with nothing compiled", ready)
            alone("Start to a first trained model, with nothing compiled", trained)


if __name__ == "__main__":
    main()
