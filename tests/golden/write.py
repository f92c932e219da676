"""Write a new generation of stored data: `python -m tests.golden.write NUMBER`.

Do it for each release that changes the schema or the model format. Earlier generations never change.
"""

import gzip
import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import date, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from unittest.mock import patch

import numpy as np
import polars as pl

from service import demo, engine
from service.engine.data import large
from service.store import jobs, keys, unfinished_folders
from service.store.tables import metadata
from tests.calls import database_of, new_key, ok, predict, register, train, upload
from tests.clusters import write_folder
from tests.loans import run
from tests.servers import Postgres, Server

_ROOT = Path(gettempdir()) / "whytree-golden"
_DRAW = np.random.default_rng(0).random((4, 400))
LOANS = demo.synthetic_loans(400).with_columns(
    income=pl.when(pl.Series(_DRAW[0] > 0.1)).then("income"),
    late_payments=pl.when(pl.Series(_DRAW[1] > 0.1)).then("late_payments").otherwise(-9),
    opened=pl.Series([str(date(2026, 1, 1) + timedelta(int(90 * draw))) for draw in _DRAW[2]]),
    地区=pl.Series([["华东", "华南", "西北", None][int(4 * draw)] for draw in _DRAW[3]]),
)
_APPS = [
    None
    if draw < 0.05
    else ["微信"] * bool(draw > 0.3) + ["快贷"] * (status == "bad") * int(3 * draw) + [f"app{row % 9}"]
    for row, (draw, status) in enumerate(zip(_DRAW[2], LOANS["status"], strict=True))
]
WITH_APPS = LOANS.with_columns(apps=pl.Series(_APPS))
RECORDS = [
    *LOANS.head(4).to_dicts(),
    LOANS.row(4, named=True) | {"debt_ratio": 0.9, "late_payments": -9, "income": None},
    LOANS.row(5, named=True) | {"debt_ratio": "75%", "employment": "retired", "income": 10**9},
    dict.fromkeys(LOANS.columns),
]

_COLUMNS = {"late_payments": {"special": [-9]}, "opened": {"type": "date"}}
_RISK = demo.OPTIONS | {"columns": demo.OPTIONS["columns"] | _COLUMNS, "validation": {"fraction": 0.25}}
_OTHER = {"columns": _COLUMNS, "validation": {"folds": 2}}
_DIRECTED = {
    "opened": {},
    "income": {
        "reason": {"low": {"code": "R01"}, "high": {"code": "R09"}},
        "mutable": "up",
        "range": [0, 10**6],
    },
}
_RULES = [
    {
        "id": "华南",
        "when": '地区 == "华南" and debt_ratio > 0.4',
        "then": "decline",
        "reason": {"text": "负债过高"},
    },
    {
        "id": "new",
        "when": 'opened >= "2026-03-01"',
        "then": "review",
        "reason": {"code": "K2"},
        "unknown": "pass",
    },
    {"id": "apps", "when": "loan_apps > 12", "then": "watch"},
]
_ITEM_RULE = {"id": "casino", "when": 'apps["赌场"] > 0', "then": "review", "reason": {"code": "K3"}}
_FEW_TREES = {"n_estimators": 3, "max_depth": 3}
TRAININGS = {
    "cart": _RISK | {"params": {"max_depth": 4, "missing": "surrogate", "pruning": "none"}},
    "c4.5": _RISK | {"algorithm": "c4.5", "params": {"max_depth": 4, "pruning": "none"}},
    "id3": _RISK | {"algorithm": "id3", "params": {"max_depth": 2}},
    "random_forest": _RISK | {"algorithm": "random_forest", "params": _FEW_TREES},
    "gbdt": _RISK | {"algorithm": "gbdt", "params": _FEW_TREES | {"early_stopping": False}},
    "grouped": _RISK
    | {"columns": _RISK["columns"] | _DIRECTED, "validation": {"group": "opened", "folds": 2}},
    "taught": _RISK | {"params": {}, "columns": _RISK["columns"] | {"地区": {"protected": True}}},
    "scorecard": _RISK
    | {
        "algorithm": "scorecard",
        "params": {},
        "ignore": ["地区"],
        "policy": _RISK["policy"] | {"rules": _RULES, "keep": ["channel"]},
    },
    "classes": _OTHER | {"target": "employment", "algorithm": "gbdt", "params": _FEW_TREES},
    "regression": _OTHER | {"target": "debt_ratio", "params": {"max_depth": 3, "pruning": "none"}},
}


