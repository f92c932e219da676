"""The default boosting and forest on the shared folds and hmeq, beside other programs' defaults."""

import time

import numpy as np
import polars as pl
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from sklearn.ensemble import RandomForestClassifier

from benchmarks.default_tree import TWO_CLASS, dataset, header, row, score
from service.engine import train


def whytree(algorithm):
    def prepare(frame, options):
        return frame, lambda inputs, y: train(inputs, algorithm=algorithm, validation="none", **options)

    return prepare


def catboost(frame, options):
    names = list(options["columns"])
    inputs = frame.drop(options["target"], "fold").with_columns(pl.col(names).fill_null("missing"))
    model = CatBoostClassifier(verbose=0, allow_writing_files=False, cat_features=names)
    return inputs.to_pandas().astype(dict.fromkeys(names, object)), model.fit


def lightgbm(frame, options):
    inputs = frame.drop(options["target"], "fold").to_pandas()
    return inputs.astype(dict.fromkeys(options["columns"], "category")), LGBMClassifier(verbose=-1).fit


def forest(frame, options):
    inputs = frame.drop(options["target"], "fold").to_dummies(list(options["columns"])).cast(pl.Float64)
    return inputs.to_numpy(), RandomForestClassifier(n_jobs=-1, random_state=0).fit


LEARNERS = {
    "`gbdt`": whytree("gbdt"),
    "CatBoost": catboost,
    "LightGBM": lightgbm,
    "`random_forest`": whytree("random_forest"),
    "scikit-learn's forest": forest,
}


def cross_validate(prepare, frame, options):
    """The mean AUC, and a training's median seconds. `prepare` gives the inputs, and what fits them."""
    (inputs, fit), y, scores, seconds = prepare(frame, options), frame[options["target"]], [], []
    rows = inputs.filter if isinstance(inputs, pl.DataFrame) else inputs.__getitem__
    for fold in frame["fold"].unique().sort():
        is_held = (frame["fold"] == fold).to_numpy()
        seen, start = rows(~is_held), time.perf_counter()
        model = fit(seen, (y == y.max()).to_numpy()[~is_held].astype(int))
        seconds.append(time.perf_counter() - start)
        scores.append(score(model.predict_proba(rows(is_held))[:, 1], y.filter(is_held)))
    return np.mean(scores), np.median(seconds)


def compare(learners):
    header("AUC")
    for label, prepare in learners.items():
        scores, seconds = zip(*(cross_validate(prepare, *dataset(name)) for name in TWO_CLASS), strict=True)
        row(label, scores)
        row("Seconds", seconds, ".3f")


if __name__ == "__main__":
    compare(LEARNERS)
