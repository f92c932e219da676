"""Fit any algorithm to a table that has items, and keep only the items that the result tests.

An algorithm that settles its own size sees only the items that are proven beyond luck. A scorecard or a
self-tuned tree has room for few of those, and gets the surest as ordinary columns. Any other learns from all
its items through the sparse shard.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from service.engine.data.column import Column
from service.engine.data.frames import map_columns
from service.engine.data.preparation import Prepared
from service.engine.data.sparse import Rows, SparseRows
from service.engine.data.statistics import describe_numbers
from service.engine.jit import Array
from service.engine.jit.threads import free_threads
from service.engine.learn.grower.dataset import build_dataset
from service.engine.learn.grower.sparse_dataset import build_sparse_dataset, count_ids
from service.engine.learn.luck import FALSE_DISCOVERIES, proven_items
from service.engine.learn.problem import Fit, Report, TrainingProblem
from service.engine.options import TrainOptions
from service.engine.params import is_self_tuned
from service.engine.tree.estimates import directions
from service.engine.tree.items import narrowed, renumbered
from service.engine.tree.nodes import Tree
from service.engine.tree.predictor import Predictor
from service.errors import Invalid

_FEW_ITEMS = 50  # So few are no luckier than as many ordinary columns.
_MOST_AS_COLUMNS = 100
_IN_ENSEMBLES = 0.1  # the false discovery rate. Among many trees, a false item moves an answer little.


def check_can_learn(options: TrainOptions, params: dict[str, object], columns: list[Column]) -> None:
    name = next(column.name for column in columns if column.type == "items")
    if options.algorithm in ("c4.5", "id3"):
        detail = (
            f"`{options.algorithm}` cannot learn from `{name}`, which is a column of items. "
            "Use `cart`, `random_forest`, `gbdt` or `scorecard`, or add it to `ignore`."
        )
        raise Invalid("invalid_option", detail, field="algorithm")
    for option, value in (("missing", "surrogate"), ("pruning", "error_based")):
        if params.get(option) == value:
            detail = (
                f"`params.{option}` cannot be `{value}` with `{name}`, which is a column of items. "
                "Leave it out, or add the column to `ignore`."
            )
            raise Invalid("invalid_option", detail, field=f"params.{option}")


def ordinary_values(values: Rows) -> Array:
    """Return the dense columns. Those of items are made constant, so that no split tests them."""
    if not isinstance(values, SparseRows):
        return values
    dense = values.dense.copy(order="F")
    dense[:, [own.source for own in values.items]] = 0
    return dense


def fit_with_items(
    fit: Callable[[TrainingProblem, Report], Fit],
    prepared: Prepared,
    options: TrainOptions,
    problem: TrainingProblem,
    report: Report,
) -> Fit:
    values, is_tuned = problem.sample.values, is_self_tuned(options)
    assert isinstance(values, SparseRows)
    values = values.reading_all()
    is_small = options.algorithm == "scorecard" or (is_tuned and options.algorithm == "cart")
    least = 1 if is_small else problem.least_rows
    if is_tuned:
        values = values.narrowed(_candidates(problem, values, least, is_small))
    if is_small:
        result = _fit_as_columns(fit, prepared, problem, values, report)
    else:
        data = build_sparse_dataset(values, problem.params["max_bins"], least, free_threads())
        result = fit(replace(problem, sample=replace(problem.sample, values=values), items=data), report)
    trees, values = narrowed(result.predictor.trees, values)
    return replace(result, predictor=_with_trees(result.predictor, trees), items=values.read_items())


def _candidates(problem: TrainingProblem, values: SparseRows, least: int, is_small: bool) -> Array:
    """Return the features of the items worth a try."""
    sample = replace(problem.subset(problem.rows), values=values[problem.rows], groups=problem.groups)
    assert isinstance(sample.values, SparseRows)
    counts = [count_ids(own)[0] for own in sample.values.items]
    pairs = list(zip(values.items, counts, strict=True))
    present = np.concatenate([own.features[n_rows > 0] for own, n_rows in pairs])
    if len(present) <= _FEW_ITEMS:
        return present
    proven = proven_items(sample, problem.n_classes, FALSE_DISCOVERIES if is_small else _IN_ENSEMBLES, least)
    proven = proven[: _MOST_AS_COLUMNS if is_small else None]
    for own, n_rows in pairs:  # Null cells may be a signal, and a model sees them only through an item.
        if (
            n_rows.any()
            and np.isnan(values.dense[:, own.source]).any()
            and not np.isin(proven, own.features).any()
        ):
            proven = np.append(proven, own.features[n_rows.argmax()])
    return np.sort(proven)


def _fit_as_columns(
    fit: Callable[[TrainingProblem, Report], Fit],
    prepared: Prepared,
    problem: TrainingProblem,
    values: SparseRows,
    report: Report,
) -> Fit:
    every = [*problem.columns, *prepared.item_columns(*values.read_items())]
    kept = np.flatnonzero([column.type != "items" for column in every])
    if not len(kept):  # No training row has an item, and there is no other input.
        return fit(replace(problem, sample=replace(problem.sample, values=problem.data.values.T)), report)
    matrix = values.to_dense(kept)

    def described(at: int) -> Column:
        column = every[int(kept[at])]
        return column.model_copy(update=describe_numbers(matrix[:, at], [])) if column.item else column

    columns = map_columns(described, range(len(kept)), len(matrix))
    labels = problem.sample.y if problem.data.has_label_bits else None
    data = build_dataset(matrix, columns, problem.params["max_bins"], labels=labels)
    data.features["sign"] = directions(columns, problem.target)[:, -1]
    result = fit(
        replace(problem, columns=columns, sample=replace(problem.sample, values=matrix), data=data), report
    )
    trees = [renumbered(tree, kept) for tree in result.predictor.trees]
    return replace(result, predictor=_with_trees(result.predictor, trees))


def _with_trees(predictor: Predictor, trees: list[Tree]) -> Predictor:
    return Predictor(trees, predictor.link, predictor.base, predictor.costs, predictor.scale)
