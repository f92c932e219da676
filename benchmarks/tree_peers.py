"""Each peer's single tree, from arrays, as a function to time; or None where it has no such tree.

LightGBM must be told a number of leaves, and gets that of whytree's tree.
"""

import lightgbm
import xgboost
import ydf
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from service.engine.jit import thread_count


def scikit_learn(data, depth, leaves, params):
    """It has no categorical splits, and takes the levels' numbers."""
    kind = DecisionTreeClassifier if data.n_classes else DecisionTreeRegressor
    tree = kind(max_depth=depth, monotonic_cst=data.signs, **params)
    return lambda: tree.fit(data.values, data.y, data.weight)


def lightgbm_binned(data, depth, leaves, params):
    if data.n_classes > 2:
        return None
    settings = {
        "objective": "binary" if data.n_classes else "l2",
        "max_depth": depth or -1,
        "num_leaves": leaves,
        "min_data_in_leaf": 1,
        "max_bin": data.bins,
        "monotone_constraints": data.signs,
        "num_threads": thread_count(),
        "verbose": -1,
    }
    rows = {"weight": data.weight, "categorical_feature": list(data.categorical)}
    return lambda: lightgbm.train(settings, lightgbm.Dataset(data.values, data.y, **rows), 1)


def xgboost_binned(data, depth, leaves, params):
    objective = {0: "reg:squarederror", 2: "binary:logistic"}.get(data.n_classes, "multi:softprob")
    settings = {"objective": objective, "max_depth": depth or 0, "min_child_weight": 0, "lambda": 0}
    if data.n_classes > 2:
        settings |= {"num_class": data.n_classes, "multi_strategy": "multi_output_tree"}
    if "max_leaf_nodes" in params:
        settings |= {"max_leaves": leaves, "grow_policy": "lossguide"}
    if data.signs:
        settings["monotone_constraints"] = tuple(data.signs)
    bins = {"max_bin": data.bins}
    rows = {"weight": data.weight, "feature_types": data.kinds, "enable_categorical": True} | bins
    return lambda: xgboost.train(settings | bins, xgboost.QuantileDMatrix(data.values, data.y, **rows), 1)


def ydf_cart(data, depth, leaves, params):
    if data.signs or params:
        return None
    learner = ydf.CartLearner(
        task=ydf.Task.CLASSIFICATION if data.n_classes else ydf.Task.REGRESSION,
        weights=None if data.weight is None else "w",
        max_depth=depth + 1 if depth else -1,  # It counts the root.
        min_examples=1,
        validation_ratio=0.0,
        **ydf_columns(data),
    )
    frame = ydf_frame(data)
    return lambda: learner.train(frame, verbose=0)


def ydf_columns(data):
    categories = [(data.names[index], ydf.Semantic.CATEGORICAL) for index in data.categorical]
    return {"label": "y", "features": categories, "include_all_columns": True}


def ydf_frame(data):
    return data.frame() | {data.names[index]: data.values[:, index].astype(int) for index in data.categorical}


PEERS = {
    "scikit-learn": scikit_learn,
    "LightGBM": lightgbm_binned,
    "XGBoost": xgboost_binned,
    "YDF": ydf_cart,
}
BINNING = ["LightGBM", "XGBoost"]
