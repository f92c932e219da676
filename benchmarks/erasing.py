"""DELETE /decisions on a million explained decisions with random references, while others are recorded."""

import statistics
import tempfile
import time
from datetime import UTC, datetime

import sqlalchemy as sa

from benchmarks.harness import QUICK, alone
from benchmarks.tables import table
from service.engine import train
from service.store.ids import first_id_at
from tests import calls
from tests.calls import database_of, ok, predict
from tests.faults import load
from tests.servers import Postgres, Server

COUNT = 20_000 if QUICK else 1_000_000
PART = 20_000


def fill(server):
    """Copies of one real decision, on 20 inputs and a tree of depth 8."""
    data, policy = table(20_000, 20), {"review": 0.3, "decline": 0.6}
    params = {"max_depth": 8, "pruning": "none"}
    model = train(data.frame(), target="y", positive_class=1, policy=policy, params=params)
    ok(server.http.post("/models/old/import", content=model.to_json()), 201)
    record = dict(zip(data.names, data.values[0].round(4).tolist(), strict=True))
    real = ok(predict(server.http, "old", record, reference="real"))["decision_id"]
    with database_of(server) as database:
        digits = "printf('%018x', i)" if database.is_sqlite else "lpad(to_hex(i), 18, '0')"
        reference = "hex(randomblob(16))" if database.is_sqlite else "md5(random()::text)"
        statement = f"""
            WITH RECURSIVE n(i) AS (SELECT :first + 0 UNION ALL SELECT i + 1 FROM n WHERE i < :last)
            INSERT INTO decisions SELECT '{first_id_at(time.time() - 60)}' || {digits}, {reference},
            asked, name, number, decision, key_id, inputs, answer FROM n, decisions WHERE id = '{real}'
        """
        for first in range(0, COUNT, PART):
            with database.write() as connection:
                connection.execute(sa.text(statement), {"first": first, "last": first + PART - 1})


def measure(backend, server):
    calls.train(server.http, "new")
    query = {"model": "old", "until": datetime.now(UTC).isoformat(), "wait": 390}
    with load.decisions(server, "new", callers=4) as recorded:
        started = time.perf_counter()
        job = ok(server.http.delete("/decisions", params=query))
        seconds = time.perf_counter() - started
    assert job["result"]["erased"] == COUNT + 1 and recorded.statuses == {200}
    load.assert_recorded(server.http, "new", recorded)
    waits = [call.seconds for call in recorded.calls]
    alone(f"Erase {COUNT:,} decisions: {backend}", seconds)
    alone(f"Record a decision meanwhile, median: {backend}", statistics.median(waits))
    alone(f"Record a decision meanwhile, slowest: {backend}", max(waits))


def main():
    with Postgres() as postgres:
        for backend, settings in {
            "SQLite": {},
            "Postgres": {"database_url": postgres.new_database()},
        }.items():
            with tempfile.TemporaryDirectory() as folder, Server(folder, **settings) as server:
                fill(server)
                measure(backend, server)


if __name__ == "__main__":
    main()
