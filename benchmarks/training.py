"""Each way to make one tree: the prunings, the rules for missing values, and the self-tuned default."""

from functools import partial

from sklearn.model_selection import GridSearchCV
from sklearn.tree import DecisionTreeClassifier

from benchmarks.harness import QUICK, alone, compare, seconds
from benchmarks.tables import table
from service.engine import train
from tests import reference

ROWS = 10_000 if QUICK else 100_000
GRID = {"min_samples_leaf": [1, 5, 20, 50], "ccp_alpha": [0, 1e-4, 4e-4, 1e-3, 4e-3]}

# Each: whytree's options, and those of scikit-learn's tree if it has the method.
METHODS = {
    "unpruned": ({"params": {"pruning": "none"}}, {}),
    "ccp_alpha": ({"params": {"ccp_alpha": 1e-4}}, {"ccp_alpha": 1e-4}),
    "balanced classes": (
        {"params": {"pruning": "none", "class_weight": "balanced"}},
        {"class_weight": "balanced"},
    ),
    "error_based": ({"params": {"pruning": "error_based"}}, None),
    "pessimistic": ({"params": {"pruning": "pessimistic"}}, None),
    "reduced_error": ({"params": {"pruning": "reduced_error"}}, None),
    "mdl": ({"params": {"pruning": "mdl"}}, None),
    "surrogates": ({"params": {"pruning": "none", "missing": "surrogate"}}, None),
    "c4.5": ({"algorithm": "c4.5"}, None),
    "id3": ({"algorithm": "id3"}, None),
    "self-tuned": ({}, None),
}


def method(name, data, options, peer_params):
    def ours():
        train(data.frame(), validation="none", **data.options(), **options)

    work = f"A full tree, {ROWS:,} x 20 mixed, {name}"
    if peer_params is None:
        alone(work, seconds(ours))
    else:
        peer = DecisionTreeClassifier(**peer_params)
        compare(work, ours, {"scikit-learn": lambda: peer.fit(data.values, data.y)})


def grid_searches(inputs, y):
    """scikit-learn's, of 20 settings in 3 folds."""
    search = partial(GridSearchCV, DecisionTreeClassifier(), GRID, cv=3, scoring="roc_auc")
    peers = {"a grid search on one core": partial(search().fit, inputs, y)} if len(y) <= 1_000 else {}
    if not (QUICK and peers):  # Its processes take seconds to start.
        peers["a grid search on all cores"] = partial(search(n_jobs=-1).fit(inputs, y).fit, inputs, y)
    return peers


def self_tuned(name):
    frame, options = reference.dataset(name)
    inputs = frame.drop(options["target"], "fold").to_dummies(list(options["columns"])).to_numpy()
    y = frame[options["target"]].rank("dense").to_numpy()
    compare(f"The whole default, {name}", lambda: train(frame, **options), grid_searches(inputs, y))


def main():
    data = table(ROWS, 20, n_categorical=5, missing=0.03)
    for name, (options, peer_params) in METHODS.items():
        method(name, data, options, peer_params)
    for name in ("german_credit", "adult")[: 1 if QUICK else 2] if reference.IS_HERE else ():
        self_tuned(name)


if __name__ == "__main__":
    main()
