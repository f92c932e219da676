"""Seeded months of loans, whose causes of default a test can change."""

import numpy as np
import polars as pl

from service.engine import Model, train, update

KINDS = ["cart", "gbdt", "scorecard"]
POLICY = {"review": 0.2, "decline": 0.3}


def usual(loans):
    return (
        -2.2 + 2.5 * (loans["debt"] - 0.5) - 1.5 * (loans["age"] > 45) + 1.2 * (loans["job"] == "temporary")
    )


def swapped(loans):
    """`debt` says nothing any more, and `spare` says what it did."""
    return usual(loans | {"debt": loans["spare"]}) + 2 * (loans["spare"] - 0.5)


def month(seed, rows=3_000, log_odds=usual, jobs=("salaried", "temporary", "own")):
    rng = np.random.default_rng(seed)
    loans = {
        "debt": rng.random(rows).round(4),
        "age": rng.integers(18, 70, rows),
        "job": rng.choice(jobs, rows),
        "spare": rng.random(rows).round(4),
        "income": np.where(rng.random(rows) < 0.1, np.nan, rng.lognormal(8, 0.5, rows).round()),
    }
    signal = log_odds(loans) + 1
    status = np.where(signal + rng.logistic(size=rows) > 0, "bad", "good")
    return pl.DataFrame(loans | {"status": status, "loss": signal + rng.normal(size=rows)}).fill_nan(None)


def trained(frame, algorithm="cart", **options):
    usual = {"target": "status", "positive_class": "bad", "ignore": ["loss"], "policy": POLICY}
    return train(frame, algorithm=algorithm, **usual | options)


def updated(model, frame, keep=None):
    """Every updated model goes through its file, which checks all of its arrays."""
    return Model.from_json(update(model, frame, keep).to_json())


def risk(model, frame):
    return model.predict_proba(frame)[:, model.target.positive_index]


def kinds_of(model):
    return {change.kind for change in model.training.changes}


def counted(*parts):
    """A table from (x, bad rows, rows) triples. With None for the bad rows, they have no label."""
    labels = [[None] * n if bad is None else ["bad"] * bad + ["good"] * (n - bad) for _, bad, n in parts]
    x = [x for x, _, n in parts for _ in range(n)]
    return pl.DataFrame({"x": x, "status": [label for own in labels for label in own]})
