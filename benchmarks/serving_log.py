"""Outcomes and live performance on a million explained decisions, while others are recorded."""

import statistics
import tempfile
import time

import numpy as np
import polars as pl

from benchmarks.harness import QUICK, alone
from benchmarks.serving_rules import twenty_rules
from benchmarks.tables import table
from service.engine import train
from service.store import decisions
from service.store.decisions import Slot
from service.store.ids import first_id_at
from tests import calls
from tests.book import DAY, decide, on_log
from tests.calls import database_of, ok
from tests.faults import load
from tests.servers import Postgres, Server

COUNT = 100_000 if QUICK else 1_000_000
REAL, PART = 5000, 20_000


def fill(server):
    """Copy real decisions over a year, under random references. Return a report on every one, shuffled."""
    data, random = table(20_000, 20), np.random.default_rng(0)
    frame = pl.DataFrame(data.values.round(4), data.names).with_columns(y=data.y)
    policy = {"review": 0.3, "decline": 0.6, "rules": twenty_rules(frame.drop("y"))}
    model = train(
        frame, target="y", positive_class=1, policy=policy, params={"max_depth": 8, "pruning": "none"}
    )
    ok(server.http.post("/models/book/import", content=model.to_json()), 201)
    slots = [Slot(str(row), "book:1") for row in range(REAL)]
    decide(server.http, "book:1", frame[:REAL].to_dicts(), [slot.reference for slot in slots])
    references, start = [random.bytes(16).hex() for _ in range(COUNT)], time.time() - 366 * DAY
    with database_of(server) as database:
        with database.read() as connection:
            real = list(map(decisions.find(connection, slots).get, slots))
        for first in range(0, COUNT, PART):
            rows = range(first, first + PART)
            ids = (first_id_at(start + 365 * DAY * row / COUNT) + f"{row:018x}" for row in rows)
            copies = [
                real[row % REAL]._replace(id=id, reference=references[row], asked="book@live")
                for row, id in zip(rows, ids, strict=True)
            ]
            # `record` sorts by reference, and a real log lies in order of time.
            for at in range(0, PART, 1000):
                decisions.record(database, copies[at : at + 1000])
    observed = pl.from_epoch(pl.Series(start + DAY * 365 * random.random(COUNT)).cast(int))
    columns = {"reference": references, "outcome": np.resize(data.y[:REAL], COUNT), "observed_at": observed}
    return (
        pl.DataFrame(columns)
        .with_columns(amount=random.integers(1, 10**5, COUNT))
        .sample(fraction=1, shuffle=True, seed=0)
    )


def measure(backend, server, report):
    def post(content):
        assert ok(server.http.post("/models/book/outcomes", content=content))["recorded"] == COUNT

    def job(route, **options):
        assert on_log(server.http, "book", route, 90, **options)["result"]["rows"] == COUNT

    file, body = report.write_csv(), f'{{"outcomes":{report.write_json()}}}'
    works = {
        "Load {} outcomes from CSV": lambda: post(file),
        "Load {} outcomes again, as JSON": lambda: post(body),
        "Performance of {} decisions": lambda: job("performance"),
        "Performance of {} decisions, against a version": lambda: job("performance", against="book:1"),
        "A dataset of {} decisions": lambda: job("datasets"),
    }
    calls.train(server.http, "new")
    with load.decisions(server, "new", callers=4) as recorded:
        for name, work in works.items():
            started = time.perf_counter()
            work()
            seconds = time.perf_counter() - started
            figure = (COUNT / seconds, "rows/s") if name.startswith("Load") else (seconds, "s")
            alone(f"{name.format(f'{COUNT:,}')}: {backend}", *figure)
    assert recorded.statuses == {200}
    waits = [call.seconds for call in recorded.calls]
    alone(f"Record a decision meanwhile, median: {backend}", statistics.median(waits))
    alone(f"Record a decision meanwhile, slowest: {backend}", max(waits))


def main():
    with Postgres() as postgres:
        for backend, settings in [("SQLite", {}), ("Postgres", {"database_url": postgres.new_database()})]:
            with tempfile.TemporaryDirectory() as folder, Server(folder, **settings) as server:
                measure(backend, server, fill(server))


if __name__ == "__main__":
    main()
