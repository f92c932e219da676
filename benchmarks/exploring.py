"""Screening beside optbinning, and rule mining beside imodels' skope-rules.

Name `agreement`, `quality` or `speed` to run only that part.
"""

import sys
import time
import warnings

import numpy as np
import pandas as pd
import polars as pl
from imodels import SkopeRulesClassifier
from optbinning import BinningProcess
from optbinning.binning.binning_statistics import BinningTable

from benchmarks.default_tree import dataset
from benchmarks.harness import QUICK, report
from benchmarks.tables import table
from service.engine import mine_rules, screen

NAMES = ["german_credit", "credit_data", "lending_club", "hmeq"]
PEER_COLUMNS = 50  # optbinning bins each column alone, so its time is in proportion to their number.
PEER_ESTIMATORS = 1  # of skope-rules' 10, which take the same time each


def credit_set(name):
    """The table with a boolean `y` for the rarer class, and the keywords that explore it."""
    frame, options = dataset(name)
    labels = frame[options["target"]]
    frame = frame.with_columns(y=labels != labels.mode()[0]).drop(options["target"])
    return frame, {"target": "y", "positive_class": True, "columns": options["columns"]}


def agreement():
    """Give optbinning each bin's counts. It gives a bin with one outcome a WOE of 0, so those are skipped."""
    for name in NAMES:
        frame, options = credit_set(name)
        features, gaps = screen(frame, ignore=["fold"], validation="none", **options).features, []
        for feature in features:
            bad = np.array([round(own.rows * own.bad_rate) for own in feature.bins] + [0, 0])
            good = np.array([own.rows for own in feature.bins] + [0, 0]) - bad
            splits = np.arange(len(feature.bins) - 1.0)
            theirs = BinningTable(feature.name, "numerical", None, splits, good, bad)
            woe, is_mixed = theirs.build()["WoE"].to_numpy()[:-3], (good * bad > 0)[:-2]
            gaps += [*np.abs(woe - [own.woe for own in feature.bins])[is_mixed]]
            gaps += [abs(theirs.iv - feature.iv)] * bool(is_mixed.all())
        print(f"{name}: {len(gaps)} WOEs and IVs differ from optbinning's by at most {max(gaps):.1e}")


def our_curve(frame, options, fold):
    """The rows and the bad loans that the first rule, the first two and so on catch in a held-out fold."""
    seen, held = (
        part.drop("fold") for part in (frame.filter(pl.col("fold") != fold), frame.filter(fold=fold))
    )
    rules = mine_rules(seen, validation={"dataset": held}, **options).rules
    caught = [rule.validation.cumulative for rule in rules]
    return np.array([(0, 0), *((own.rows, own.rows * (own.bad_rate or 0)) for own in caught)])


def their_curve(frame, options, fold):
    """It reads no nulls or categories, so it gets medians, null flags and dummies. Its least lift is ours."""
    inputs, y, is_held = (
        frame.drop("y", "fold").to_pandas(),
        frame["y"].to_numpy(),
        frame["fold"].to_numpy() == fold,
    )
    inputs = pd.get_dummies(inputs, columns=list(options["columns"]), dummy_na=True).astype(float)
    flags = inputs.isna().loc[:, inputs.isna().any()]
    values = np.hstack([inputs.fillna(inputs[~is_held].median()), flags])
    model = SkopeRulesClassifier(precision_min=2 * y[~is_held].mean(), random_state=0)
    model.fit(values[~is_held], y[~is_held].astype(int))
    ranks = model._score_top_rules(values[is_held])
    hits = [ranks >= rank for rank in np.unique(ranks[ranks > 0])[::-1]]
    return np.array([(0, 0), *((own.sum(), y[is_held][own].sum()) for own in hits)], float)


def quality():
    """Each fold is read at shares of the most rows that both sets reach, between one rule and the next."""
    shares = np.array([0.25, 0.5, 0.75, 1])
    print(
        "| Bad loans caught, and skope-rules' | "
        + " | ".join(f"{share:.0%}" for share in shares)
        + " | Hit rate |"
    )
    print("|---" * (len(shares) + 2) + "|")
    for name in NAMES:
        frame, options = credit_set(name)
        caught, reached = np.zeros((2, len(shares))), 0
        for fold in frame["fold"].unique().sort():
            curves = [curve(frame, options, fold) for curve in (our_curve, their_curve)]
            rows = min(curve[-1, 0] for curve in curves)
            caught += [np.interp(shares * rows, *curve.T) for curve in curves]
            reached += rows
        cells = " | ".join(f"{ours:.0f}, {theirs:.0f}" for ours, theirs in caught.T)
        print(f"| {name} | {cells} | {reached / len(frame):.1%} |", flush=True)


def cpu_seconds(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def speed():
    """The seconds are those of the CPU, summed over threads. Each peer has one job, and runs once."""
    data = table(20_000 if QUICK else 200_000, 200, n_classes=10)
    values, y = np.asfortranarray(data.values), (data.y == 9).astype(int)
    frame, size = dict(zip(data.names, values.T, strict=True)) | {"y": y}, f"{len(y):,} x 200"

    def ours(function):
        return min(cpu_seconds(lambda: function(frame, target="y", positive_class=1)) for _ in range(3))

    process = BinningProcess(data.names[:PEER_COLUMNS], n_jobs=1)
    theirs = cpu_seconds(lambda: process.fit(values[:, :PEER_COLUMNS], y)) * 200 / PEER_COLUMNS
    report(f"Screen {size}", ours(screen), {f"optbinning, from {PEER_COLUMNS} columns": theirs})
    model = SkopeRulesClassifier(precision_min=0.2, n_estimators=PEER_ESTIMATORS, random_state=0)
    theirs = cpu_seconds(lambda: model.fit(values, y)) * 10 / PEER_ESTIMATORS
    report(f"Mine {size}", ours(mine_rules), {f"skope-rules, from {PEER_ESTIMATORS} estimator": theirs})


if __name__ == "__main__":
    warnings.showwarning = lambda *_: None  # The peers reset any filter, and warn of pandas often.
    for part in (agreement, quality, speed):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
