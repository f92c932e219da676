"""From a CSV file to a stored depth-8 model: over HTTP, beside pandas + scikit-learn in a script.

Then a file ten times as large, for the growth of time and memory, with /predict called throughout.
"""

import pickle
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import psutil
from sklearn.tree import DecisionTreeClassifier

from benchmarks.harness import QUICK, alone, report, seconds
from tests.calls import ok, predict, train
from tests.servers import ADMIN_KEY, Server

MEGABYTES = 5 if QUICK else 150


def write_csv(path, megabytes):
    random = np.random.default_rng(0)
    with path.open("wb") as file:
        while file.tell() < megabytes * 1e6:
            values = random.normal(size=(20_000, 20))
            signal = values[:, 0] + values[:, 1] * values[:, 2] + np.sin(3 * values[:, 3])
            status = np.where(signal + random.normal(size=len(values)) > 1, "bad", "good")
            frame = pl.DataFrame(values.round(4), [f"x{index}" for index in range(20)])
            frame.with_columns(status=status).write_csv(file, include_header=not file.tell())


def by_script(path):
    frame = pd.read_csv(path)
    tree = DecisionTreeClassifier(max_depth=8).fit(frame.drop(columns="status"), frame["status"])
    path.with_suffix(".pickle").write_bytes(pickle.dumps(tree))


def by_service(server, path):
    fields = ["name=big", "target=status", "validation=none", 'params={"max_depth": 8, "pruning": "none"}']
    form = [word for field in [f"file=@{path}", *fields] for word in ("-F", field)]
    command = ["curl", "-sS", "--noproxy", "*", "-H", f"Authorization: Bearer {ADMIN_KEY}", *form]
    answer = subprocess.run(
        [*command, f"{server.url}/train?wait=3600"], capture_output=True, check=True
    ).stdout
    assert b'"status":"succeeded"' in answer, answer


def watch(server, path):
    """Seconds, the peak megabytes of the API process and of any child, and the slowest /predict."""
    api, children, slowest, started = 0, 0, 0, time.perf_counter()
    with ThreadPoolExecutor(1) as thread:
        work = thread.submit(by_service, server, path)
        while not work.done():
            asked = time.perf_counter()
            ok(predict(server.http, "small"))
            slowest = max(slowest, time.perf_counter() - asked)
            with suppress(psutil.NoSuchProcess):
                api = max(api, psutil.Process(server.process.pid).memory_info().rss)
                children = max(children, *(child.memory_info().rss for child in server.children()))
            time.sleep(0.05)
        work.result()
    return time.perf_counter() - started, api / 1e6, children / 1e6, slowest


def growth(server, path, megabytes):
    write_csv(path, megabytes)
    figures = [("time", "s"), ("API process", "MB"), ("largest child", "MB"), ("slowest /predict", "s")]
    for (what, unit), amount in zip(figures, watch(server, path), strict=True):
        alone(f"{megabytes:,} MB CSV to a stored model, while predicting: {what}", amount, unit)


def main():
    with tempfile.TemporaryDirectory() as folder, Server(folder) as server:
        path = Path(folder, "loans.csv")
        train(server.http, "small")
        write_csv(path, MEGABYTES)
        ours, theirs = seconds(lambda: by_service(server, path), 10, 3), seconds(lambda: by_script(path))
        report(f"{MEGABYTES} MB CSV to a stored model", ours, {"pandas + scikit-learn": theirs})
        growth(server, path, 10 * MEGABYTES)


if __name__ == "__main__":
    main()
