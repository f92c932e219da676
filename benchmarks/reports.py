"""Evaluations, rules, drift, scores, edits, imports, exports and workbooks: in Python, then over HTTP."""

import pickle
import sys
from contextlib import ExitStack
from functools import partial
from io import BytesIO
from itertools import islice
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import polars as pl
from sklearn import metrics
from sklearn.tree import DecisionTreeClassifier, export_graphviz, export_text
from xgboost import Booster, XGBClassifier

from benchmarks.harness import QUICK, alone, report, seconds
from benchmarks.tables import as_parquet, staircase, table
from service.engine import Model, train
from service.engine.report.drift import drift
from service.engine.report.edits import Edit, edited
from service.engine.report.evaluate import EvaluateOptions, evaluate
from service.engine.report.export import export
from service.engine.report.rules import RulesOptions, rules
from service.engine.report.score import ScoreOptions, score
from service.engine.report.spreadsheet import to_xlsx
from service.engine.validation import validation_report
from service.errors import WhytreeError
from tests import calls
from tests.calls import ok, upload
from tests.servers import Postgres, Server

SCALE = 20 if QUICK else 1
OPTIONS = {"target": "y", "positive_class": 1, "validation": "none", "ignore": ["branch", "amount"]}
SHALLOW, FULL = {"max_depth": 8, "pruning": "none"}, {"pruning": "none"}
BY, EDIT = {"by": "branch", "amount": "amount"}, {"node": 0, "prune": True}
FORMATS = ["json", "text", "svg", "sql", "pmml"]
timed = partial(seconds, budget=0.2 if QUICK else 0.6, most=1 if QUICK else 3)


def loans(rows, columns=20):
    """Two tables alike: one to train on, and one to report on."""
    random = np.random.default_rng(0)
    frame = pl.DataFrame(table(2 * rows, columns).frame())
    frame = frame.with_columns(
        branch=random.integers(0, 12, 2 * rows), amount=random.lognormal(size=2 * rows)
    )
    return frame.head(rows), frame.tail(rows)


def deep_pair(depth):
    """Two tables alike, on which a full tree parts one row from the rest at each level."""
    frame = pl.DataFrame(staircase(depth + 1, depth, n_columns=1).frame()).with_columns(branch=0, amount=1.0)
    return frame, frame.with_columns(pl.col("x0") + 0.25)


def with_levels(frames, levels):
    shop = (pl.col("x0").abs() * 1e7).cast(pl.Int64) % levels
    return [frame.with_columns(x0=pl.format("shop {}", shop)) for frame in frames]


