"""A small batch beside the heaviest requests that the default limits allow, and beside none.

A ratio of 1 means that the heavy request costs the small one nothing.
"""

import json
import multiprocessing
import statistics
import tempfile
import time
from contextlib import contextmanager

import httpx
import numpy as np

from benchmarks.harness import QUICK, report
from benchmarks.tables import table
from service.engine import train
from service.settings import Settings
from tests.calls import ok
from tests.faults.load import Traffic
from tests.servers import ADMIN_KEY, Server, bearer

SECONDS = 1 if QUICK else 3
ROWS = 10_000 if QUICK else 100_000
LIMITS = Settings.model_fields


def models():
    data, wide = table(ROWS, 20), table(500, 2000)
    options = {"target": "y", "positive_class": 1, "validation": "none"}
    mutable = {name: {"mutable": True} for name in data.names}

    def tree(source, depth, **more):
        return train(source.frame(), **options, params={"max_depth": depth, "pruning": "none"}, **more)

    return data, {
        "forest": train(data.frame(), **options, algorithm="random_forest"),
        "boosted": train(data.frame(), **options, algorithm="gbdt"),
        "tree": tree(data, 8, columns=mutable, policy={"review": 0.2, "decline": 0.5}),
        "wide": tree(wide, 3),
    }


def heavy_requests(forest, records):
    """Each is near one limit: on visits to nodes, on the answer's bytes, on steps, and on records."""
    most = min(LIMITS["max_node_visits"].default // forest.n_nodes, len(records))
    empty = {"records": [{}] * 2800, "absent": "missing", "explain": ["contributions"]}
    return {
        f"{most:,} records on a forest": {"model": "forest", "records": records[:most]},
        "10,000 unexplained on a forest": {"model": "forest", "records": records, "explain": False},
        "an answer of 60 MB": {"model": "wide", **empty},
        "1,000 counterfactuals": {"model": "tree", "records": records[:1000], "explain": ["counterfactual"]},
        "10,000 explained records": {"model": "tree", "records": records},
    }


def sender(body):
    content = json.dumps(body).encode()

    def send(http):
        """It keeps none of the answer, which would slow the process that is timing."""
        with http.stream("POST", "/predict", content=content) as response:
            response.raise_for_status()
            for _ in response.iter_raw():
                pass

    return send


def latency(server, send):
    """The median and the 95th percentile, in milliseconds."""
    with Traffic(server, send, callers=1) as traffic:
        time.sleep(SECONDS)
    times = [1000 * call.seconds for call in traffic.calls]
    return statistics.median(times), np.percentile(times, 95)


def keep_sending(url, body):
    with httpx.Client(base_url=url, headers=bearer(ADMIN_KEY), timeout=None, trust_env=False) as http:
        send = sender(body)
        while True:
            send(http)


@contextmanager
def beside(server, body):
    """Another process sends it again and again, and hangs up at the end."""
    caller = multiprocessing.get_context("fork").Process(target=keep_sending, args=(server.url, body))
    caller.start()
    try:
        time.sleep(0.3)
        yield
        assert caller.is_alive(), "the heavy request was refused"
    finally:
        caller.kill()
        caller.join()


def main():
    data, trained = models()
    records = [dict(zip(data.names, row, strict=True)) for row in data.values[:10_000].round(4).tolist()]
    small = {
        "2 records on a tree": sender({"model": "tree", "records": records[:2]}),
        "200 on boosted trees": sender({"model": "boosted", "records": records[:200]}),
    }
    with tempfile.TemporaryDirectory() as folder, Server(folder, "--trainers=0") as server:
        for name, model in trained.items():
            ok(server.http.post(f"/models/{name}/import", content=model.to_json()), 201)
            ok(server.http.post("/predict", json={"model": name, "record": {}, "absent": "missing"}))
        idle = {name: latency(server, send) for name, send in small.items()}
        for heavy, body in heavy_requests(trained["forest"], records).items():
            with beside(server, body):
                for name, send in small.items():
                    for figure, busy, calm in zip(
                        ("median", "p95"), latency(server, send), idle[name], strict=True
                    ):
                        report(f"{name}, beside {heavy}: {figure}", busy, {"whytree when idle": calm}, "ms")


if __name__ == "__main__":
    main()
