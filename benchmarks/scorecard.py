"""The scorecard on the shared folds and hmeq, beside optbinning and an EBM without interactions."""

import time

import numpy as np
import pandas as pd
import polars as pl
from interpret.glassbox import ExplainableBoostingClassifier
from optbinning import BinningProcess, Scorecard
from sklearn.linear_model import LogisticRegression

from benchmarks.default_tree import TWO_CLASS, score
from service.engine import train
from tests import reference

NAMES = [*TWO_CLASS, "hmeq"]


def dataset(name):
    if name != "hmeq":
        return reference.dataset(name)
    frame = pl.from_pandas(pd.read_sas(reference.path("files/hmeq.sas7bdat"), encoding="utf-8"))
    folds = np.random.default_rng(0).permutation(len(frame)) % 5
    columns = {column: {"type": "categorical"} for column in ("REASON", "JOB")}
    frame = frame.with_columns(pl.col("BAD").cast(int).cast(str), fold=folds)
    return frame, {"target": "BAD", "ignore": ["fold"], "columns": columns}


def whytree(seen, options):
    model = train(seen, algorithm="scorecard", validation="none", **options)
    return lambda held: model.predict_proba(held)[:, 1]


def peer(make):
    def fit(seen, options):
        def inputs(frame):
            return frame.drop(options["target"], "fold").to_pandas().astype(dict.fromkeys(categories, object))

        y, categories = seen[options["target"]], list(options["columns"])
        table = inputs(seen)
        model = make(list(table), categories).fit(table, (y == y.max()).to_numpy().astype(int))
        return lambda held: model.predict_proba(inputs(held))[:, 1]

    return fit


def optbinning(names, categories):
    return Scorecard(BinningProcess(names, categorical_variables=categories), LogisticRegression())


def ebm(names, categories):
    """Four bags, in place of 14, make it 3.5 times as fast."""
    kinds = ["nominal" if name in categories else "continuous" for name in names]
    return ExplainableBoostingClassifier(feature_types=kinds, interactions=0, outer_bags=4, n_jobs=1)


LEARNERS = {"whytree": whytree, "optbinning": peer(optbinning), "EBM": peer(ebm)}


def cross_validate(fit, frame, options):
    """The mean AUC, and the median seconds that a training takes."""
    scores, seconds = [], []
    for fold in frame["fold"].unique().sort():
        seen, held = frame.filter(frame["fold"] != fold), frame.filter(frame["fold"] == fold)
        start = time.perf_counter()
        predict = fit(seen, options)
        seconds.append(time.perf_counter() - start)
        scores.append(score(predict(held), held[options["target"]]))
    return np.mean(scores), np.median(seconds)


def main():
    print(f"| AUC, and seconds | {' | '.join(NAMES)} | mean |\n" + "|---" * (len(NAMES) + 2) + "|")
    for label, fit in LEARNERS.items():
        results = [cross_validate(fit, *dataset(name)) for name in NAMES]
        cells = [f"{auc:.4f}, {seconds:.3f}" for auc, seconds in [*results, np.mean(results, axis=0)]]
        print(f"| {label} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
