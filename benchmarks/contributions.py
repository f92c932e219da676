"""Exact Shapley contributions, for tables and for one record with its reasons."""

import lightgbm
import shap
import xgboost
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier

from benchmarks.explaining import records
from benchmarks.harness import QUICK, compare, report
from benchmarks.predict import BOOSTING, N_TRAINING, boosted, each, trained
from benchmarks.tables import table
from service.engine.data.encoding import encode_table

N_ROWS = 1_000 if QUICK else 10_000


def contributions(model, data):
    return lambda: model.explainer.examine(encode_table(model.columns, data.frame()), contributions=True)


def one_tree(depth):
    data, new = table(N_TRAINING + N_ROWS, 20).split(N_TRAINING)
    model = trained(data, "cart", max_depth=depth, pruning="none")
    peer = shap.TreeExplainer(DecisionTreeClassifier(max_depth=depth).fit(data.values, data.y))
    compare(
        f"Contributions, {N_ROWS:,} rows, one tree of depth {depth}",
        contributions(model, new),
        {"shap": lambda: peer.shap_values(new.values, check_additivity=False)},
    )


def boosting(name, **shape):
    data, new = table(N_TRAINING + N_ROWS // 5, **shape).split(N_TRAINING)
    model, peer = boosted(data)
    matrix = xgboost.DMatrix(new.values, feature_types=peer.feature_types, enable_categorical=True)
    other = lightgbm.LGBMClassifier(**BOOSTING, num_leaves=64, verbose=-1)
    other = other.fit(data.values, data.y, categorical_feature=list(data.categorical)).booster_
    compare(
        f"Contributions, {len(new.y):,} x {len(new.names)}, {name}, 100 boosted trees of depth 6",
        contributions(model, new),
        {
            "XGBoost": lambda: peer.get_booster().predict(matrix, pred_contribs=True),
            "LightGBM": lambda: other.predict(new.values, pred_contrib=True),
        },
    )
    few, _ = new.split(100)
    theirs = each(lambda row: other.predict(row, pred_contrib=True, num_threads=1), few.values[:, None])
    ours = each(model.explain, records(few))
    report(f"One record with reasons, {name}, 100 boosted trees", ours, {"LightGBM": theirs})


def forest():
    data, new = table(N_TRAINING // 5 + 2, 20).split(N_TRAINING // 5)
    model = trained(data, "random_forest", n_estimators=100, min_samples_leaf=1)
    peer = shap.TreeExplainer(RandomForestClassifier(100, n_jobs=-1).fit(data.values, data.y))
    theirs = each(lambda row: peer.shap_values(row, check_additivity=False), new.values[:, None])
    work = f"One record with reasons, a forest of 100 full trees and {model.n_nodes:,} nodes"
    report(work, each(model.explain, records(new)), {"shap": theirs})


def main():
    one_tree(8)
    boosting("numbers", n_columns=20)
    boosting("mostly categories, with nulls", n_columns=20, n_categorical=15, missing=0.05)
    forest()
    if not QUICK:
        one_tree(4)
        boosting("wide", n_columns=200)


if __name__ == "__main__":
    main()
