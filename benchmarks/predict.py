"""Predicting tables and single records. Each side predicts with a model that it trained."""

import pandas as pd
import xgboost
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier

from benchmarks.harness import QUICK, compare, report, seconds
from benchmarks.tables import table
from service.engine import train

N_TRAINING, N_ROWS = (10_000, 200_000) if QUICK else (50_000, 1_000_000)
BOOSTING = {"n_estimators": 100, "max_depth": 6, "learning_rate": 0.1}


def trained(data, algorithm, **params):
    return train(data.frame(), **data.options(), algorithm=algorithm, params=params, validation="none")


def boosted(data):
    """whytree's and XGBoost's 100 trees of depth 6."""
    kinds = ["c" if index in data.categorical else "q" for index in range(len(data.names))]
    peer = xgboost.XGBClassifier(**BOOSTING, feature_types=kinds, enable_categorical=True)
    return trained(data, "gbdt", **BOOSTING, early_stopping=False), peer.fit(data.values, data.y)


def each(work, items):
    """Seconds for one item."""
    return seconds(lambda: all(work(item) is not None for item in items), budget=1) / len(items)


def one_tree():
    data, new = table(N_TRAINING + N_ROWS, 20).split(N_TRAINING)
    model = trained(data, "cart", max_depth=8, pruning="none")
    peer = DecisionTreeClassifier(max_depth=8).fit(data.values, data.y)
    named = DecisionTreeClassifier(max_depth=8).fit(pd.DataFrame(data.values, columns=data.names), data.y)
    arrays, frame = new.frame(), pd.DataFrame(new.values, columns=new.names)
    work = f"Predict {N_ROWS:,} x 20, one tree of depth 8"
    compare(
        f"{work}, arrays", lambda: model.predict(arrays), {"scikit-learn": lambda: peer.predict(new.values)}
    )
    compare(f"{work}, pandas", lambda: model.predict(frame), {"scikit-learn": lambda: named.predict(frame)})

    rows = new.values[:500, None]
    records = [dict(zip(new.names, row[0].tolist(), strict=True)) for row in rows]
    frames = [frame[index : index + 1] for index in range(100)]
    tables = [dict(zip(new.names, row.T, strict=True)) for row in rows]
    for kind, ours, theirs in [
        ("Predict one row, arrays", each(model.predict, tables), each(peer.predict, rows)),
        ("Predict one row, pandas", each(model.predict, frames), each(named.predict, frames)),
        ("Explain one record", each(model.explain, records), each(peer.decision_path, rows)),
    ]:
        report(kind, ours * 1e6, {"scikit-learn": theirs * 1e6}, "µs")


def boosting(name, **shape):
    data, new = table(N_TRAINING + N_ROWS // 5, **shape).split(N_TRAINING)
    (model, peer), arrays = boosted(data), new.frame()
    compare(
        f"Predict {len(new.y):,} x {len(new.names)}, {name}, 100 boosted trees of depth 6",
        lambda: model.predict_proba(arrays),
        {"XGBoost": lambda: peer.predict_proba(new.values)},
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


if __name__ == "__main__":
    one_tree()
    boosting("numbers", n_columns=20)
    boosting("mostly categories, with nulls", n_columns=20, n_categorical=15, missing=0.05)
    boosting("wide", n_columns=200)
    forest()
