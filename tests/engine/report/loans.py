"""Seeded loans, and models of them that several test modules share."""

from functools import cache

import numpy as np
import polars as pl

from service.engine import train

POLICY = {"review": 0.2, "decline": 0.4, "grades": {"A": 0, "B": 0.15}}
NO_INPUTS = {"id", "month", "amount", "w", "status", "loss", "kind"}


@cache
def loans(seed=0, n=3000):
    rng = np.random.default_rng(seed)
    income, debt = rng.lognormal(8.4, 0.5, n).round(), rng.random(n).round(3)
    job = rng.choice(["stable", "temp", "自雇"], n, p=[0.6, 0.3, 0.1])
    risk = 0.04 + 0.35 * (income < 4000) + 0.3 * debt**2 + 0.1 * (job == "temp")
    columns = {
        "id": np.arange(n) + 10**17,
        "income": pl.Series(np.where(rng.random(n) < 0.1, np.nan, income), nan_to_null=True),
        "debt": debt,
        "job": job,
        "month": [f"2024-{month:02}-15" for month in rng.integers(1, 7, n)],
        "amount": rng.integers(1, 50, n) * 100,
        "w": rng.lognormal(size=n) * np.where(job == "stable", 5, 1),
        "status": np.where(rng.random(n) < risk, "bad", "good"),
        "loss": risk * 100 + rng.normal(size=n),
        "kind": np.digitize(risk + rng.normal(0, 0.1, n), [0.2, 0.45]),
    }
    return pl.DataFrame(columns)


def fit(frame=None, target="status", **keywords):
    """A tree of depth 3 with a policy, unless told otherwise."""
    ignore = NO_INPUTS - {target, keywords.get("weight")}
    settings = {"ignore": sorted(ignore), "params": {"max_depth": 3, "pruning": "none"}}
    settings |= {"positive_class": "bad", "policy": POLICY} if target == "status" else {}
    return train(loans() if frame is None else frame, target=target, **settings | keywords)


@cache
def tree(target="status"):
    return fit(target=target)


@cache
def forest():
    return fit(algorithm="random_forest", params={"n_estimators": 20, "min_samples_leaf": 5})


@cache
def scorecard():
    return fit(algorithm="scorecard", params={})
