"""Which rows of a large table count, their labels, and which of them are held out."""

from collections import Counter
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from service.engine.data.checks import MAX_CLASSES, check_classes, declared_task
from service.engine.data.column import Column
from service.engine.data.frames import Cells, Table, take
from service.engine.data.holdout import check_dated, drawn, first_time, quotas
from service.engine.data.notice import Notice
from service.engine.data.parsing import parse_cells, with_missing
from service.engine.data.partitioned.passes import (
    DROPPED,
    ROLES,
    TRAINING,
    UNLABELLED,
    VALIDATION,
    Batch,
    Counts,
    Passes,
    RowState,
    count_values,
    merge_counts,
    miniature,
)
from service.engine.data.partitions import Partition, Workers
from service.engine.data.sample import excluded_notice, read_labels, wanted_rows
from service.engine.data.target import Target, infer_target
from service.engine.files.numbers import NumberColumn
from service.engine.jit import Array
from service.engine.jit.exact import exact_sum
from service.engine.options import TrainOptions
from service.errors import Invalid


def parsed(cells: Cells, column: Column) -> Array:
    """A batch may be too short to show its decimal commas, which the sample has already shown."""
    if column.decimal == "," and isinstance(cells, pl.Series) and cells.dtype == pl.String:
        return with_missing(NumberColumn(cells).values(","), cells, column)
    return parse_cells(cells, column)


def find_target(passes: Passes, options: TrainOptions) -> tuple[Target, list[Notice], list[Notice]]:
    """Return the target as all the rows show it, and the notices of excluded labels and merged spellings."""
    name = options.target
    passes.workers.run(_allocate, False, False)
    counts = passes.run(_label_names(passes, options), partial(_count_labels, options), merge_counts)
    excluded = []
    if options.exclude_labels:
        (found,) = wanted_rows(Table({name: miniature(counts["excluded"])}), options)[2]
        n_rows, height = counts["excluded"].total(), passes.workers.table.height
        excluded.append(excluded_notice(name, n_rows, height, found.facts.get("unmet", [])))
    number = Target(name=name, task="regression")
    if "quantities" in counts:
        return number, excluded, []
    try:
        target, merged = _inferred(miniature(counts["labels"]), options)
    except Invalid as error:
        if "row" not in error.where:
            raise
        return number, excluded, []  # Reading the labels will name the cell by its true row.
    if len(target.classes) > MAX_CLASSES:
        check_classes(options, len(target.classes))
    return target, excluded, merged


def _label_names(passes: Passes, options: TrainOptions) -> list[str]:
    return [name for name in (options.target, options.weight) if name in passes.workers.table.names]


def _inferred(cells: Cells, options: TrainOptions) -> tuple[Target, list[Notice]]:
    return infer_target(Table({options.target: cells}), options, np.arange(len(cells)))


def _count_labels(options: TrainOptions, batch: Batch) -> Counts:
    """Numbers that are no classes in one batch are none in the table, and are too many to count."""
    cells, counts = batch.table[options.target], {}
    if options.exclude_labels:
        kept = wanted_rows(Table({options.target: cells}), options)[0]
        counts["excluded"] = count_values(cells[np.delete(np.arange(len(cells)), kept)])
    cells = take(cells, wanted_rows(batch.table, options)[0])
    is_number = isinstance(cells, np.ndarray) or cells.dtype.is_numeric()
    if is_number and declared_task(options) != "classification":
        numbers = np.asarray(cells[:1024], float)
        if _inferred(numbers[np.abs(numbers) < 2**53], options)[0].task == "regression":
            return counts | {"quantities": Counter()}
    return counts | {"labels": count_values(cells)}


def mark_labels(passes: Passes, target: Target, options: TrainOptions) -> None:
    """Give every row its role, label and weight. No row is held out yet."""
    passes.workers.run(_allocate, not target.classes, options.weight in passes.workers.table.names)
    passes.run(_label_names(passes, options), partial(_mark_labels, target, options))


def _allocate(partition: Partition, is_number: bool, is_weighted: bool) -> None:
    n_rows = partition.stop - partition.start
    role, y = np.full(n_rows, DROPPED, np.uint8), np.zeros(n_rows, float if is_number else np.uint8)
    partition.state["rows"] = RowState(role, y, np.zeros(n_rows) if is_weighted else None)


def _mark_labels(target: Target, options: TrainOptions, batch: Batch) -> None:
    rows, weights, _ = wanted_rows(batch.table, options)
    table = batch.table
    if target.decimal == ",":  # The cells stay as they are only if an error must quote one.
        numbers = parsed(table[target.name], target.column)
        table = table if np.isinf(numbers[rows]).any() else Table({target.name: numbers})
    labels = read_labels(table, target, rows, None)
    batch.rows.role[rows] = UNLABELLED
    batch.rows.role[labels.rows], batch.rows.y[labels.rows] = TRAINING, labels.y
    if batch.rows.weight is not None:
        batch.rows.weight[:] = weights