# These are trained in this process, and imported.
IMPORTED = {
    "items": (WITH_APPS, TRAININGS["gbdt"] | {"policy": _RISK["policy"] | {"rules": [_ITEM_RULE]}}),
    "partitioned": (LOANS, TRAININGS["gbdt"] | {"validation": {"group": "opened", "fraction": 0.25}}),
}
NAMES = [*TRAININGS, *IMPORTED]


def question(name):
    parts = [
        "rule",
        "paths",
        "reasons",
        "contributions",
        *["counterfactual"] * (name in ("cart", "c4.5", "scorecard")),
    ]
    cells = [["快贷", "快贷"], {"微信": 1, "new": 2}, [], ["app3"], ["赌场"], ["快贷"], None]
    with_apps = [record | {"apps": cell} for record, cell in zip(RECORDS, cells, strict=True)]
    return {"model": name, "records": with_apps if name == "items" else RECORDS, "explain": parts}


def outcome(response):
    is_json = "json" in response.headers["content-type"]
    return {"status": response.status_code, "content": response.json() if is_json else response.text}


def fill(server, root):
    """Makes every kind of row, and gives the requests that show them."""
    api = server.http
    dataset = upload(api, LOANS.write_csv())
    for name, options in TRAININGS.items():
        train(api, name, dataset=dataset, **options)
    for name, (frame, options) in IMPORTED.items():
        with patch.object(large, "MOST_ROWS", 300 if name == "partitioned" else large.MOST_ROWS):
            ok(api.post(f"/models/{name}/import", content=engine.train(frame, **options).to_json()), 201)
    upload(api, WITH_APPS.head(20).write_ndjson())
    ok(register(api, write_folder(LOANS, root / "loans")), 201)
    ok(api.post("/models/信贷/import", content=api.get("/models/cart/export").content), 201)
    for decline in (0.4, 0.5):
        ok(api.post("/models/信贷/revise", json={"policy": {"decline": decline}}), 201)
    ok(api.put("/models/信贷/aliases/challenger", json={"version": 2, "note": "试点"}))
    ok(api.delete("/models/信贷:3"), 204)
    ok(api.post("/models/cart/revise", json={"policy": {"decline": 0.31}}), 201)
    ok(api.put("/models/cart/aliases/live", json={"version": 2, "expect": 1}))
    scoring = run(api, "cart", "score", upload(api, LOANS.head(10).write_csv()))
    run(api, "cart", "evaluate", dataset, against="gbdt")
    api.post(
        "/train?wait=60", json={"name": "failed", "dataset": dataset, "target": "status", "weight": "income"}
    )

    (_, valid), (revoked_id, revoked) = new_key(server, "predict"), new_key(server, "predict")
    with database_of(server) as database, database.write() as connection:
        keys.revoke(connection, revoked_id)
    ok(predict(api, "gbdt", RECORDS[0], reference="erased"))
    ok(api.delete("/decisions?model=gbdt&until=9999-01-01&wait=60"))
    case = {"model": "信贷@challenger", "record": RECORDS[0], "reference": "申请-1"}
    decision = ok(predict(api, headers=valid, **case))["decision_id"]

    live_through_a_cycle(api)

    paths = ["/datasets", "/decisions", "/decisions?format=csv", scoring["result"]["output"]]
    paths += [
        "/models/cart",
        "/models/cart/rules",
        "/models/cart/aliases",
        "/models/grouped",
        "/models/scorecard",
        "/models/scorecard/aliases",
        "/models/taught:2",
        "/models/信贷/aliases",
        "/models/信贷/versions",
        "/models/信贷:3",
    ]
    paths += [f"/jobs/{job['id']}" for job in ok(api.get("/jobs"))["items"]]
    return dataset, [
        *({"method": "GET", "url": path} for path in paths),
        *({"method": "GET", "url": f"/decisions/{decision}", "headers": key} for key in (valid, revoked)),
        *({"method": "POST", "url": "/predict", "json": body} for body in [case, *map(question, NAMES)]),
    ]


