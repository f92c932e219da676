"""The target column: which rows count, what is to be predicted, and each row's label and weight."""

import json
from dataclasses import dataclass

import numpy as np
import polars as pl

from service.engine.data.checks import NO_OPTIONS, check_classes, declared_task
from service.engine.data.column import Column
from service.engine.data.frames import Cells, Table, take
from service.engine.data.levels import are_numbers, count_levels, likeness, spelling
from service.engine.data.notice import Notice, listed, shown
from service.engine.data.positive import assumed_positive
from service.engine.data.table import cell_error, distinct_cells, kind_of, parse_cells, refuse_strays
from service.engine.data.target import Target
from service.engine.data.values import UNSEEN
from service.engine.files.cells import plain, spread
from service.engine.jit import Array
from service.engine.options import Label, TrainOptions
from service.errors import Invalid

MOST_NUMBERED_CLASSES = 10


@dataclass(frozen=True, eq=False)
class Labels:
    """The rows that count, by their ascending positions in the table."""

    rows: Array
    y: Array
    weight: Array | None
    groups: Array | None = None

    def where(self, marked: Array) -> "Labels":
        return self if marked.all() else self.at(np.flatnonzero(marked))

    def at(self, positions: Array) -> "Labels":
        if len(positions) == len(self.y):
            return self
        weight, groups = (None if array is None else array[positions] for array in (self.weight, self.groups))
        return Labels(self.rows[positions], self.y[positions], weight, groups)


def wanted_rows(table: Table, options: TrainOptions) -> tuple[Array, Array | None, list[Notice]]:
    """The rows that neither `exclude_labels` nor a weight of 0 removes, and the whole table's weights."""
    wanted = np.ones(table.height, np.bool_)
    notices: list[Notice] = []
    if options.exclude_labels:
        wanted, notices = _not_excluded(table[options.target], options)
    weights = None
    if options.weight in table.names:
        weights = _weights(table[options.weight], options.weight, wanted)
        wanted &= weights > 0
    return np.arange(table.height) if wanted.all() else np.flatnonzero(wanted), weights, notices


def _not_excluded(cells: Cells, options: TrainOptions) -> tuple[Array, list[Notice]]:
    case_sensitive = options.columns.get(options.target, NO_OPTIONS).case_sensitive
    excluded = {likeness(spelling(label) or "", case_sensitive): label for label in options.exclude_labels}
    distinct, codes = distinct_cells(cells)
    keys = [likeness(spelling(value) or "", case_sensitive) for value in distinct]
    wanted = np.array([key not in excluded for key in keys])[codes]
    found = {keys[code] for code in np.unique(codes[~wanted])}
    detail = f"`exclude_labels` removed {len(wanted) - wanted.sum():,} of {len(wanted):,} rows."
    if unmet := [label for key, label in excluded.items() if key not in found]:
        detail += f" No row has the label {listed(unmet)}."
    return wanted, [Notice(code="excluded_labels", feature=options.target, detail=detail)]


def _weights(cells: Cells, name: str, wanted: Array) -> Array:
    weights = np.asarray(kind_of(cells, "numeric").values, np.float64)
    if len(bad := np.flatnonzero(wanted & ~((weights == 0) | ((weights >= 1e-15) & (weights <= 1e15))))):
        row = int(bad[0])
        value = "empty" if np.isnan(weights[row]) else shown(plain(cells[row]))
        detail = f"The weight `{name}` in row {row + 1} is {value}, but must be 0, or from 1e-15 to 1e15."
        raise Invalid("invalid_weight", detail, field=name, row=row + 1)
    return weights