def count_roles(workers: Workers, target: Target) -> Array:
    """Return the rows by (role, class). A number to predict is one class."""
    return np.asarray(sum(workers.run(_count_roles, len(target.classes) or 1)))


def classes_of(rows: RowState) -> Array:
    return rows.y if rows.y.dtype == np.uint8 else np.zeros(len(rows.y), np.uint8)


def _count_roles(partition: Partition, n_classes: int) -> Array:
    rows = partition.state["rows"]
    cells = rows.role * np.uint16(n_classes) + classes_of(rows)
    return np.bincount(cells, minlength=len(ROLES) * n_classes).reshape(len(ROLES), -1)


def hold_out_fraction(passes: Passes, sizes: Array, fraction: float, seed: int) -> None:
    """Hold out the rows that `hold_out` would. Each partition goes on from where the one before it ended."""
    draw = 0, sizes.copy(), quotas(sizes, fraction)
    for start in sorted(set(passes.workers.run(_start))):
        (draw,) = filter(None, passes.workers.run(_draw, start, seed, *draw))
        passes.report(start / passes.workers.table.height)


def _start(partition: Partition) -> int:
    return partition.start if partition.stop > partition.start else 0


def _draw(partition: Partition, start: int, seed: int, first: int, left: Array, wanted: Array) -> Any:
    if not partition.start == start < partition.stop:
        return None
    rows = partition.state["rows"]
    is_labelled = rows.role == TRAINING
    held = drawn(classes_of(rows)[is_labelled].astype(np.int64), left, wanted, seed, first)
    rows.role[is_labelled] = np.uint8(TRAINING) + held
    return first + len(held), left, wanted


def hold_out_later(passes: Passes, column: Column, options: TrainOptions) -> None:
    passes.run([column.name], partial(_mark_later, column, first_time(column, options)))


def _mark_later(column: Column, start: float, batch: Batch) -> None:
    rows = batch.having(TRAINING)
    values = parsed(cells := take(batch.table[column.name], rows), column)
    check_dated(column, cells, values, rows)
    batch.rows.role[rows[values >= start]] = VALIDATION


def state_at(workers: Workers, rows: Array) -> RowState:
    """Return what the partitions know of these ascending rows of the table."""
    parts = zip(*workers.run(_state_at, rows), strict=True)
    return RowState._make(None if own[0] is None else np.concatenate(own) for own in parts)


def _state_at(partition: Partition, rows: Array) -> Any:
    first, last = rows.searchsorted([partition.start, partition.stop])
    return partition.state["rows"].at(rows[first:last] - partition.start)


def rows_by_rank(workers: Workers, ranks: Array) -> Array:
    """Return the table's numbers for the training rows that have these ascending `ranks` among them."""
    starts, sizes = zip(*workers.run(_count_training), strict=True)
    firsts = dict(zip(starts, np.cumsum([0, *sizes]).tolist(), strict=False))
    return np.concatenate(workers.run(_rows_by_rank, ranks, firsts))


def _count_training(partition: Partition) -> tuple[int, int]:
    return partition.start, int(np.count_nonzero(partition.state["rows"].role == TRAINING))


def _rows_by_rank(partition: Partition, ranks: Array, firsts: dict[int, int]) -> Array:
    rows, ranks = np.flatnonzero(partition.state["rows"].role == TRAINING), ranks - firsts[partition.start]
    return np.asarray(rows[ranks[(ranks >= 0) & (ranks < len(rows))]] + partition.start)


def weight_bounds(workers: Workers) -> list[float]:
    """Return the greatest weight, and a bound on a weight times a label."""
    weight, label = np.max(workers.run(_bounds), axis=0)
    return [weight, weight * label]


def _bounds(partition: Partition) -> tuple[float, float]:
    role, y, weight, _ = partition.state["rows"]
    return 1 if weight is None else weight.max(initial=0, where=role >= TRAINING), np.abs(y).max(initial=0)


def class_weights(workers: Workers, target: Target) -> Array:
    """Return the weight of each class in the training rows, exactly rounded."""
    return np.asarray(np.sum(workers.run(_class_weights, len(target.classes)), axis=0), float)


def _class_weights(partition: Partition, n_classes: int) -> Array:
    role, y, weight, _ = partition.state["rows"]
    masks = ((role == TRAINING) & (y == label) for label in range(n_classes))
    return np.array([int(own.sum()) if weight is None else exact_sum(weight[own]) for own in masks], object)