def live_through_a_cycle(api):
    ok(api.post("/models/scorecard/revise", json={"policy": {"decline": 0.35}}), 201)
    ok(
        api.put(
            "/models/scorecard/aliases/live", json={"version": 1, "challenger": {"version": 2, "share": 0.5}}
        )
    )
    records = LOANS.head(30).with_columns(channel=pl.lit("app")).to_dicts()
    references = [f"{number:04}" for number in range(len(records))]
    ok(
        api.post(
            "/predict",
            json={"model": "scorecard", "records": records, "references": references, "explain": []},
        )
    )
    outcomes = [
        {"reference": reference, "outcome": record["status"], "observed_at": "2026-06-01", "amount": 1000}
        for reference, record in zip(references, records, strict=True)
    ]
    ok(api.post("/models/scorecard/outcomes", json={"outcomes": outcomes}))
    for route in ("performance", "datasets"):
        assert ok(api.post(f"/models/scorecard/{route}?wait=60", json={"mature_days": 0}))["result"]
    newer = LOANS.with_columns(pl.col("income") + 1, pl.col("debt_ratio").reverse())
    assert ok(api.post("/models/taught/update?wait=60", json={"dataset": upload(api, newer.write_csv())}))[
        "result"
    ]


def write_database(folder, backend, url, workplace):
    shutil.rmtree(_ROOT, ignore_errors=True)
    with Server(workplace, database_url=url, data_roots=str(_ROOT)) as server:
        dataset, requests = fill(server, _ROOT)
        if backend == "sqlite":
            write_models(folder, server.http)
    with Server(workplace, "--trainers=0", database_url=url) as server, database_of(server) as database:
        calls = [{"request": request, **outcome(server.http.request(**request))} for request in requests]
        queued = ok(server.http.post("/train", json={"name": "waiting", "dataset": dataset, **_RISK}), 202)
        with database.write() as connection:
            unfinished_folders.add(connection, jobs.get(connection, queued["id"]), str(_ROOT / "scores"))
            assert all(connection.execute(table.select()).first() for table in metadata.tables.values())
    save(folder / f"{backend}.calls.json.gz", {"calls": calls, "queued": queued["id"]})
    (folder / f"{backend}.sql.gz").write_bytes(gzip.compress(dump(url), mtime=0))


def write_models(folder, api):
    for name in NAMES:
        (folder / f"{name}.model.json").write_bytes(api.get(f"/models/{name}/export").content)
        answers = ok(api.post("/predict", json=question(name)))["results"]
        save(folder / f"{name}.answers.json.gz", {**question(name), "answers": answers})


def dump(url):
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
            return "\n".join(connection.iterdump()).encode()
    return subprocess.check_output([Postgres.programs() / "pg_dump", "--no-owner", "--no-privileges", url])


def save(path, content):
    path.write_bytes(gzip.compress(json.dumps(content, ensure_ascii=False, indent=1).encode(), mtime=0))


if __name__ == "__main__":
    (generation := Path(__file__).with_name(sys.argv[1])).mkdir()
    with TemporaryDirectory() as workplace, Postgres() as postgres:
        write_database(generation, "sqlite", f"sqlite:///{workplace}/whytree.db", workplace)
        write_database(generation, "postgres", postgres.new_database(), workplace)
