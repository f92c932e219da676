"""The scorecard on the shared folds and hmeq, beside optbinning and an EBM without interactions."""

from interpret.glassbox import ExplainableBoostingClassifier
from optbinning import BinningProcess, Scorecard
from sklearn.linear_model import LogisticRegression

from benchmarks.default_ensembles import compare, whytree


def inputs_of(frame, options):
    return frame.drop(options["target"], "fold").to_pandas().astype(dict.fromkeys(options["columns"], object))


def optbinning(frame, options):
    inputs = inputs_of(frame, options)
    binning = BinningProcess(list(inputs), categorical_variables=list(options["columns"]))
    return inputs, Scorecard(binning, LogisticRegression()).fit


def ebm(frame, options):
    """Four bags, in place of 14, make it 3.5 times as fast."""
    inputs = inputs_of(frame, options)
    kinds = ["nominal" if name in options["columns"] else "continuous" for name in inputs]
    return inputs, ExplainableBoostingClassifier(
        feature_types=kinds, interactions=0, outer_bags=4, n_jobs=1
    ).fit


if __name__ == "__main__":
    compare({"`scorecard`": whytree("scorecard"), "optbinning": optbinning, "EBM": ebm})
