"""The training table's columns that are no inputs. A model keeps their types, for the rules of any policy."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from service.engine.data.checks import NO_OPTIONS, declared_type
from service.engine.data.column import Column
from service.engine.data.exclusions import answer_columns, may_be_repeated_id
from service.engine.data.frames import Cells, Table
from service.engine.data.inputs import raw_input, with_levels
from service.engine.data.parsing import infer_column
from service.engine.files.cells import systematic_sample
from service.engine.options import TrainOptions
from service.errors import Invalid

MOST_OTHER_COLUMNS = 5_000

_SAMPLE = 4096  # cells that settle a column's type
_MOST_LEVELS = 256


def other_columns(table: Table, options: TrainOptions, inputs: Collection[str]) -> list[Column]:
    """Describe them by all the table's rows, since those that a rule declined have no label."""
    taken, columns = {*inputs, options.target, *answer_columns(table.names)}, []
    for name in [name for name in table.names if name not in taken][:MOST_OTHER_COLUMNS]:
        with suppress(Invalid):  # An ignored column may hold anything.
            columns.append(_described(name, table[name], options))
    for name, asked in options.columns.items():  # A `based_on` version's settings outlive their column.
        if name not in table.names and declared_type(asked):
            columns.append(_described(name, pl.Series([], dtype=pl.String), options))
    return [column for column in columns if column]


def _described(name: str, cells: Cells, options: TrainOptions) -> Column | None:
    """Return None for an empty column. A category whose values may be personal gets no levels."""
    asked = options.columns.get(name, NO_OPTIONS)
    if isinstance(cells, pl.Series):
        cells = cells.drop_nulls()
    if not len(cells) and not declared_type(asked):
        return None
    sample = cells[systematic_sample(len(cells), _SAMPLE)]
    source = raw_input(name, sample, infer_column(sample, declared_type(asked)), asked)
    if source.distinct is None:
        return Column(**source.fields)
    is_personal = name == options.holdout.group or may_be_repeated_id(name)
    if asked.order is None and (is_personal or len(source.distinct) > min(_MOST_LEVELS, len(sample) / 2 + 1)):
        return Column(**source.fields)
    distinct = pl.Series(cells).unique(maintain_order=True)
    whole = raw_input(name, distinct, infer_column(distinct, "categorical"), asked)
    fields: dict[str, Any] = with_levels(whole, np.arange(len(distinct))).fields
    if fields["levels"] in (["false"], ["true"]):
        fields |= {"levels": ["false", "true"]}
    return Column(**(fields if asked.order or len(fields["levels"]) <= _MOST_LEVELS else source.fields))
