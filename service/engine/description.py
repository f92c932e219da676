"""How a model describes itself: its card, and what a caller must send."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import Field

from service.engine.card import Finding, Training
from service.engine.data.column import Column
from service.engine.data.encoding import decode
from service.engine.data.holdout import DEFAULT_FOLDS
from service.engine.data.notice import Notice
from service.engine.data.repeats import Grouping
from service.engine.evidence import Metrics
from service.engine.explain.reasons import says_otherwise
from service.engine.explain.schemas import Value
from service.engine.files.kinds import ColumnType
from service.engine.options import ColumnOptions, Direction, Label, Policy, TrainOptions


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


class ValidationSummary(Finding):
    method: Literal["fraction", "time", "dataset", "folds", "none"]
    training_rows: int
    validation_rows: int = Field(description="With `folds`, every training row is held out once.")
    folds: int | None
    column: str | None
    start: Label | None = Field(alias="from")
    group: str | None = Field(description="Rows that share a value of this column were kept together.")
    copies: int = Field(description="Rows that repeat another, and were kept with it.")
    groups: int | None = Field(description="How many groups the rows make, if any were kept together.")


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
    validation: ValidationSummary | None = None
    metrics: Metrics | None
    summary_tree: SummaryTree | None


def summarised_validation(options: TrainOptions, grouping: Grouping, metrics: Metrics) -> ValidationSummary:
    asked, on = options.holdout, metrics["measured_on"]
    held_out = "time" if asked.column is not None else "fraction" if asked.dataset is None else "dataset"
    method = {"validation": held_out, "cross_validation": "folds"}.get(on, "none")
    units = grouping.groups or metrics["rows"]
    return ValidationSummary.model_validate(
        {
            "method": method,
            "training_rows": metrics.get("training", metrics)["rows"],
            "validation_rows": 0 if method == "none" else metrics["rows"],
            "folds": (asked.folds or min(DEFAULT_FOLDS, units)) if method == "folds" else None,
            "column": asked.column,
            "from": asked.start,
            **dict(grouping),
        }
    )


def unused_texts(columns: Sequence[Column], directions: Sequence[Direction | None]) -> list[Notice]:
    return [
        Notice(
            code="reason_contradicted",
            feature=column.name,
            detail=f"The `reason` of `{column.name}` is not given, since its `direction` is {direction} "
            "and its text says the opposite. Move it to `reason.low` or `reason.high`.",
        )
        for column, direction in zip(columns, directions, strict=True)
        if says_otherwise(column, direction)
    ]


def input_of(column: Column, used: bool, direction: Direction | None) -> Input:
    low, high = (None if bound is None else decode(column, bound) for bound in (column.low, column.high))
    return Input(
        **{name: getattr(column, name) for name in ColumnOptions.model_fields if name != "direction"},
        direction=direction,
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
