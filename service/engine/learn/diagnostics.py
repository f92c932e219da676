"""Diagnostics for the card of a new model: warnings, and permutation importances."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from service.engine.data.checks import NO_OPTIONS, declared_type
from service.engine.data.column import Column, named_fields
from service.engine.data.notice import Notice, listed
from service.engine.data.sample import Sample, weights_of
from service.engine.data.sparse import Rows, SparseRows, dense_part
from service.engine.jit import Array
from service.engine.learn import pruning
from service.engine.learn.grower.dataset import build_dataset
from service.engine.learn.grower.grower import BINARY
from service.engine.learn.losses import summed_error
from service.engine.learn.problem import TrainingProblem
from service.engine.model import Model
from service.engine.model.card import StoredEvaluation
from service.engine.options import TrainOptions
from service.engine.report.drift import drift_of_rows
from service.engine.tree.estimates import by_field, ranked
from service.engine.tree.predictor import Predictor

_SUSPECT_FROM = 0.15  # of the model's gain
_LEAK_FROM = 0.95  # of the target's impurity
_FEWEST_ROWS, _MOST_ROWS = 50, 20_000
_LEAVES, _LEAF_ROWS = 16, 5  # of the tree that tests one feature for leakage
_LEAKING_ITEMS = 50  # the most important of a column, which that tree reads
_MANY_LEVELS = 50
_SEPARATORS = "|;,；，、"
_PERMUTED_FEATURES, _PERMUTED_ROWS = 50, 5_000  # at most


def single_leaf(predictor: Predictor) -> list[Notice]:
    if any(len(tree.nodes) > 1 for tree in predictor.trees):
        return []
    detail = (
        "No split was worth keeping, so every record gets the same answer. The inputs may say nothing about "
        "the target, or the rows may be too few."
    )
    return [Notice(code="single_leaf", detail=detail)]


def probable_items(columns: Sequence[Column], options: TrainOptions) -> list[Notice]:
    """Read as a category, each whole list is a level, and nearly every new record has an unseen one."""
    return [
        Notice(
            code="probable_items",
            feature=column.name,
            detail=f"`{column.name}` was read as a category, but looks like lists of items. To learn from "
            "each item, give the column a `separator`, or write its cells as JSON, whose quotes are double.",
        )
        for column in columns
        if len(column.levels) > _MANY_LEVELS
        and not declared_type(options.columns.get(column.name, NO_OPTIONS))
        and _are_lists(column.levels[:: len(column.levels) // _MANY_LEVELS])
    ]


def _are_lists(texts: list[str]) -> bool:
    """Whether most are Python's lists or dicts as printed, or have parts that recur and vary in number."""
    if np.mean([text.startswith(("['", "{'")) for text in texts]) > 0.5:
        return True
    for separator in _SEPARATORS:
        parts = [text.split(separator) for text in texts]
        sizes = np.array(list(map(len, parts)))
        if np.median(sizes) > 2 and np.bincount(sizes).max() < len(sizes) / 2:
            return len({part for own in parts for part in own}) < 0.9 * int(sizes.sum())
    return False


def in_sample(evaluation: StoredEvaluation) -> list[Notice]:
    if evaluation.metrics["measured_on"] != "validation" or not evaluation.metrics["in_sample"]:
        return []
    detail = (
        "The validation dataset repeats training rows, so its figures flatter the model. "
        "Validate on other rows, or leave `validation` out."
    )
    return [Notice(code="in_sample_validation", detail=detail)]


def unlike_labelled(model: Model, unlabelled: Array) -> list[Notice]:
    """Applicants who were declined have no outcome, so a model that learns from the rest has not met them."""
    shifts = drift_of_rows(model, unlabelled).inputs
    if not (names := [shift.name for shift in shifts if shift.verdict in ("moderate", "major")]):
        return []
    detail = (
        f"The rows with no `{model.target.name}` differ from the others in {listed(names)}. If they were "
        "declined, the model has not learned their risk, and may approve applicants like them."
    )
    return [Notice(code="unlabelled_differ", feature=names[0], detail=detail, facts={"columns": names[:8]})]


def leakage(problem: TrainingProblem, importances: dict[str, float]) -> list[Notice]:
    """`importances` has each item's share. The events that follow a default may leak it only together."""
    if len(problem.sample) < _FEWEST_ROWS:
        return []
    columns, shares, notices = problem.columns, by_field(importances, problem.columns), []
    for index, column in enumerate(named_fields(columns)):
        if shares[column.name] < _SUSPECT_FROM:
            continue
        items = [at for at, own in enumerate(columns) if own.source == column.name]
        items = sorted(items, key=lambda at: -importances[columns[at].name])[:_LEAKING_ITEMS]
        if _share_explained(problem, index, items) >= _LEAK_FROM:
            above_all = f", above all by `{columns[items[0]].name}`" if items else ""
            detail = (
                f"`{column.name}` alone predicts `{problem.target.name}` almost perfectly{above_all}. If it "
                "is only known after the outcome, the model will fail on new records: add it to `ignore`."
            )
            notices.append(Notice(code="leakage", feature=column.name, detail=detail))
    return notices


