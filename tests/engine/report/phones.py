"""Seeded applicants with a column of apps, the same apps as dense columns, and models of both."""

import re
from functools import cache

import numpy as np
import polars as pl

from service.engine import train
from service.engine.data.names import written_name

# In the order of their text, which is the order that breaks ties between items.
APPS = sorted(["quick_loan", "bank", '借"钱', "a]b\\", "makeup", *(f"app{at:02}" for at in range(20))])
DENSE = {app: f"has{at}" for at, app in enumerate(APPS)}
POLICY = {"review": 0.2, "decline": 0.4, "unfamiliar": "score"}
PARAMS = {
    "cart": {"max_depth": 4, "pruning": "none", "min_samples_leaf": 20},
    "gbdt": {"n_estimators": 10, "max_depth": 3, "max_features": 1.0},
    "scorecard": {},
}


@cache
def phones(seed=0, n=3000, nulls=0.05, loan_rate=0.2):
    """Return a table with `apps`, and one with a column for each app in its place."""
    rng = np.random.default_rng(seed)
    sex, debt = rng.choice(["f", "m"], n), rng.random(n).round(6)
    rates = {"quick_loan": loan_rate, "makeup": np.where(sex == "f", 0.7, 0.1)}
    counts = {app: (rng.random(n) < rates.get(app, 0.15)) * rng.integers(1, 4, n) for app in APPS}
    risk = 0.12 + 0.2 * debt**2 - 0.1 * (counts["bank"] > 0) + 0.1 * (counts["makeup"] > 0)
    risk += 0.35 * (counts["quick_loan"] > 0) + 0.3 * (counts['借"钱'] > 1) + 0.2 * (counts["a]b\\"] > 0)
    is_null = rng.random(n) < nulls
    status = np.where(rng.random(n) < risk, "bad", "good")
    shared = pl.DataFrame({"debt": debt, "sex": sex, "w": rng.lognormal(0, 0.5, n), "status": status})
    cells = [
        None if is_null[row] else [app for app in APPS for _ in range(counts[app][row])] for row in range(n)
    ]
    dense = {DENSE[app]: pl.Series(np.where(is_null, np.nan, counts[app]), nan_to_null=True) for app in APPS}
    return shared.with_columns(apps=pl.Series(cells)), shared.with_columns(**dense)


def as_dense(text):
    """Rewrite the items in a text as the dense table's columns."""
    for app, name in DENSE.items():
        text = text.replace(written_name("apps", app), name)
    return text


def comparable(text):
    """Rewrite the items, and each test for a null as that of `apps`, since all are null together."""
    return re.sub(r"has\d+ is ", "apps is ", as_dense(text))


@cache
def twins(algorithm="cart", weight=None):
    """Return the models of the two tables."""
    options = {"target": "status", "positive_class": "bad", "algorithm": algorithm, "policy": POLICY}
    options |= {"weight": weight, "ignore": [] if weight else ["w"], "columns": {"sex": {"protected": True}}}
    return tuple(train(table, **options, params=PARAMS[algorithm]) for table in phones())