def read_labels(table: Table, target: Target, rows: Array, weights: Array | None) -> Labels:
    """Those of the rows that have a label."""
    cells = table[target.name]
    y = np.array(parse_cells(take(cells, rows), target.column), np.float64)
    if len(bad := np.flatnonzero(np.isinf(y))):
        raise cell_error(cells, int(rows[bad[0]]), target.column)
    if len(huge := np.flatnonzero(np.abs(y) > 1e100)):  # sums of squares would overflow
        row = int(rows[huge[0]]) + 1
        detail = f"`{target.name}` in row {row} is beyond ±1e100. Correct it, or use a larger unit."
        raise Invalid("invalid_value", detail, field=target.name, row=row)
    if target.classes and len(new := np.flatnonzero(y == UNSEEN)):
        row = int(rows[new[0]])
        detail = (
            f"`{target.name}` in row {row + 1} is {shown(plain(cells[row]))}, which no training row has. "
            f"The classes are {listed(target.classes)}. Remove such rows, or train with `exclude_labels`."
        )
        raise Invalid("unknown_class", detail, field=target.name, row=row + 1)
    return Labels(rows, y, None if weights is None else weights[rows]).where(~np.isnan(y))


def infer_target(table: Table, options: TrainOptions, rows: Array) -> tuple[Target, list[Notice]]:
    """The task and the classes that these rows show, as yet with no positive class."""
    name, asked = options.target, options.columns.get(options.target, NO_OPTIONS)
    cells = take(table[name], rows)
    task = declared_task(options)
    if task != "classification":
        kind = kind_of(cells, "numeric" if task else None)
        if kind.type == "date":
            detail = f'`{name}` holds dates. To predict them as classes, set "task": "classification".'
            raise Invalid("invalid_target", detail, field="target")
        if kind.values is not None:
            refuse_strays(Column(name=name, type="numeric"), cells, kind.values, rows, declared=bool(task))
            if task or not _are_few_whole_numbers(kind.values):
                return Target(name=name, task="regression", decimal=kind.decimal), []
    return classes_of(name, cells, asked.case_sensitive)


def _are_few_whole_numbers(values: Array) -> bool:
    for part in (values[spread(len(values), 256)], values):
        distinct, codes = distinct_cells(part)
        seen = np.array(distinct, np.float64)[np.flatnonzero(np.bincount(codes))]
        seen = seen[~np.isnan(seen)]
        if len(seen) > MOST_NUMBERED_CLASSES or (seen % 1).any():
            return False
    return True


def classes_of(name: str, cells: Cells, case_sensitive: bool) -> tuple[Target, list[Notice]]:
    distinct, codes = distinct_cells(cells)
    counts = np.bincount(codes, minlength=len(distinct)).tolist()
    levels, notices = count_levels(name, distinct, counts, case_sensitive)
    classes: list[Label] = list(levels)
    # A file's numbers stay text only if some cells are markers. Text that is all numbers was sent as text.
    is_text = isinstance(cells, pl.Series) and cells.dtype in (pl.String, pl.Date)
    if not is_text or (are_numbers(levels) and not set(distinct) <= {*levels, None}):
        classes = [json.loads(level) for level in levels if level not in ("inf", "-inf")]
    return Target(name=name, task="classification", classes=classes, case_sensitive=case_sensitive), notices


def with_positive_class(target: Target, options: TrainOptions, y: Array) -> tuple[Target, list[Notice]]:
    if len(target.classes) == 1:
        raise one_class(target.name, target.classes[0])
    check_classes(options, len(target.classes))
    if len(target.classes) != 2:
        return target, []
    if options.positive_class is not None:
        stated = target.classes[target.index(options.positive_class, "positive_class")]
        return target.model_copy(update={"positive_class": stated}), []
    assumed, notice = assumed_positive(target, y)
    return target.model_copy(update={"positive_class": assumed}), [notice]


def one_class(name: str, label: Label) -> Invalid:
    detail = f"`{name}` has only one class in the training rows, {shown(label)}. It needs two or more."
    return Invalid("one_class", detail, field="target")


def too_few_rows(count: int, height: int, options: TrainOptions) -> Invalid:
    left = "only one row" if count else "no rows"
    cause = f" once those with no `{options.target}`, an excluded label or no weight are dropped"
    detail = f"The table has {left}{cause if count < height else ''}. Training needs at least two."
    return Invalid("one_row" if count else "no_rows", detail)
