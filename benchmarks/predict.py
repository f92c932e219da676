"""Predicting tables and single rows. Each side predicts with a model that it trained."""

from functools import partial

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import xgboost
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from benchmarks.harness import BUDGET, QUICK, compare, report, seconds
from benchmarks.tables import staircase, table
from service.engine import train

N_TRAINING, N_ROWS = (5_000, 200_000) if QUICK else (50_000, 1_000_000)
BOOSTING = {"n_estimators": 100, "max_depth": 6, "learning_rate": 0.1}
DEPTH_8, FULL = {"max_depth": 8, "pruning": "none"}, {"pruning": "none"}
MIXED = partial(table, n_columns=20, n_categorical=10, missing=0.05)


# One tree each: its table, how many times fewer rows that has, its algorithm, and the parameters.
TREES = {
    "depth 8": (partial(table, n_columns=20), 1, "cart", DEPTH_8),
    "regression": (partial(table, n_columns=20, n_classes=0), 2, "cart", DEPTH_8),
    "categories and nulls": (MIXED, 2, "cart", DEPTH_8),
    "c4.5, nulls spread": (MIXED, 2, "c4.5", {"max_depth": 8}),
    "id3": (partial(table, n_columns=20, n_categorical=20, levels=4), 2, "id3", {"max_depth": 5}),
    "100 classes": (partial(table, n_columns=20, n_classes=100), 2, "cart", DEPTH_8),
    "2,000 columns": (partial(table, n_columns=2000), 50, "cart", DEPTH_8),
    "10,000 levels": (partial(table, n_columns=5, n_categorical=1, levels=10_000), 1, "cart", DEPTH_8),
    "95% missing": (partial(table, n_columns=20, missing=0.95), 2, "cart", DEPTH_8),
    "grown to purity": (partial(table, n_columns=20), 2, "cart", FULL),
    "1,500 levels deep": (partial(staircase, n_steps=1500, n_columns=1), 20, "cart", FULL),
}


def trained(data, algorithm, **params):
    return train(data.frame(), **data.options(), algorithm=algorithm, params=params, validation="none")


