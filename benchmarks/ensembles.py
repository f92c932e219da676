"""Forests and boosting beside LightGBM, XGBoost, YDF and scikit-learn: seconds to train, and held-out AUC."""

import subprocess
import sys

import lightgbm
import xgboost
import ydf
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score

from benchmarks.harness import QUICK, report, seconds
from benchmarks.tables import table
from benchmarks.tree_peers import ydf_columns, ydf_frame
from service.engine import train
from service.engine.jit import thread_count

TREES = 10 if QUICK else 100
SHAPES = {
    "100,000 x 20": (100_000, {"n_columns": 20}),
    "10,000 x 500": (10_000, {"n_columns": 500}),
    "100,000 x 30, 24 categorical": (100_000, {"n_columns": 30, "n_categorical": 24}),
}
BOOSTED_SHAPES = {
    "100,000 x 20, 10% missing": (100_000, {"n_columns": 20, "missing": 0.1}),
    "250,000 x 47, 35 categorical, 5% missing": (
        250_000,
        {"n_columns": 47, "n_categorical": 35, "missing": 0.05},
    ),
    "1,000,000 x 20": (1_000_000, {"n_columns": 20}),
    "3,000,000 x 13": (3_000_000, {"n_columns": 13}),
    "2,000 x 20": (2_000, {"n_columns": 20}),
}
FOREST_DEPTH, BOOSTED_DEPTH = 12, 6


def ours(seen, algorithm, **params):
    params |= {"n_estimators": TREES}
    model = train(seen.frame(), algorithm=algorithm, params=params, validation="none", **seen.options())
    return lambda held: model.predict_proba(held.frame())[:, 1]


def our_forest(seen):
    return ours(seen, "random_forest", max_depth=FOREST_DEPTH, min_samples_leaf=1)


def sklearn_forest(seen):
    """It has no categorical splits, and takes the levels' numbers."""
    model = RandomForestClassifier(TREES, max_depth=FOREST_DEPTH, n_jobs=-1, random_state=0)
    model.fit(seen.values, seen.y)
    return lambda held: model.predict_proba(held.values)[:, 1]


def ydf_forest(seen):
    learner = ydf.RandomForestLearner(
        num_trees=TREES,
        max_depth=FOREST_DEPTH + 1,  # It counts the root.
        min_examples=1,
        num_candidate_attributes=int(seen.values.shape[1] ** 0.5),
        winner_take_all=False,
        **ydf_columns(seen),
    )
    model = learner.train(ydf_frame(seen), verbose=0)
    return lambda held: model.predict(ydf_frame(held))


def our_boosting(seen):
    params = {"learning_rate": 0.1, "subsample": 1.0, "max_features": None, "min_samples_leaf": 20}
    return ours(seen, "gbdt", max_depth=BOOSTED_DEPTH, early_stopping=False, **params)


def lightgbm_boosting(seen):
    params = {
        "objective": "binary",
        "max_depth": BOOSTED_DEPTH,
        "num_leaves": 2**BOOSTED_DEPTH,
        "verbose": -1,
    }
    data = lightgbm.Dataset(seen.values, seen.y, categorical_feature=list(seen.categorical))
    model = lightgbm.train(params | {"num_threads": thread_count()}, data, TREES)
    return lambda held: model.predict(held.values)


def xgboost_boosting(seen):
    model = xgboost.XGBClassifier(
        n_estimators=TREES,
        max_depth=BOOSTED_DEPTH,
        learning_rate=0.1,
        feature_types=seen.kinds,
        enable_categorical=True,
    )
    model.fit(seen.values, seen.y)
    return lambda held: model.predict_proba(held.values)[:, 1]


CONTESTS = {
    "gbdt": (our_boosting, {"LightGBM": lightgbm_boosting, "XGBoost": xgboost_boosting}),
    "forest": (our_forest, {"YDF": ydf_forest, "scikit-learn": sklearn_forest}),
}


def timed(learn, seen, held):
    made = []
    return seconds(lambda: made.append(learn(seen))), roc_auc_score(held.y, made[-1](held))


def beside_a_busy_process():
    """A trainer shares its cores with the API, and threads that spin while they wait would collapse there."""
    seen = table(100_000, 20)
    idle = seconds(lambda: our_boosting(seen))
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            taken = seconds(lambda: our_boosting(seen), budget=4)
        finally:
            busy.kill()
    report("gbdt, 100,000 x 20, with one core taken", taken, {"whytree when idle": idle})


def main(names):
    for name in names:
        learn, peers = CONTESTS[name]
        for shape, (n_rows, settings) in (SHAPES | BOOSTED_SHAPES if name == "gbdt" else SHAPES).items():
            seen, held = table(n_rows + 50_000, **settings).split(n_rows)
            time, auc = timed(learn, seen, held)
            theirs = {peer: timed(other, seen, held) for peer, other in peers.items()}
            report(
                f"{name}, {shape} (AUC {auc:.4f})",
                time,
                {f"{peer} (AUC {own:.4f})": time for peer, (time, own) in theirs.items()},
            )
    if "gbdt" in names:
        beside_a_busy_process()


if __name__ == "__main__":
    main(sys.argv[1:] or CONTESTS)
