"""Score a table to a file, with decisions, rules and reasons, beside pandas, scikit-learn and shap."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import shap
from sklearn.tree import DecisionTreeClassifier

from benchmarks.harness import QUICK, compare
from service.engine import train
from service.engine.report.score import ScoreOptions, score, write_scores

REVIEW, DECLINE, REASONS = 0.3, 0.6, 4
SHAPES = [(2_000, 20, 8)] if QUICK else [(200_000, 20, 8), (1_000, 20, 8), (50_000, 100, 5)]


def table(rows, columns, seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(rows, columns))
    odds = values[:, :8] @ np.linspace(1, 0.2, 8) + values[:, 0] * values[:, 1] - 1
    values[rng.random(values.shape) < 0.02] = np.nan
    frame = pl.DataFrame(values.round(3), [f"x{at}" for at in range(columns)])
    return frame.with_columns(id=np.arange(rows)), rng.logistic(size=rows) < odds


def ours(model, frame, path, format):
    with path.open("wb") as file:
        write_scores(score(model, frame, ScoreOptions(keep=["id"], max_reasons=REASONS)), file, format)


def theirs(tree, frame, path, format):
    """Vectorised throughout, with each leaf's rule written once."""
    inputs, names = frame[tree.feature_names_in_], np.append(tree.feature_names_in_, None)
    risk = tree.predict_proba(inputs)[:, 1]
    contributions = shap.TreeExplainer(tree).shap_values(inputs, check_additivity=False)[:, :, 1]
    top = np.argsort(-contributions, axis=1)[:, :REASONS]
    top[np.take_along_axis(contributions, top, axis=1) <= 0] = -1
    columns = {
        "id": frame["id"],
        "prediction": risk > 0.5,
        "risk": risk,
        "decision": np.array(["approve", "review", "decline"], object)[np.digitize(risk, [REVIEW, DECLINE])],
        "rule": rules_of(tree.tree_, names)[tree.apply(inputs)],
    }
    scored = pd.DataFrame(columns | {f"reason_{at + 1}": names[top[:, at]] for at in range(REASONS)})
    (scored.to_csv if format == "csv" else scored.to_parquet)(path, index=False)


def rules_of(nodes, names):
    steps = [[] for _ in range(nodes.node_count)]
    for node in np.flatnonzero(nodes.children_left >= 0):
        for child, operator in ((nodes.children_left[node], "<="), (nodes.children_right[node], ">")):
            steps[child] = [
                *steps[node],
                f"{names[nodes.feature[node]]} {operator} {nodes.threshold[node]:g}",
            ]
    return np.array([" and ".join(path) for path in steps], object)


def main():
    for rows, columns, depth in SHAPES:
        (known, bad), (frame, _) = table(5_000 if QUICK else 50_000, columns, 0), table(rows, columns, 1)
        model = train(
            known.drop("id").with_columns(bad=bad),
            target="bad",
            positive_class=True,
            params={"max_depth": depth, "pruning": "none"},
            validation="none",
            policy={"review": REVIEW, "decline": DECLINE},
        )
        tree = DecisionTreeClassifier(max_depth=depth, random_state=0).fit(known.drop("id").to_pandas(), bad)
        with tempfile.TemporaryDirectory() as folder:
            for format in ("csv", "parquet"):
                path = Path(folder) / f"scores.{format}"
                compare(
                    f"score {rows:,} x {columns}, depth {depth}, to {format}",
                    partial(ours, model, frame, path, format),
                    {"pandas + scikit-learn + shap": partial(theirs, tree, frame.to_pandas(), path, format)},
                )


if __name__ == "__main__":
    main()
