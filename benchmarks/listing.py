"""Lists and searches over HTTP with 1,000,000 decisions and 10,000 versions, beside the same with 1,000.

A ratio of 1 means that size costs nothing. Each row is the worst of its requests.
"""

import itertools
import tempfile
import time
from contextlib import ExitStack
from datetime import UTC, datetime

import sqlalchemy as sa

from benchmarks.harness import QUICK, report, seconds
from service.store import tables
from service.store.database import LONG_SECONDS
from service.store.ids import first_id_at
from tests.calls import database_of, ok, predict, train
from tests.servers import Postgres, Server

SMALL, LARGE = (1000, 1000), (20_000, 2000) if QUICK else (1_000_000, 10_000)
START = int(time.time()) - 2_000_000  # Decision i was made i seconds later.
# A short page hides no slow query behind its rendering, and the small store can fill it.
PAGE = 5


def copies(is_sqlite, n_decisions, n_versions):
    """For each table: how many copies of its one real row, which of them, and what differs in copy i.

    They have the skews that mislead a planner. The oldest third of the decisions are by m0:1 as m0@old,
    and only they were reviewed. The next are by m0:2, and the newest by any version of any model.
    Half the versions are m0's, and the other models have five each.
    """
    third, half, spread = n_decisions // 3, n_versions // 2, f"i % {n_versions}"
    name = f"CASE WHEN {spread} < {half} THEN 'm0' ELSE 'm' || ({spread} / 5) END"
    number = f"CASE WHEN {spread} < {half} THEN {spread} + 1 ELSE i % 5 + 1 END"
    maker = f"CASE WHEN i < {2 * third} THEN 'm0' ELSE {name} END"
    digits = "printf('%014x', {})" if is_sqlite else "lpad(to_hex({}), 14, '0')"
    id = digits.format(f"({START} + CAST(i AS bigint)) * 1000000") + " || '000000000000000000'"
    status = f"CASE WHEN i < {half} THEN 'failed' ELSE status END"
    decision = {
        "id": id,
        "reference": "'r' || i",
        "name": maker,
        "number": f"CASE WHEN i < {third} THEN 1 WHEN i < {2 * third} THEN 2 ELSE {number} END",
        "asked": f"CASE WHEN i < {third} THEN 'm0@old' ELSE {maker} || '@live' END",
        "decision": f"CASE WHEN i % 7 > 0 THEN 'approve' WHEN i < {third} THEN 'review' ELSE 'decline' END",
    }
    return [
        ("blobs", n_versions, "true", {"id": "'b' || i"}),
        ("models", n_versions, f"{number} = 1", {"name": name, "last_number": str(n_versions)}),
        ("versions", n_versions, "true", {"name": name, "number": number}),
        ("aliases", n_versions, f"{number} = 1", {"name": name}),
        ("moves", n_versions, "true", {"id": id, "name": name}),
        ("datasets", n_versions, "true", {"id": id, "blob_id": "'b' || i"}),
        ("jobs", n_versions, "true", {"id": id, "status": status}),
        ("decisions", n_decisions, "true", decision),
    ]


def fill(server, size):
    with database_of(server) as database, database.write(LONG_SECONDS) as connection:
        for table, count, where, changed in copies(database.is_sqlite, *size):
            names = tables.metadata.tables[table].c.keys()
            values = ", ".join(changed.get(name, name) for name in names)
            statement = f"""
                WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i + 1 < {count}),
                real AS MATERIALIZED (SELECT * FROM {table} LIMIT 1)
                INSERT INTO {table} ({", ".join(names)}) SELECT {values} FROM n CROSS JOIN real WHERE {where}
            """
            connection.execute(sa.text(statement))
        if not database.is_sqlite:
            connection.exec_driver_sql("ANALYZE")  # As autovacuum would.


def period(first, last):
    since, until = (datetime.fromtimestamp(START + at, UTC).isoformat() for at in (first, last))
    return {"since": since, "until": until}


def searches(n_decisions):
    """Every combination of filters, on the first page and a late one."""
    choices = [
        [{"model": ref} for ref in ("m0", "m0:1", "m0:2", "m0@old", "m0@live", "m0:999999", "nobody")],
        [{"reference": "r7"}],
        [{"decision": decision} for decision in ("approve", "review", "decline")],
        [period(n_decisions // 10, n_decisions // 2)],
        [{"cursor": first_id_at(START + n_decisions // 5)}],
    ]
    for parts in itertools.product(*([{}, *choice] for choice in choices)):
        yield {name: value for part in parts for name, value in part.items()}


def requests(http, n_decisions):
    def get(path, **query):
        return lambda: http.get(path, params=query).raise_for_status()

    def pages(path, cursor, **query):
        return [get(path, limit=PAGE, **query), get(path, limit=PAGE, cursor=cursor, **query)]

    def move():
        ok(http.put("/models/real/aliases/other", json={"version": 1}))

    def refuse_deletion():
        assert http.delete("/models/m0:2").status_code == 409

    def delete():
        http.delete(f"/models/real:{next(spare)}").raise_for_status()

    spare, early = itertools.count(2), first_id_at(START + 100)
    brief = period(n_decisions // 4, n_decisions // 4 + 80)
    chosen = itertools.islice(searches(n_decisions), 0, None, 7 if QUICK else 1)
    lists = [("/models", "m1"), ("/models/m0/versions", 50), ("/models/m0/aliases", early)]
    lists += [("/jobs", early), ("/datasets", early)]
    return {
        "Search the decisions": [get("/decisions", limit=PAGE, **one) for one in chosen],
        "A period as CSV, or its drift": [
            get("/decisions", format="csv", **brief),
            get("/models/m0:1/drift", **brief),
        ],
        "Other lists, and /metrics": [
            *(request for path, cursor in lists for request in pages(path, cursor)),
            *pages("/jobs", early, status="failed"),
            get("/metrics"),
        ],
        "Move an alias, or delete a version": [move, refuse_deletion, delete],
    }


def worst(pairs):
    """Among hundreds, the worst at first sight is mostly noise, so the suspects are timed again."""
    suspects = sorted(pairs, key=lambda pair: seconds(pair[1], most=1) / seconds(pair[0], most=1))[
        : 2 if QUICK else 10
    ]
    times = [[seconds(request, most=5) for request in pair] for pair in suspects]
    return min(times, key=lambda pair: pair[1] / pair[0])


def filled(running, url, size):
    folder = running.enter_context(tempfile.TemporaryDirectory())
    server = running.enter_context(Server(folder, **({"database_url": url} if url else {})))
    train(server.http, "real")
    ok(predict(server.http, "real", reference="real", explain=False))
    fill(server, size)
    for _ in range(10):
        ok(server.http.post("/models/real/revise", json={"columns": {"income": {"label": "Pay"}}}), 201)
    return requests(server.http, size[0])


def main():
    with Postgres() as postgres:
        for backend, new_url in {"SQLite": lambda: None, "Postgres": postgres.new_database}.items():
            with ExitStack() as running:
                small, large = (filled(running, new_url(), size) for size in (SMALL, LARGE))
                for work in small:
                    ours, base = worst(zip(large[work], small[work], strict=True))
                    report(f"{work}: {backend}, {LARGE[0]:,} decisions", ours, {"itself with 1,000": base})


if __name__ == "__main__":
    main()
