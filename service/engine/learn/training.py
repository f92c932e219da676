"""Train a model: prepare the table, fit the algorithm, and assess the result."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from service.engine.data import large
from service.engine.data.frames import Table
from service.engine.data.partitioned.passes import Passes
from service.engine.data.partitioned.preparation import prepare_sample
from service.engine.data.partitions import LocalWorkers, SlicedFrame, Workers
from service.engine.data.preparation import Prepared, prepare
from service.engine.data.sample import Sample, as_doubles, weights_of
from service.engine.data.sparse import SparseRows
from service.engine.explain.rulebook import Rulebook
from service.engine.files.cells import columns_of
from service.engine.learn.boosting import fit_boosted
from service.engine.learn.draft import Draft
from service.engine.learn.forest import fit_forest
from service.engine.learn.grower.dataset import build_dataset
from service.engine.learn.grower.grower import BINARY, C45, ID3, SURROGATES, Splitter
from service.engine.learn.items import check_can_learn, fit_with_items, ordinary_values
from service.engine.learn.partitioned.pipeline import fit_all_rows, in_turns
from service.engine.learn.problem import Fit, Report, TrainingProblem, map_with_progress
from service.engine.learn.scorecard import FINE_BINS, fit_scorecard
from service.engine.learn.single import fit_tree
from service.engine.model import Model
from service.engine.model.revision import resolve
from service.engine.options import Inherited, TrainOptions
from service.engine.params import check_params, resolve_params
from service.engine.report.assess import OutOfFold
from service.engine.tree.costs import cost_matrix
from service.engine.tree.estimates import directions
from service.engine.tree.predictor import Predictor
from service.errors import Invalid

Progress: TypeAlias = Callable[[float, str], None]


class Algorithm(NamedTuple):
    splitter: Splitter
    fit: Callable[[TrainingProblem, Report], Fit]


# Each algorithm's parameters are in `engine/params.py`.
ALGORITHMS = {
    "cart": Algorithm(BINARY, fit_tree),
    "c4.5": Algorithm(C45, fit_tree),
    "id3": Algorithm(ID3, fit_tree),
    "random_forest": Algorithm(BINARY, fit_forest),
    "gbdt": Algorithm(BINARY, fit_boosted),
    "scorecard": Algorithm(BINARY, fit_scorecard),
}


def train(
    frame: Any, *, based_on: Model | None = None, progress: Progress | None = None, **options: Any
) -> Model:
    """The keywords are those of `POST /train`, but `based_on` is a model and `validation.dataset` a table."""
    parsed, validation_frame, inherited = resolve_keywords(options, based_on)
    return fit(frame, parsed, validation_frame, progress, inherited)


def without_table(options: Mapping[str, Any]) -> tuple[Mapping[str, Any], Any]:
    """Take the table that Python's `validation.dataset` holds out of the options."""
    validation = options.get("validation")
    if not isinstance(validation, dict) or isinstance(validation.get("dataset"), str | None):
        return options, None
    return {**options, "validation": validation | {"dataset": "frame"}}, validation["dataset"]


def resolve_keywords(
    options: Mapping[str, Any], based_on: Model | None
) -> tuple[TrainOptions, Any, Inherited]:
    """Return the options, any table to validate on, and what is inherited."""
    options, validation_frame = without_table(options)
    parsed, inherited = resolve(options, based_on)
    if based_on and "validation" not in options and parsed.holdout.dataset:
        detail = "The `based_on` model was validated on a table of its own. Give `validation` again."
        raise Invalid("invalid_validation", detail, field="validation")
    return parsed, validation_frame, inherited


def fit(
    frame: Any,
    options: TrainOptions,
    validation_frame: Any = None,
    progress: Progress | None = None,
    inherited: Inherited | None = None,
) -> Model:
    check_params(options)
    stage(progress, "preparing", 0, 0.1)
    frame = columns_of(frame) if isinstance(frame, list | tuple) else frame  # so that it is done only once
    if large.is_large((table := Table(frame)).height, len(table.names)):
        # What cannot train by partitions trains whole. So does a faulty table, whose errors then say more.
        with suppress(Invalid):
            return fit_partitioned(
                LocalWorkers(SlicedFrame(frame)), options, validation_frame, progress, inherited
            )
    prepared = prepare(frame, options, validation_frame, inherited)
    del frame, table, validation_frame  # A job's table is as large as the sample that was made of it.
    return draft(prepared, options, progress).finished()


def fit_partitioned(
    workers: Workers,
    options: TrainOptions,
    validation_frame: Any = None,
    progress: Progress | None = None,
    inherited: Inherited | None = None,
) -> Model:
    """Train on the workers' table. The model is the same for any workers, and as from the table in memory."""
    large.check_partitioned(options)
    if large.is_large((table := workers.table).height, len(table.names)):
        return fit_large(workers, options, validation_frame, progress, inherited)
    prepared = prepare(table.columns(table.names, 0, table.height), options, validation_frame, inherited)
    for at in prepared.item_names:
        raise large.no_items(prepared.columns[at].name)
    return draft(prepared, options, progress).finished()