def trees(name, n_rows):
    """whytree's, scikit-learn's of the same depth, and new rows. To scikit-learn a category is a number."""
    make, fewer, algorithm, params = TREES[name]
    n_training = max(N_TRAINING // fewer, 1501)
    data, new = make(n_training + n_rows).split(n_training)
    kind = DecisionTreeClassifier if data.n_classes else DecisionTreeRegressor
    peer = kind(max_depth=params.get("max_depth")).fit(data.values, data.y)
    return trained(data, algorithm, **params), peer, new


def boosted(data):
    """whytree's and XGBoost's 100 trees of depth 6."""
    peer = xgboost.XGBClassifier(**BOOSTING, feature_types=data.kinds, enable_categorical=True)
    return trained(data, "gbdt", **BOOSTING, early_stopping=False), peer.fit(data.values, data.y)


def each(work, items):
    """Seconds for one item."""
    return seconds(lambda: all(work(item) is not None for item in items), BUDGET / 2) / len(items)


def one_tree(name):
    model, peer, new = trees(name, N_ROWS // TREES[name][1])
    arrays, work = new.frame(), f"Predict {len(new.y):,} x {len(new.names):,}, one tree, {name}"
    compare(work, lambda: model.predict(arrays), {"scikit-learn": lambda: peer.predict(new.values)})


def kinds_of_table():
    data, new = table(N_TRAINING + N_ROWS, 20).split(N_TRAINING)
    model, arrays = trained(data, "cart", **DEPTH_8), dict(zip(new.names, new.values.T, strict=True))
    plain = DecisionTreeClassifier(max_depth=8).fit(data.values, data.y)
    named = DecisionTreeClassifier(max_depth=8).fit(pd.DataFrame(data.values, columns=data.names), data.y)
    rows = new.values[:300, None]
    ours = each(model.predict, [dict(zip(new.names, row.T, strict=True)) for row in rows])
    report("Predict one row, arrays", ours, {"scikit-learn": each(plain.predict, rows)})
    for kind, frame in {"pandas": pd.DataFrame(arrays), "polars": pl.DataFrame(arrays)}.items():
        work, rows = f"Predict {N_ROWS:,} x 20, one tree, {kind}", [frame[i : i + 1] for i in range(50)]
        compare(work, partial(model.predict, frame), {"scikit-learn": partial(named.predict, frame)})
        report(
            f"Predict one row, {kind}", each(model.predict, rows), {"scikit-learn": each(named.predict, rows)}
        )


def text_categories():
    """Half of the columns are text with nulls. Each peer takes the same frame, and encodes it as it must."""
    data = MIXED(N_TRAINING + N_ROWS // 5)
    frame, texts = pd.DataFrame(data.values, columns=data.names), [data.names[at] for at in data.categorical]
    words = np.array([f"{'long ' * (level // 8)}level {level}" for level in range(30)] + [None])
    frame = frame.assign(**{name: words[frame[name].fillna(-1).astype(int)] for name in texts})
    old, new, y = frame[:N_TRAINING], frame[N_TRAINING:], data.y[:N_TRAINING]
    model = train(old.assign(y=y), target="y", params=DEPTH_8, validation="none")
    encoder = make_column_transformer((OrdinalEncoder(), texts), remainder="passthrough")
    pipeline = make_pipeline(encoder, DecisionTreeClassifier(max_depth=8)).fit(old, y)
    categories = dict.fromkeys(texts, "category")
    tree = lightgbm.LGBMClassifier(n_estimators=1, max_depth=8, num_leaves=256, verbose=-1)
    tree.fit(old.astype(categories), y)

    def peers(own):
        return {
            "scikit-learn": lambda: pipeline.predict(own),
            "LightGBM": lambda: tree.predict(own.astype(categories)),
        }

    work = f"Predict {len(new):,} x 20, one tree, text and nulls"
    for dtype in ("str", "object", "category"):
        own = new.astype(dict.fromkeys(texts, dtype))
        compare(f"{work}, pandas `{dtype}`", partial(model.predict, own), peers(own))
    compare(f"{work}, polars, against pandas", partial(model.predict, pl.from_pandas(new)), peers(new))


def boosting(name, **shape):
    data, new = table(N_TRAINING + N_ROWS // 5, **shape).split(N_TRAINING)
    (model, peer), arrays = boosted(data), new.frame()
    other = HistGradientBoostingClassifier(max_depth=6, max_leaf_nodes=None, early_stopping=False)
    other.set_params(categorical_features=list(data.categorical) or None).fit(data.values, data.y)
    narrow = new.values.astype("f4")  # XGBoost is at its fastest in place, on its own type of number.
    compare(
        f"Predict {len(new.y):,} x {len(new.names)}, 100 boosted trees, {name}",
        lambda: model.predict_proba(arrays),
        {
            "XGBoost": lambda: peer.get_booster().inplace_predict(narrow),
            "scikit-learn": lambda: other.predict_proba(new.values),
        },
    )


def forest():
    data, new = table(N_TRAINING // 5 + N_ROWS // 20, 20).split(N_TRAINING // 5)
    model, arrays = trained(data, "random_forest", n_estimators=100, min_samples_leaf=1), new.frame()
    peer = RandomForestClassifier(100, n_jobs=-1).fit(data.values, data.y)
    compare(
        f"Predict {len(new.y):,} x 20, a forest of 100 full trees",
        lambda: model.predict_proba(arrays),
        {"scikit-learn": lambda: peer.predict_proba(new.values)},
    )


def main():
    kinds_of_table()
    text_categories()
    for name in TREES:
        one_tree(name)
    boosting("numbers", n_columns=20)
    boosting("mostly categories, with nulls", n_columns=20, n_categorical=15, missing=0.05)
    if not QUICK:
        boosting("wide", n_columns=200)
    forest()


if __name__ == "__main__":
    main()
