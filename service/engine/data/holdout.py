"""Validation splits and folds. Stored models redo their split, so these results must never change.

A split depends only on the stored options and the table. With `groups`, a group is drawn as one row would be,
and has the class of its first row.
"""

import numpy as np

from service.engine.data.checks import NO_OPTIONS
from service.engine.data.column import Column
from service.engine.data.frames import Cells, Table, take
from service.engine.data.notice import quoted
from service.engine.data.parsing import infer_column, parse, refuse_unreadable
from service.engine.data.sample import LabelledRows
from service.engine.files.numbers import read_number
from service.engine.jit import Array, inlined, kernel
from service.engine.jit.hashing import mixed
from service.engine.options import TrainOptions, Validation
from service.errors import Invalid

DEFAULT_FOLDS = 5
_MOST_ROWS_FOR_FOLDS = 1000
_FEWEST_GROUPS_FOR_FRACTION = 20


def validation_for(options: TrainOptions, rows: int, groups: Array | None) -> Validation | None:
    """Return the validation that the options ask for, or else the default for this many rows."""
    asked, units = options.holdout, rows if groups is None else len(np.unique(groups))
    if units < 2 and groups is not None:
        detail = f"Every row has the same `{asked.group}`, so none can be held out. Group by another column."
        raise Invalid("invalid_validation", detail, field="validation.group")
    if options.validation == "none":
        return None
    if (asked.folds or 0) > units:
        noun = "rows" if groups is None else "groups of rows"
        detail = f"{asked.folds} folds need as many {noun}, and there are {units}. Ask for fewer."
        raise Invalid("invalid_validation", detail, field="validation.folds")
    if asked.fraction or asked.folds or asked.dataset is not None or asked.column is not None:
        return asked
    has_enough = rows > _MOST_ROWS_FOR_FOLDS and units >= _FEWEST_GROUPS_FOR_FRACTION
    return Validation(fraction=0.2) if has_enough else Validation(folds=min(DEFAULT_FOLDS, max(units, 2)))


def held_rows(table: Table, labels: LabelledRows, is_classes: bool, options: TrainOptions) -> Array | None:
    """Mark the labelled rows that are held out. Return None if this kind of validation holds none out."""
    validation = validation_for(options, len(labels.y), labels.groups)
    if validation and validation.fraction:
        held = hold_out(labels.y, is_classes, validation.fraction, options.params.random_state, labels.groups)
    elif validation and validation.column is not None:
        held = later_rows(table, options, labels.rows)
    else:
        return None
    check_sides(validation, int(np.count_nonzero(held)), len(held))
    return held


def check_sides(validation: Validation, n_held: int, n_rows: int) -> None:
    if n_held in (0, n_rows):
        side = "training" if n_held else "validation"
        cure = "`fraction`" if validation.fraction else "`from`"
        detail = f"`validation` leaves none of the {n_rows:,} rows for {side}. Change {cure}, or use `folds`."
        raise Invalid("invalid_validation", detail, field="validation")


def check_inherited_date(n_held: int, n_rows: int, options: TrainOptions, most: float) -> None:
    if n_held / n_rows > most:
        detail = (
            f"The `based_on` version was validated from {quoted(options.holdout.start)} on. In this table "
            f"that leaves {n_rows - n_held:,} of {n_rows:,} rows to learn from. "
            "Give `validation` with a new `from`."
        )
        raise Invalid("invalid_validation", detail, field="validation.from")


def later_rows(table: Table, options: TrainOptions, rows: Array, may_have_gaps: bool = False) -> Array:
    """Mark those of `rows` that are dated `validation.from` or later."""
    cells = take(table[options.holdout.column or ""], rows)
    column, values = time_column(cells, options)
    if not may_have_gaps:
        check_dated(column, cells, values, rows)
    return np.asarray(values >= first_time(column, options))


def time_column(cells: Cells, options: TrainOptions) -> tuple[Column, Array]:
    """Infer how `validation.column` is written, and parse it."""
    name, start = options.holdout.column or "", options.holdout.start
    kind = infer_column(cells, options.columns.get(name, NO_OPTIONS).type)
    if kind.type == "numeric" and isinstance(start, str) and read_number(start) is None:
        kind = infer_column(cells, "date")  # such as 20240105
    if kind.values is None:
        detail = f"`{name}` must hold dates or numbers to divide the rows by time."
        raise Invalid("invalid_validation", detail, field="validation.column")
    return Column(name=name, type=kind.type, decimal=kind.decimal, day_first=kind.day_first), kind.values


