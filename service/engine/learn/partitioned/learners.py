"""Fit a model to the rows that the workers have binned."""

from service.engine.data.partitions import Workers
from service.engine.learn.partitioned.binned import plan_binning, totals_of
from service.engine.learn.partitioned.boosting import fit_boosted
from service.engine.learn.partitioned.scorecard import fit_scorecard
from service.engine.learn.partitioned.single import fit_tree
from service.engine.learn.problem import Fit, Report, TrainingProblem

_LEARNERS = {"gbdt": fit_boosted, "scorecard": fit_scorecard, "cart": fit_tree}


def fit_on_workers(problem: TrainingProblem, algorithm: str, workers: Workers, report: Report) -> Fit:
    """Each partition's `state["binned"]` was filled by `plan_binning` of the same sample, and is used up."""
    totals = totals_of(workers)
    data = plan_binning(problem, algorithm).data._replace(bounds=totals.bounds)
    return _LEARNERS[algorithm](problem, data, totals, workers, report)
