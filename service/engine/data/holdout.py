"""Which rows validate. The stored options and the table alone decide, so a later job finds the same rows."""

import numpy as np

from service.engine.compiled import Array
from service.engine.data.checks import NO_OPTIONS
from service.engine.data.column import Column
from service.engine.data.folds import hold_out
from service.engine.data.frames import Table, take
from service.engine.data.labels import Labels
from service.engine.data.notice import shown
from service.engine.data.table import kind_of, refuse_strays
from service.engine.data.values import parse
from service.engine.files.numbers import read_number
from service.engine.options import TrainOptions, Validation
from service.errors import Invalid

_MOST_ROWS_FOR_FOLDS = 1000


def validation_for(options: TrainOptions, rows: int) -> Validation | None:
    """The kind of validation, with the default settled."""
    if options.validation is None:
        return (
            Validation(fraction=0.2)
            if rows > _MOST_ROWS_FOR_FOLDS
            else Validation(folds=min(5, max(rows, 2)))
        )
    if options.validation == "none":
        return None
    if (options.validation.folds or 0) > rows:
        detail = f"{options.validation.folds} folds need as many rows, and there are {rows}. Ask for fewer."
        raise Invalid("invalid_validation", detail, field="validation.folds")
    return options.validation


def held_rows(table: Table, labels: Labels, is_classes: bool, options: TrainOptions) -> Array | None:
    """Marks the labelled rows that are set aside, or None if this kind of validation sets none aside."""
    validation = validation_for(options, len(labels.y))
    if validation and validation.fraction:
        held = hold_out(labels.y, is_classes, validation.fraction, options.params.random_state)
    elif validation and validation.column is not None:
        held = _later_rows(table, validation.column, validation.start, labels.rows, options)
    else:
        return None
    if held.all() or not held.any():
        side = "training" if held.any() else "validation"
        cure = "`fraction`" if validation.fraction else "`from`"
        detail = (
            f"`validation` leaves none of the {len(held):,} rows for {side}. Change {cure}, or use `folds`."
        )
        raise Invalid("invalid_validation", detail, field="validation")
    return held


def _later_rows(table: Table, name: str, start: object, rows: Array, options: TrainOptions) -> Array:
    cells = take(table[name], rows)
    kind = kind_of(cells, options.columns.get(name, NO_OPTIONS).type)
    if kind.type == "numeric" and isinstance(start, str) and read_number(start) is None:
        kind = kind_of(cells, "date")  # such as 20240105
    if kind.values is None:
        detail = f"`{name}` must hold dates or numbers to divide the rows by time."
        raise Invalid("invalid_validation", detail, field="validation.column")
    column = Column(name=name, type=kind.type, decimal=kind.decimal, day_first=kind.day_first)
    refuse_strays(column, cells, kind.values, rows, declared=True)
    if len(empty := np.flatnonzero(np.isnan(kind.values))):
        row = int(rows[empty[0]]) + 1
        detail = (
            f"`{name}` is empty in row {row}, which is then on neither side of `from`. Fill or remove it."
        )
        raise Invalid("invalid_validation", detail, field=name, row=row)
    try:
        return np.asarray(kind.values >= parse(start, column))
    except Invalid:
        like = "a date such as 2024-01-05" if kind.type == "date" else "a number"
        detail = f"`from` is {shown(start)}, but must be {like}, as the values of `{name}` are."
        raise Invalid("invalid_validation", detail, field="validation.from") from None