def cases():
    """Each has its two tables, its options, and the peer's model."""
    tree, deep = DecisionTreeClassifier(max_depth=8), DecisionTreeClassifier()
    boosting = {"n_estimators": 100, "max_depth": 6}
    rows, fewer = 300_000 // SCALE, 100_000 // SCALE
    yield "1,000 rows", loans(1000), {"params": SHALLOW}, tree
    yield f"{rows:,} rows", loans(rows), {"params": SHALLOW}, tree
    yield f"a pure tree of {fewer:,} rows", loans(fewer), {"params": FULL}, deep
    yield f"{1500 // SCALE:,} levels deep", deep_pair(1500 // SCALE), {"params": FULL}, deep
    boosted = {"algorithm": "gbdt", "params": boosting | {"early_stopping": False}}
    yield "100 boosted trees", loans(fewer), boosted, XGBClassifier(**boosting)
    yield f"{fewer // 10:,} categories", with_levels(loans(fewer), fewer // 10), {"params": SHALLOW}, None
    yield f"{2000 // SCALE:,} columns", loans(2000, 2000 // SCALE), {"params": SHALLOW}, tree


def our_work(model, first, second):
    work = {
        "evaluate": lambda: evaluate(model, second, EvaluateOptions()),
        "evaluate by, amount, against": lambda: evaluate(model, second, EvaluateOptions(**BY), model),
        "rules": lambda: rules(model, RulesOptions()).model_dump_json(),
        "drift": lambda: drift(model, second),
        "score 1,000 rows": lambda: list(score(model, second.head(1000), ScoreOptions())),
        "edit": lambda: edited(model, [Edit(**EDIT)], first),
        "import": partial(Model.from_json, model.to_json()),
    }
    return work | {f"export {format}": partial(export, model, format) for format in FORMATS}


def figures(y, risk, weight=None):
    measures = [metrics.roc_auc_score, metrics.roc_curve, metrics.brier_score_loss, metrics.log_loss]
    found = [measure(y, risk, sample_weight=weight) for measure in measures]
    return found, metrics.confusion_matrix(y, risk > 0.5, sample_weight=weight)


def peer_work(peer, first, second):
    names = [name for name in first.columns if name.startswith("x")]
    # It is fitted only to have a model of the same shape, which fewer rows give too.
    first, second = first.head(100_000).to_pandas(), second.to_pandas()
    peer.fit(first[names], first["y"])
    edges = {
        name: np.unique([-np.inf, *first[name].quantile(np.arange(1, 10) / 10), np.inf]) for name in names
    }

    def risks():
        return peer.predict_proba(second[names])[:, 1]

    def by_branch(risk):
        parts = [second.assign(risk=risk), *(part for _, part in second.assign(risk=risk).groupby("branch"))]
        return [figures(part["y"], part["risk"], part["amount"]) for part in parts]

    def psi():
        shares = [pd.cut(second[name], edges[name]).value_counts(normalize=True) + 1e-4 for name in names]
        return [((now - 0.1) * np.log(now / 0.1)).sum() for now in shares], pd.qcut(
            risks(), 10, duplicates="drop"
        )

    work = {
        "evaluate": ("scikit-learn", lambda: figures(second["y"], risks())),
        "evaluate by, amount, against": ("scikit-learn", lambda: (by_branch(risks()), by_branch(risks()))),
        "drift": ("pandas", psi),
    }
    if isinstance(peer, XGBClassifier):
        save = partial(peer.get_booster().save_raw, "json")
        return work | {
            "export json": ("XGBoost", save),
            "import": ("XGBoost", partial(Booster, None, None, save())),
        }
    work |= {
        "export json": ("pickle", partial(pickle.dumps, peer)),
        "import": ("pickle", partial(pickle.loads, pickle.dumps(peer))),
    }
    if peer.get_depth() < 500:  # scikit-learn's exports recurse.
        work["export text"] = "scikit-learn", partial(export_text, peer, max_depth=500, show_weights=True)
        work["export svg"] = "scikit-learn's DOT, not laid out", partial(export_graphviz, peer)
    return work


def in_python(case, model, frames, peer):
    peers = {} if peer is None else peer_work(peer, *frames)
    for name, work in our_work(model, *frames).items():
        try:
            ours = timed(work)
        except WhytreeError as refusal:  # A stated limit, such as that on the nodes of a picture.
            print(f"{name}: {case} is refused as {refusal.code}", file=sys.stderr)
            continue
        if name in peers:
            report(f"{name}: {case}", ours, {peers[name][0]: timed(peers[name][1])})
        else:
            alone(f"{name}: {case}", ours)
        yield name, ours


def workbooks(case, model, frame):
    """The report has no peer. A scored file is set beside pandas' usual way to a workbook."""
    for name, given in ("with no dataset", None), ("on a dataset", frame):
        alone(f"validation report {name}: {case}", timed(partial(validation_report, model, given)))
    scores = pl.concat(score(model, frame.head(10_000), ScoreOptions()))
    ours, table = timed(partial(to_xlsx, scores)), scores.to_pandas()
    peers = {
        f"pandas with {engine}": timed(
            lambda engine=engine: table.to_excel(BytesIO(), index=False, engine=engine)
        )
        for engine in ("xlsxwriter", "openpyxl")
    }
    report(f"{scores.height:,} scores as XLSX: {case}", ours, peers)


def requests(http, frames, options):
    """The same work as `our_work`."""
    first, second, few = (upload(http, as_parquet(frame)) for frame in (*frames, frames[1].head(1000)))
    ref = calls.train(http, "model", dataset=first, **OPTIONS, **options)["model"]

    def get(path, **query):
        return http.get(f"/models/{ref}/{path}", params=query).raise_for_status().content

    def job(kind, **body):
        ended = ok(http.post(f"/models/{ref}/{kind}?wait=600", json=body))
        assert ended["status"] == "succeeded", ended

    def post(path, **body):
        return http.post(path, **body).raise_for_status()

    return {
        "evaluate": partial(job, "evaluate", dataset=second),
        "evaluate by, amount, against": partial(job, "evaluate", dataset=second, against=ref, **BY),
        "rules": partial(get, "rules"),
        "drift": partial(get, "drift", dataset=second),
        "score 1,000 rows": partial(job, "score", dataset=few),
        "edit": partial(post, f"/models/{ref}/revise", json={"edits": [EDIT]}),
        "import": partial(post, "/models/copy/import", content=get("export")),
        **{f"export {format}": partial(get, "export", format=format) for format in FORMATS},
    }


def over_http(case, direct, frames, options, servers):
    """Beside the same work in Python, which shows what storage, jobs and HTTP add."""
    for backend, server in servers.items():
        for name, request in requests(server.http, frames, options).items():
            request()  # A reader may have to start.
            report(f"{name} over HTTP, {backend}: {case}", timed(request), {"Python": direct[name]})


def main():
    with ExitStack() as running:
        folder, postgres = running.enter_context(TemporaryDirectory()), running.enter_context(Postgres())
        servers = {
            "SQLite": running.enter_context(Server(folder)),
            "Postgres": running.enter_context(Server(folder, database_url=postgres.new_database())),
        }
        for position, (case, frames, options, peer) in enumerate(islice(cases(), 3 if QUICK else None)):
            model = train(frames[0], **OPTIONS, **options)
            direct = dict(in_python(case, model, frames, peer))
            workbooks(case, model, frames[1])
            if position < (1 if QUICK else 2):  # The others differ only in what Python does.
                over_http(case, direct, frames, options, servers)


if __name__ == "__main__":
    main()
