"""The estimators beside scikit-learn's, mostly on small tables, which a search fits again and again."""

import warnings

import pandas as pd
from sklearn.datasets import make_classification, make_regression
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from benchmarks.harness import QUICK, report, seconds
from whytree import ModelWarning, TreeClassifier, TreeRegressor

TABLES = 10  # One table may happen to suit either side.


def compare(work, ours, theirs, tables):
    """Each of `ours` and `theirs` takes a table, and returns the call to time."""
    sides = [[side(*table) for table in tables] for side in (ours, theirs)]
    own, peer = (seconds(lambda calls=calls: [call() for call in calls], most=15) for calls in sides)
    report(work, own / len(tables), {"scikit-learn": peer / len(tables)})


def fitting(kind, **params):
    return lambda X, y: lambda: kind(**params).fit(X, y)


def predicting(kind, **params):
    def call(X, y):
        tree = kind(**params).fit(X[:10_000], y[:10_000])
        return lambda: tree.predict(X)

    return call


def main():
    warnings.simplefilter("ignore", ModelWarning)
    classes = [make_classification(200, 20, random_state=seed) for seed in range(TABLES)]
    numbers = [make_regression(200, 20, noise=10, random_state=seed) for seed in range(TABLES)]
    frames = [(pd.DataFrame(X).add_prefix("input_"), y) for X, y in classes]
    X, y = make_classification(20_000 if QUICK else 200_000, 20, random_state=0)
    for verb, work in (("fit", fitting), ("predict", predicting)):
        trees = work(TreeClassifier, pruning="none"), work(DecisionTreeClassifier)
        compare(f"`TreeClassifier.{verb}`, unpruned, 200 x 20", *trees, classes)
        compare(f"`TreeClassifier.{verb}`, unpruned, 200 x 20 in pandas", *trees, frames)
        regressors = work(TreeRegressor, pruning="none"), work(DecisionTreeRegressor)
        compare(f"`TreeRegressor.{verb}`, unpruned, 200 x 20", *regressors, numbers)
    for dtype in ("float64", "float32"):
        compare(f"`TreeClassifier.predict`, {len(X):,} x 20 in {dtype}", *trees, [(X.astype(dtype), y)])


if __name__ == "__main__":
    main()
