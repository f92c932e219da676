"""Recorded decisions beside their outcomes, and the table that a model can learn from."""

import json
from collections.abc import Collection, Container, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from service.engine.data.column import Column
from service.engine.data.outcomes import Labels
from service.engine.data.parsing import distinct_cells, parse
from service.engine.files.cells import series_of
from service.engine.files.item_series import items_series
from service.engine.jit import Array
from service.errors import Invalid

_OWN_COLUMNS = ("reference", "created_at", "model", "risk", "decision", "decided_by", "rules", "amount")


class DecisionLog(NamedTuple):
    """Each part has a row for each decision, oldest first."""

    # `_OWN_COLUMNS`, `grade`, and `outcome` as it was stored. `rules` are joined by semicolons.
    answers: pl.DataFrame
    fields: pl.DataFrame  # what was recorded of each record
    outputs: Array  # as they were given: the classes' probabilities, or one column of values
    predicted: Array  # a class's position, or the value
    is_mature: Array

    def labels(self, known: Labels) -> pl.Series:
        """Return each loan's label. A young one has none, or early defaults would count and no early good."""
        distinct, codes = distinct_cells(self.answers["outcome"])
        found = [None if text is None else known.find(text) for text in distinct]
        return series_of(known.target.name, found).gather(np.where(self.is_mature, codes, len(found) - 1))


def as_dataset(log: DecisionLog, known: Labels, inputs: Collection[str]) -> tuple[pl.DataFrame, list[str]]:
    """Return the table, and those of its columns that are neither `inputs` nor the target."""
    columns = log.fields.to_dict() | {known.target.name: log.labels(known)}
    own = {apart_from(columns, name): log.answers[name] for name in _OWN_COLUMNS}
    table = pl.DataFrame(own | columns)
    return table, [name for name in table.columns if name not in inputs and name != known.target.name]


def without_open_loans(dataset: pl.DataFrame, target: str) -> pl.DataFrame:
    """Drop the approved rows that have no label yet, which an update would take for declined ones.

    The days after the last label go whole, or their declined rows would stay without their approved ones.
    """
    days, decisions = (dataset.to_series(_OWN_COLUMNS.index(name)) for name in ("created_at", "decision"))
    is_labelled = dataset[target].is_not_null()
    if not is_labelled.any():
        return dataset
    is_mature = days <= days.filter(is_labelled).max()
    return dataset.filter(is_labelled | (is_mature & decisions.is_in(["review", "decline"])))


def apart_from(names: Container[str], name: str) -> str:
    """Rename a log column that clashes with a field, which must keep its name to be evaluated."""
    while name in names:
        name = f"whytree_{name}"
    return name


def field_cells(records: Sequence[Mapping[str, Any]], name: str, column: Column | None) -> pl.Series:
    """Return one field of the records, with numbers, dates and items as `column` read them."""
    values = [record.get(name) for record in records]
    kinds = set(map(type, values)) - {type(None)}
    if column is None or column.type == "categorical":
        are_flat = kinds.isdisjoint((list, dict))
        return series_of(
            name,
            values if are_flat else [json.dumps(own) if type(own) in (list, dict) else own for own in values],
        )
    if column.type == "items":  # A cell that only `watch` rules read may be unreadable.
        return items_series(values, column.separator, lambda row, fault: None)
    if column.type == "numeric" and kinds <= {int, float}:
        with suppress(OverflowError):
            return pl.Series(np.array(values, float), nan_to_null=True)
    numbers = pl.Series([_parsed(value, column) for value in values], dtype=pl.Float64).fill_nan(None)
    return numbers.cast(pl.Int32).cast(pl.Date) if column.type == "date" else numbers


def _parsed(value: Any, column: Column) -> float | None:
    """A field that only `watch` rules read may be unreadable, and was then taken for a null."""
    try:
        return parse(value, column)
    except Invalid:
        return None
