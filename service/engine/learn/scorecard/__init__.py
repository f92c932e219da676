"""Learn a scorecard: a table of whole points for each input."""

import numpy as np

from service.engine.learn.problem import Fit, Report, TrainingProblem
from service.engine.tree.packed import scale_of
from service.engine.tree.refit import fit_points
from service.engine.tree.scorecard import PointsTable
from service.errors import Invalid

FINE_BINS = 64


def fit_scorecard(problem: TrainingProblem, report: Report) -> Fit:
    if problem.target.positive_index is None:
        detail = (
            f"A `scorecard` needs two classes, and `{problem.target.name}` has {problem.n_classes}. "
            "Use `cart` or `gbdt`, or leave classes out with `exclude_labels`."
        )
        raise Invalid("invalid_option", detail, field="algorithm")
    tables = []
    for feature, column in enumerate(problem.columns):
        if column.type == "categorical":
            tables.append(PointsTable.of_levels(feature, np.arange(min(len(column.levels), 10))))
        else:
            tables.append(PointsTable.of_ranges(feature, column.edges[1::2], column.special))
    scale = scale_of(problem.params, problem.target.positive_index)
    predictor = fit_points(tables, problem.subset(problem.rows), scale, problem.costs)
    report(1)
    return Fit(predictor, fitted=predictor.outputs(problem.sample.values))