def _share_explained(problem: TrainingProblem, index: int, items: list[int]) -> float:
    """Return the share of the target's impurity that a small tree on this column removes, or 0 if little.

    For a column of items, the tree reads the size of the cell and these `items`.
    """
    every = slice(None, None, len(problem.sample) // _MOST_ROWS + 1)
    whole, columns = problem.sample, [problem.columns[index].model_copy(update={"monotone": None})]
    y, weight = np.ascontiguousarray(whole.y[every]), np.ascontiguousarray(problem.weight[every])
    rows = whole.values[every]
    values = dense_part(rows)[:, [index]]
    if isinstance(rows, SparseRows) and items:
        counts = rows.narrowed(np.array(items)).to_dense(slice(-len(items), None))
        values = np.asfortranarray(np.hstack([values, counts]))
        columns = [Column(name=problem.columns[at].name, type="numeric") for at in (index, *items)]
    sample = Sample(values, y, weight, whole.rows[every])
    n_leaves = _LEAVES + problem.n_classes + len(items)
    if not items and _is_too_noisy(sample, columns[0], n_leaves, problem.n_classes):
        return 0.0
    params = {
        "max_depth": None,
        "max_leaf_nodes": n_leaves,
        "min_samples_leaf": _LEAF_ROWS,
        "random_state": 0,
    }
    data = build_dataset(sample.values, columns)
    alone = TrainingProblem(columns, problem.target, sample, data, BINARY, params, weight, None)
    grown = alone.grow(alone.grower_params(is_regularised=True))
    return float(pruning.impurity_decreases(grown).sum() / (grown.tree.nodes["impurity"][0] or 1))


def _is_too_noisy(sample: Sample, column: Column, n_leaves: int, n_classes: int) -> bool:
    """Whether neighbours in the column's order differ so much that no small tree on it could be a leak.

    Two rows in one leaf leave at least their own impurity, and a row has two neighbours. Each split can part
    only one pair of neighbours, and two splits have a leaf's rows between them. Levels and special codes can
    be parted in any order, so among those only equal neighbours count.
    """
    order = sample.values[:, 0].argsort()
    y, weight = sample.y[order], weights_of(sample)[order]
    if n_classes:  # A pair that differs has twice the Gini impurity of a pair of 0 and 1.
        totals = np.bincount(y.astype(np.intp), weight)
        steps, whole = 2.0 * (y[1:] != y[:-1]), totals.sum() - totals @ totals / totals.sum()
    else:
        steps, whole = (y[1:] - y[:-1]) ** 2, (weight * (y - np.average(y, weights=weight)) ** 2).sum()
    pairs = steps * weight[1:] * weight[:-1] / (weight[1:] + weight[:-1])
    if column.type == "categorical" or column.special:
        pairs, parted = pairs[np.diff(sample.values[order, 0]) == 0], np.zeros(0)
    else:
        apart = 1 if np.isnan(sample.values[order[-1], 0]) else _LEAF_ROWS  # Nulls can fill up any leaf.
        parted = np.sort(np.maximum.reduceat(pairs, np.arange(0, len(pairs), apart)))[-n_leaves:]
    return bool((pairs.sum() - parted.sum()) / 2 > (1 - _LEAK_FROM) * whole)


def permutation_importances(
    problem: TrainingProblem, held_out: Sequence[tuple[Sample, Predictor]], by_gain: dict[str, float]
) -> dict[str, float]:
    """Measure the rise in Brier score or mean squared error when a feature is shuffled (Breiman 2001).

    Unlike gain, it does not favour features with many values. No predictor has seen its `held_out` rows.
    """
    names = list(by_gain)[:_PERMUTED_FEATURES]
    positions = {column.name: index for index, column in enumerate(problem.columns)}
    random = np.random.default_rng(problem.params["random_state"])
    rises, total = np.zeros(len(names)), 0.0
    for sample, predictor in held_out:
        rows = random.permutation(len(sample))[: _PERMUTED_ROWS // len(held_out)]
        values, y, weight = sample.values[rows], sample.y[rows], weights_of(sample)[rows]
        values = values if isinstance(values, SparseRows) else np.asfortranarray(values)
        before = summed_error(predictor.outputs(values), y, weight)
        for at, name in enumerate(names):
            with _shuffled(values, positions[name], random.permutation(len(y))):
                rises[at] += summed_error(predictor.outputs(values), y, weight) - before
        total += weight.sum()
    return ranked(names, rises / total)


@contextmanager
def _shuffled(values: Rows, feature: int, order: Array) -> Iterator[None]:
    """A cell of items moves whole."""
    items = values.items if isinstance(values, SparseRows) else ()
    arrays = [dense_part(values)[:, feature], *(own.cells.spans for own in items if own.source == feature)]
    kept = [array.copy() for array in arrays]
    for array in arrays:
        array[:] = array[order]
    yield
    for array, before in zip(arrays, kept, strict=True):
        array[:] = before
