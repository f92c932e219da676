"""The training table's columns that are no inputs. A model keeps their types, for the rules of any policy."""

import hashlib
from collections.abc import Collection
from contextlib import suppress

import numpy as np
import polars as pl

from service.engine.data.categories import count_levels, is_flag, normalized_key, with_both_answers
from service.engine.data.checks import NO_OPTIONS, declared_type
from service.engine.data.column import Column
from service.engine.data.exclusions import answer_columns, may_be_repeated_id
from service.engine.data.frames import Cells, Table
from service.engine.data.inputs import raw_input, with_levels, without_markers
from service.engine.data.parsing import infer_column
from service.engine.files.inference import InferredColumn
from service.engine.options import ColumnOptions, TrainOptions
from service.engine.sampling import systematic_sample
from service.errors import Invalid

MOST_OTHER_COLUMNS = 5_000
FEWEST_TO_SHOW = 5  # rows. A level with fewer may be one person's name.

_SAMPLE = 4096  # cells that settle a column's type
_MOST_LEVELS = 256


def other_columns(table: Table, options: TrainOptions, inputs: Collection[str]) -> list[Column]:
    """Describe them by all the table's rows, since those that a rule declined have no label."""
    taken, columns = {*inputs, options.target, *answer_columns(table.names)}, []
    for name in [name for name in table.names if name not in taken][:MOST_OTHER_COLUMNS]:
        with suppress(Invalid):  # An ignored column may hold anything.
            columns.append(
                _described_items(name, options)
                if table.has_lists(name)
                else _described(name, table[name], options)
            )
    for name, asked in options.columns.items():  # A `based_on` version's settings outlive their column.
        if name not in table and declared_type(asked):
            columns.append(_described(name, pl.Series([], dtype=pl.String), options))
    return [column for column in columns if column]


def _described_items(name: str, options: TrainOptions) -> Column:
    """No cell is read, since items have no levels to keep."""
    asked = options.columns.get(name, NO_OPTIONS)
    return Column(**raw_input(name, np.empty(0), InferredColumn("items"), asked).fields)


def _described(name: str, cells: Cells, options: TrainOptions) -> Column | None:
    """Return None for an empty column. A category whose values may be personal gets no levels."""
    asked = options.columns.get(name, NO_OPTIONS)
    if isinstance(cells := without_markers(cells, asked), pl.Series):
        cells = cells.drop_nulls()
    if not len(cells) and not declared_type(asked):
        return None
    sample = cells[systematic_sample(len(cells), _SAMPLE)]
    source = raw_input(name, sample, infer_column(sample, declared_type(asked)), asked)
    if source.distinct is None:
        return Column(**source.fields)
    if asked.order is None and not keeps_levels(name, len(source.distinct) - 1, len(sample), options):
        return Column(**source.fields)
    distinct, counts = pl.Series(cells).unique(maintain_order=True), pl.Series(cells).unique_counts()
    column = with_all_levels(name, distinct, asked)
    if asked.order or (len(column.levels) == 2 and is_flag(column.levels)):
        return column
    if len(column.levels) > _MOST_LEVELS:
        return Column(**source.fields)
    totals = count_levels(name, distinct.to_list(), counts.to_list(), column.case_sensitive)[0]
    common = {level_hash(level, column) for level, count in totals.items() if count >= FEWEST_TO_SHOW}
    levels = [level for level in column.levels if level_hash(level, column) in common]
    rare = sorted({level_hash(level, column) for level in column.levels} - common)
    return column.model_copy(update={"levels": levels, "rare_levels": rare, "variants": {}} if rare else {})


def level_hash(level: str, column: Column) -> int:
    """Three bytes catch a slip in a rule, and are too few to tell what the level was."""
    key = normalized_key(level, column.case_sensitive).encode(errors="replace")
    return int.from_bytes(hashlib.sha256(key).digest()[:3])


def keeps_levels(name: str, n_levels: int, n_cells: int, options: TrainOptions) -> bool:
    """Whether a column that is no input is a plain category, and not one of names or ids."""
    is_id = name == options.holdout.group or may_be_repeated_id(name)
    return not is_id and n_levels <= min(_MOST_LEVELS, n_cells / 2)


def with_all_levels(name: str, distinct: pl.Series, asked: ColumnOptions) -> Column:
    source = raw_input(name, distinct, infer_column(distinct, "categorical"), asked)
    fields = with_levels(source, np.arange(len(distinct))).fields
    if len(levels := fields["levels"]) == 1:
        both = with_both_answers(levels)
        fields["levels"] = both if levels[0] in both or not asked.case_sensitive else levels
    return Column(**fields)