def fit_large(
    workers: Workers,
    options: TrainOptions,
    validation_frame: Any = None,
    progress: Progress | None = None,
    inherited: Inherited | None = None,
) -> Model:
    passes = Passes(workers, in_turns(stage(progress, "preparing", 0, 0.1)))
    prepared = prepare_sample(passes, options, validation_frame, inherited or Inherited())
    if options.policy:
        Rulebook(options, prepared.columns, prepared.other_columns)
    algorithm = ALGORITHMS[options.algorithm]
    problem = build_problem(prepared, options, algorithm)
    return fit_all_rows(workers, prepared, problem, options, algorithm.fit, partial(stage, progress))


def draft(prepared: Prepared, options: TrainOptions, progress: Progress | None = None) -> Draft:
    if options.policy:  # A faulty rule is refused before any learning.
        Rulebook(options, prepared.columns, prepared.other_columns)
    algorithm = ALGORITHMS[options.algorithm]
    if isinstance(prepared.train.values, SparseRows):
        check_can_learn(options, check_params(options), prepared.columns)
        algorithm = algorithm._replace(fit=partial(fit_with_items, algorithm.fit, prepared, options))
    return fit_prepared(prepared, build_problem(prepared, options, algorithm), options, algorithm, progress)


def stage(progress: Progress | None, name: str, start: float, end: float) -> Report:
    def report(done: float) -> None:
        if progress:
            progress(start + (end - start) * done, name)

    report(0)
    return report


def fit_prepared(
    prepared: Prepared,
    problem: TrainingProblem,
    options: TrainOptions,
    algorithm: Algorithm,
    progress: Progress | None,
) -> Draft:
    out_of_fold, start = None, 0.1
    held_out: list[tuple[Sample, Any]] = [] if prepared.validation is None else [(prepared.validation, None)]
    if prepared.folds:
        start += 0.8 * prepared.folds / (prepared.folds + 1)
        out_of_fold, held_out = _cross_validate(
            problem, algorithm, prepared.folds, stage(progress, "validating", 0.1, start)
        )
    result = algorithm.fit(replace(problem, is_last=True), stage(progress, "training", start, 0.9))
    stage(progress, "assessing", 0.9, 1)
    held_out = [
        (sample, own) if own else (result.reading(sample), result.predictor) for sample, own in held_out
    ]
    if result.items:
        prepared = prepared.with_items(*result.items)
    return Draft(prepared, problem, options, result, out_of_fold, held_out)


def build_problem(prepared: Prepared, options: TrainOptions, algorithm: Algorithm) -> TrainingProblem:
    target, columns = prepared.target, prepared.columns
    # A read-only array is another type to numba, and would have the whole grower compiled again.
    sample = replace(prepared.train, y=as_doubles(prepared.train.y))
    params, weight = resolve_params(options, bool(target.classes), len(sample)), weights_of(sample)
    costs = cost_matrix(params, target, sample.y, weight)
    splitter = SURROGATES if params.get("missing") == "surrogate" else algorithm.splitter
    # ID3 gives every level a branch, whatever their order.
    seen_as = (
        [column.model_copy(update={"order": None}) for column in columns] if splitter is ID3 else columns
    )
    has_label_bits = splitter not in (C45, ID3) and len(target.classes) == 2 and sample.weight is None
    labels = sample.y if has_label_bits else None
    # A scorecard's `max_bins` limits its tables, which are merged from finer bins.
    max_bins = FINE_BINS if options.algorithm == "scorecard" else params.get("max_bins")
    data = build_dataset(
        ordinary_values(sample.values), seen_as, max_bins, splitter in (C45, SURROGATES), labels
    )
    data.features["sign"] = directions(columns, target)[:, -1]
    return TrainingProblem(columns, target, sample, data, splitter, params, weight, costs)


def _cross_validate(
    problem: TrainingProblem, algorithm: Algorithm, n_folds: int, report: Report
) -> tuple[OutOfFold, list[tuple[Sample, Predictor]]]:
    """Return each row's out-of-fold outputs, and each fold's rows with the predictor that left them out."""
    folds, n_rows = problem.folds(n_folds, 0), len(problem.sample)
    found = OutOfFold(np.empty((n_rows, problem.n_classes or 1)), np.empty(n_rows))

    def try_fold(fold: int) -> tuple[Sample, Predictor]:
        held = folds[fold]
        result = algorithm.fit(problem.without(held), lambda _: None)
        sample, predictor = result.reading(problem.subset(held)), result.predictor
        found.outputs[held], found.folds[held] = predictor.outputs(sample.values), fold
        return sample, predictor

    return found, list(map_with_progress(try_fold, range(len(folds)), report))


def warm_up() -> None:
    """Compile, or load from the cache, the kernels that a default training needs."""
    rows = np.arange(300)
    frame = {"x": rows / 7, "level": [f"L{row % 3}" for row in rows], "y": rows % 3 == 0}
    train(frame, target="y", validation={"fraction": 0.2}).to_json()
