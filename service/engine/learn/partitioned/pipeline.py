"""From a large table's prepared sample to a finished model: bin all the rows, fit them, and assess it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from service.engine.data import large
from service.engine.data.partitioned.columns import read_training_rows
from service.engine.data.partitioned.passes import TRAINING, Passes
from service.engine.data.partitioned.rows import class_weights, count_roles
from service.engine.data.partitions import Partition, Workers
from service.engine.data.preparation import Prepared
from service.engine.data.sample import Sample
from service.engine.learn.diagnostics import in_sample
from service.engine.learn.draft import Draft
from service.engine.learn.partitioned.binned import Binned, Binning, plan_binning, totals_of
from service.engine.learn.partitioned.boosting import fit_boosted
from service.engine.learn.partitioned.scorecard import fit_scorecard
from service.engine.learn.partitioned.single import fit_tree
from service.engine.learn.problem import Fit, Report, TrainingProblem
from service.engine.model import Model
from service.engine.options import TrainOptions
from service.engine.params import resolve_params
from service.engine.report.partitioned import assess_all
from service.engine.tree.costs import cost_matrix

_LEARNERS = {"gbdt": fit_boosted, "scorecard": fit_scorecard, "cart": fit_tree}


def fit_all_rows(
    workers: Workers,
    prepared: Prepared,
    problem: TrainingProblem,
    options: TrainOptions,
    fit_sample: Callable[[TrainingProblem, Report], Fit],
    stage: Callable[[str, float, float], Report],
) -> Model:
    """`problem` is the sample's. It gets the parameters and costs that all the training rows call for."""
    target, n_rows = prepared.target, int(count_roles(workers, prepared.target)[TRAINING].sum())
    params = resolve_params(options, bool(target.classes), n_rows)
    costs = cost_matrix(params, target, np.arange(len(target.classes)), class_weights(workers, target))
    problem = replace(problem, params=params, costs=costs)
    workers.run(_start_binning, plan_binning(problem, options.algorithm))
    columns = read_training_rows(Passes(workers, stage("preparing", 0.1, 0.2)), prepared.columns, _bin_rows)
    prepared, problem = replace(prepared, columns=columns), replace(problem, columns=columns)
    report = stage("training", 0.2, 0.9)
    # Where few rows have a label, the sample has them all, and they deserve a small table's more careful fit.
    if len(prepared.train) == n_rows <= large.MOST_ROWS // 20:
        result = fit_sample(problem, report)
    else:
        result = fit_on_workers(problem, options.algorithm, workers, report)
    workers.run(_free_bins)
    passes = Passes(workers, stage("assessing", 0.9, 1))
    held_out = [(prepared.validation, result.predictor)] if prepared.validation else []
    model = assess_all(passes, Draft(prepared, problem, options, result, None, held_out).finished(), prepared)
    assert model.evaluation is not None
    warnings = model.training.warnings
    warnings = warnings + [notice for notice in in_sample(model.evaluation) if notice not in warnings]
    return replace(model, training=model.training.model_copy(update={"warnings": warnings}))


def fit_on_workers(problem: TrainingProblem, algorithm: str, workers: Workers, report: Report) -> Fit:
    """Each partition's `state["binned"]` was filled by `plan_binning` of the same sample, and is used up."""
    totals = totals_of(workers)
    data = plan_binning(problem, algorithm).data._replace(bounds=totals.bounds)
    return _LEARNERS[algorithm](problem, data, totals, workers, report)


def in_turns(report: Report) -> Report:
    """Report on passes whose number is not known, by giving each a fifth of what is left."""
    done = 0.0

    def report_pass(share: float) -> None:
        nonlocal done
        report(1 - 0.8 ** (done := max(done, int(done) + share)))

    return report_pass


def _start_binning(partition: Partition, binning: Binning) -> None:
    n_rows = int(np.count_nonzero(partition.state["rows"].role == TRAINING))
    partition.state["binned"] = Binned(binning, n_rows)


def _bin_rows(partition: Partition, sample: Sample) -> None:
    partition.state["binned"].append(sample)


def _free_bins(partition: Partition) -> None:
    partition.state = {"rows": partition.state["rows"]}
