"""`update` on streams of twelve periods, each of which is scored before it is learned.

Where things change, its peer is river's adaptive Hoeffding tree. Where nothing does, it is training again on
all the rows so far. `python -m benchmarks.updating gbdt` updates another algorithm, and
`python -m benchmarks.updating declined` updates from tables that lack the declined.
"""

import sys
import time
from itertools import accumulate, pairwise

import numpy as np
import polars as pl
from river.tree import HoeffdingAdaptiveTreeClassifier
from sklearn.metrics import roc_auc_score

from benchmarks.harness import QUICK
from benchmarks.streams import GENERATORS, TABLES, Stream
from service.engine import train, update
from tests import reference

SIZES = (2_000,) if QUICK else (10_000, 2_000)
DECLINED = 0.2  # of the first period's rows, which fixes the cut-off


def streams(*changes):
    made = [(source, rows) for rows in SIZES for source in GENERATORS]
    sources = made + [(name, 0) for name in TABLES if reference.IS_HERE]
    return [Stream(source, change, rows) for source, rows in sources for change in changes]


def trained(frame, algorithm, **options):
    return train(frame, target="y", positive_class=1, algorithm=algorithm, **options)


def risk(model, frame):
    return model.predict_proba(frame)[:, 1]


def mean_auc(risks, periods):
    return np.mean([roc_auc_score(period["y"], own) for own, period in zip(risks, periods[1:], strict=True)])


def judged(models, periods):
    """The mean AUC on the next period, and the mean share of its decisions that the last step flipped."""
    cutoff = np.quantile(risk(models[0], periods[0]), 1 - DECLINED)
    steps = zip(pairwise(models), periods[2:], strict=True)
    flips = [
        np.mean((risk(old, period) > cutoff) != (risk(new, period) > cutoff)) for (old, new), period in steps
    ]
    return mean_auc(map(risk, models, periods[1:]), periods), np.mean(flips)


def updated(stream, algorithm):
    """The mean AUC, the flips, and the seconds spent on all the updates."""
    periods = stream.periods()
    first = trained(periods[0], algorithm)
    update(first, periods[1])
    start = time.perf_counter()
    models = list(accumulate(periods[1:-1], update, initial=first))
    seconds = time.perf_counter() - start
    return *judged(models, periods), seconds


def retrained(stream, algorithm):
    periods = stream.periods()
    return judged([trained(pl.concat(periods[:end]), algorithm) for end in range(1, len(periods))], periods)


def by_river(stream):
    """The mean AUC, and the seconds spent learning the same periods. Making its records is not timed."""
    periods = stream.periods()
    nominal = [name for name, kind in periods[0].schema.items() if kind == pl.String]
    tree, risks, seconds = HoeffdingAdaptiveTreeClassifier(nominal_attributes=nominal, seed=0), [], []
    for at, period in enumerate(periods):
        records = [
            {name: cell for name, cell in row.items() if cell is not None}
            for row in period.drop("y").to_dicts()
        ]
        if at:
            risks.append([tree.predict_proba_one(record).get(1, 0) for record in records])
        if at < len(periods) - 1:
            labels, start = period["y"].to_list(), time.perf_counter()
            for record, label in zip(records, labels, strict=True):
                tree.learn_one(record, label)
            seconds.append(time.perf_counter() - start)
    return mean_auc(risks, periods), sum(seconds[1:])


def without_the_declined(stream, algorithm):
    """Update from only the loans made, after half of the bad ones turned good. Compare later applicants."""
    old, new, later = (pl.concat(stream.periods()[start : start + 3]) for start in (0, 3, 6))
    cutoff = float(np.quantile(risk(trained(old, algorithm), old), 1 - DECLINED))
    model = trained(old, algorithm, policy={"decline": cutoff})
    made = new.filter(risk(model, new) < cutoff).with_columns(pl.col("y") * (pl.int_range(pl.len()) % 2))
    was, now = risk(model, later), risk(update(model, made), later)
    declined = was >= cutoff
    return (
        f"{(now[declined] < cutoff).sum()} of {declined.sum():,} | {(now - was)[declined].mean():+.1%} | "
        f"{now[~declined].mean() / was[~declined].mean() - 1:+.0%} | {np.mean(now[~declined] >= cutoff):.1%}"
    )


def print_declined():
    print("| Stream | Algorithm | Declines approved | Their risk | The others' risk | Newly declined |")
    print("|---|---|---|---|---|---|")
    for stream in streams("none"):
        for algorithm in ("cart", "gbdt", "scorecard") if stream.rows < 10_000 else ():
            print(f"| {stream} | {algorithm} | {without_the_declined(stream, algorithm)} |", flush=True)


def main(algorithm="cart"):
    print("| Stream | Change | AUC of `update` | river | Lead | Speed |\n|---|---|---|---|---|---|")
    for stream in streams("sudden", "gradual"):
        (auc, _, seconds), (theirs, slower) = updated(stream, algorithm), by_river(stream)
        figures = f"{auc:.3f} | {theirs:.3f} | {auc - theirs:+.3f} | {slower / seconds:.0f}x"
        print(f"| {stream} | {stream.change} | {figures} |", flush=True)
    print(
        "\n| Stream | AUC of `update` | Retraining | Lead | Flips | Retraining's |\n|---|---|---|---|---|---|"
    )
    for stream in streams("none"):
        (auc, flips, _), (theirs, their_flips) = updated(stream, algorithm), retrained(stream, algorithm)
        figures = f"{auc:.3f} | {theirs:.3f} | {auc - theirs:+.3f} | {flips:.1%} | {their_flips:.1%}"
        print(f"| {stream} | {figures} |", flush=True)


if __name__ == "__main__":
    print_declined() if sys.argv[1:] == ["declined"] else main(*sys.argv[1:])