def first_time(column: Column, options: TrainOptions) -> float:
    try:
        return parse(start := options.holdout.start, column)
    except Invalid:
        like = "a date such as 2024-01-05" if column.type == "date" else "a number"
        detail = f"`from` is {quoted(start)}, but must be {like}, as the values of `{column.name}` are."
        raise Invalid("invalid_validation", detail, field="validation.from") from None


def check_dated(column: Column, cells: Cells, values: Array, rows: Array) -> None:
    refuse_unreadable(column, cells, values, rows, declared=True)
    if len(empty := np.flatnonzero(np.isnan(values))):
        name, row = column.name, int(rows[empty[0]]) + 1
        detail = (
            f"`{name}` is empty in row {row}, which is then on neither side of `from`. Fill or remove it."
        )
        raise Invalid("invalid_validation", detail, field=name, row=row)


def assign_folds(y: Array, is_classes: bool, k: int, seed: int, groups: Array | None = None) -> Array:
    """Return each row's fold. Folds differ by at most one row in size, and in the size of each class."""
    if groups is not None:
        _, firsts, places = np.unique(groups, return_index=True, return_inverse=True)
        return np.asarray(assign_folds(y[firsts], is_classes, k, seed)[places])
    strata = _strata(y, is_classes)
    sizes = np.bincount(strata)
    rows, folds = np.empty(len(y), np.int64), np.empty(len(y), np.int64)
    _shuffle(strata, np.cumsum(sizes) - sizes, np.zeros_like(sizes), np.uint64(seed % 2**64), rows)
    folds[rows] = np.arange(len(y)) % k  # The shuffled classes, laid end to end, are dealt out in turn.
    return folds


def hold_out(y: Array, is_classes: bool, fraction: float, seed: int, groups: Array | None = None) -> Array:
    """Mark a `fraction` of each class, to the nearest row, but never the whole class."""
    if groups is not None:
        _, firsts, places = np.unique(groups, return_index=True, return_inverse=True)
        return np.asarray(hold_out(y[firsts], is_classes, fraction, seed)[places])
    strata = _strata(y, is_classes)
    sizes = np.bincount(strata)
    return drawn(strata, sizes, quotas(sizes, fraction), seed)


def quotas(sizes: Array, fraction: float) -> Array:
    return np.asarray(np.minimum(np.floor(sizes * fraction + 0.5), np.maximum(sizes - 1, 0)), np.int64)


def drawn(strata: Array, left: Array, wanted: Array, seed: int, first: int = 0) -> Array:
    """Draw among the rows from `first` on. Later rows go on from what remains of `left` and `wanted`."""
    held = np.empty(len(strata), np.bool_)
    _draw(strata, left, wanted, np.uint64(seed % 2**64), first, held)
    return held


def _strata(y: Array, is_classes: bool) -> Array:
    return y.astype(np.int64) if is_classes else np.zeros(len(y), np.int64)


@inlined
def _below(bound: int, seed: np.uint64, row: int) -> int:
    """Draw a number in `[0, bound)` from SplitMix64's hash of the row."""
    bits = mixed(seed * np.uint64(0xD1342543DE82EF95), row)
    return int(np.int64(((bits >> np.uint64(32)) * np.uint64(bound)) >> np.uint64(32)))


@kernel
def _shuffle(strata: Array, firsts: Array, filled: Array, seed: np.uint64, rows: Array) -> None:
    """Fill `rows` (n_rows,) by an inside-out Fisher-Yates shuffle of each stratum.

    `strata` is (n_rows,). `firsts` (n_strata,) has where each starts in `rows`, and `filled` starts as zeros.
    """
    for row in range(len(strata)):
        first, count = firsts[strata[row]], filled[strata[row]]
        swap = first + _below(count + 1, seed, row)
        rows[first + count] = rows[swap]
        rows[swap] = row
        filled[strata[row]] += 1


@kernel
def _draw(strata: Array, left: Array, wanted: Array, seed: np.uint64, first: int, held: Array) -> None:
    """Fill `held` (n_rows,) by selection sampling (Knuth's Algorithm S) within each stratum.

    `strata` is (n_rows,). `left` and `wanted` (n_strata,) count down the rows to see and to draw.
    """
    for row in range(len(strata)):
        stratum = strata[row]
        held[row] = _below(left[stratum], seed, first + row) < wanted[stratum]
        wanted[stratum] -= held[row]
        left[stratum] -= 1
