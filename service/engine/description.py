"""How a model describes itself: its card, and what a caller must send."""

import numpy as np
from pydantic import Field

from service.engine.card import Finding, Training
from service.engine.data.column import Column
from service.engine.data.encoding import decode
from service.engine.evidence import Metrics
from service.engine.explain.answers import Value
from service.engine.files.kinds import ColumnType
from service.engine.options import ColumnOptions, Label, Policy


class Input(ColumnOptions):
    name: str
    type: ColumnType
    used: bool = Field(description="Whether any tree reads it. A record must have it either way.")
    levels: list[str] | None = None
    low: Value | None = Field(None, description="The least value in the training rows.")
    high: Value | None = None
    missing_rate: float


class Schema(Finding):
    inputs: list[Input]
    example: dict[str, Value | None] = Field(description="A record of typical values.")


class SummaryTree(Finding):
    n_leaves: int
    fidelity: float = Field(description="R² against the ensemble's outputs.")


class Card(Training):
    task: str
    target: str
    classes: list[Label]
    positive_class: Label | None
    policy: Policy | None
    inputs: list[Input]
    n_trees: int
    n_leaves: int = Field(description="Of all the trees together.")
    depth: int = Field(description="Of the deepest tree.")
    metrics: Metrics | None
    summary_tree: SummaryTree | None


def input_of(column: Column, used: bool) -> Input:
    low, high = (None if bound is None else decode(column, bound) for bound in (column.low, column.high))
    return Input(
        **{name: getattr(column, name) for name in ColumnOptions.model_fields},
        name=column.name,
        used=used,
        levels=column.levels if column.type == "categorical" else None,
        low=low,
        high=high,
        missing_rate=column.missing_rate,
    )


def typical_value(column: Column) -> Value | None:
    """The commonest level, or the median."""
    if column.levels:
        return column.levels[np.argmax(column.counts[: len(column.levels)] or 0)]
    if not column.percentiles:
        return decode(column, column.special[0]) if column.special else None
    median = column.percentiles[len(column.percentiles) // 2]
    return decode(column, median if column.decimals is None else round(median, column.decimals))
