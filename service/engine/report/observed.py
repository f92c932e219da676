"""The real outcomes of the rows that reach a node, and how they fail to hold up in validation."""

import math
from typing import Any, Literal

from pydantic import Field, ValidationError

from service.engine.model import Model
from service.engine.model.card import Result, StoredCounts
from service.engine.report.display import DisplayTree
from service.engine.report.metrics import ratio
from service.errors import Invalid

Flag = Literal["few_validation_rows", "rate_differs", "reversed"]

_FEW_ROWS = 20
_Z = 2.5758  # Chance alone passes this once in 100.
_LEAST_CHANGE = 0.1  # With enough rows any difference is significant, so it must also be this large.
_CLEAR_LIFT = 1.25


class Observed(Result):
    """The real outcomes of the rows that reach a node. Rates are weighted, and null without rows."""

    samples: float
    hit_rate: float | None = Field(default=None, description="The share of all rows that reach the node.")
    bad_rate: float | None = None
    lift: float | None = Field(default=None, description="The bad rate over that of all rows.")
    mean: float | None = Field(default=None, description="Of the target, in regression.")
    class_shares: list[float] | None = Field(default=None, description="In the order of `classes`.")


def observed(model: Model, counts: StoredCounts | None, node: int) -> Observed | None:
    if counts is None:
        return None
    try:
        return Observed(**_rates(model, counts, node))
    except (ZeroDivisionError, ValidationError):  # Only a file that was edited by hand gives no finite rate.
        detail = (
            f"The model's counts at node {node} contradict each other. Import an export that is unchanged."
        )
        raise Invalid("inconsistent_counts", detail) from None


def _rates(model: Model, counts: StoredCounts, node: int) -> dict[str, Any]:
    weight, positive = counts.weight[node], model.target.positive_index
    fields: dict[str, Any] = {"samples": counts.samples[node], "hit_rate": weight / counts.weight[0]}
    if weight:
        means = [total / weight for total in counts.totals[node]]
        fields |= {"class_shares": means} if model.target.classes else {"mean": means[0]}
        if positive is not None:
            overall = counts.totals[0][positive] / counts.weight[0]
            fields |= {"bad_rate": means[positive], "lift": ratio(means[positive], overall)}
    return fields


def flags_of(display: DisplayTree, node: int, trained: Observed, validated: Observed | None) -> list[Flag]:
    if not (validated and trained.hit_rate and trained.samples):
        return []
    if validated.samples < _FEW_ROWS:
        return ["few_validation_rows"]
    before, now, deviation, scale = _compared(display, node, trained, validated)
    noise = deviation * math.sqrt(1 / trained.samples + 1 / validated.samples)
    flags: list[Flag] = []
    if abs(now - before) > max(_Z * noise, _LEAST_CHANGE * scale):
        flags.append("rate_differs")
    if (
        trained.lift is not None
        and validated.lift is not None
        and before * validated.samples >= 5 * trained.lift
    ):
        # With under five bad rows expected at the overall rate, either side of it is an accident.
        rose, fell = trained.lift >= _CLEAR_LIFT, trained.lift <= 1 / _CLEAR_LIFT
        if (rose and validated.lift <= 1) or (fell and validated.lift >= 1):
            flags.append("reversed")
    return flags


def _compared(
    display: DisplayTree, node: int, trained: Observed, validated: Observed
) -> tuple[float, float, float, float]:
    """Return the rate or mean in training and in validation, one row's deviation, and a change's scale."""
    if trained.class_shares and validated.class_shares:
        positive = display.model.target.positive_index
        watched = display.labels[node] if positive is None else positive
        before, now = trained.class_shares[watched], validated.class_shares[watched]
        pooled = (before * trained.samples + now * validated.samples) / (trained.samples + validated.samples)
        return before, now, math.sqrt(max(pooled * (1 - pooled), 0)), before
    # A small leaf's own variance is too low, so the model's error is a floor.
    error = display.model.evaluation.metrics.get("rmse", 0.0) if display.model.evaluation else 0.0
    deviation = max(math.sqrt(max(display.tree.nodes["impurity"][node], 0)), error)
    return trained.mean or 0.0, validated.mean or 0.0, deviation, deviation
