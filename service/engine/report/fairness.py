"""How decisions fall on the groups of a protected column, and which inputs stand in for that column."""

import math
from typing import NamedTuple

import numpy as np
from pydantic import Field

from service.engine.data.column import Column
from service.engine.data.frames import Table, take
from service.engine.data.parsing import infer_column
from service.engine.jit import Array
from service.engine.model import Model
from service.engine.model.card import Figures, Result
from service.engine.report.groups import Parts, by_range, rows_by_value, settings_of, values_of, with_deciles
from service.engine.report.intervals import Interval, bad_rate_interval, rate_interval
from service.engine.report.metrics import Outcomes, compute_metrics, ratio
from service.engine.report.proxies import FEWEST_ROWS, BinnedFields, Proxy
from service.errors import Invalid


class FairGroup(Result):
    """A positive is a row that is not approved. The error rates and all after them need labels."""

    value: str | None
    rows: int
    share: float
    approval_rate: float | None = Field(description="Null unless the target has two classes.")
    impact_ratio: float | None = Field(description="The approval rate over that of the `reference`.")
    false_positive_rate: float | None = Field(description="The share of good rows that are not approved.")
    false_negative_rate: float | None = Field(description="The share of bad rows that are approved.")
    bad_rate: float | None
    mean_risk: float | None = Field(description="Close to `bad_rate` if the model is calibrated here.")
    metrics: Figures = Field(description="Of the labelled rows.")
    intervals: dict[str, Interval] = Field(description="Of `approval_rate`, `impact_ratio` and `bad_rate`.")


class Fairness(Result):
    column: str
    detail: str | None = Field(default=None, description="Why it could not be measured.")
    reference: str | None = Field(default=None, description="The best-approved group of 30 rows or more.")
    groups: list[FairGroup] = []
    proxies: list[Proxy] = Field(default=[], description="Inputs that stand in for it, the strongest first.")
    against: list[FairGroup] | None = Field(default=None, description="Under the other version.")


class Decided(NamedTuple):
    model: Model
    outcomes: Outcomes
    approved: Array
    has_error_rates: bool = True


def fairness_of(table: Table, rows: Array, ours: Decided, theirs: Decided | None) -> list[Fairness]:
    """Measure each column that either version protects. `rows` are the decided rows' positions in `table`."""
    owners = {name: own.model for own in (theirs, ours) if own for name in own.model.options.protected}
    found, inputs = [], None
    for name, owner in owners.items():
        try:
            parts = _groups_of(owner, table, rows, name)
        except Invalid as error:
            found.append(Fairness(column=name, detail=error.detail))
            continue
        inputs = inputs or BinnedFields(ours.model, table, rows, ours.outcomes)
        reference, groups = _compared(parts, ours)
        other = _compared(parts, theirs)[1] if theirs else None
        found.append(
            Fairness(
                column=name, reference=reference, groups=groups, proxies=inputs.proxies(parts), against=other
            )
        )
    return found


def _groups_of(model: Model, table: Table, rows: Array, name: str) -> Parts:
    if name not in table.names:
        raise Invalid("unknown_column", f"These rows have no column `{name}`.")
    if infer_column(take(table[name], rows)).type == "date":  # Months of birth would be too many to compare.
        days = values_of(table, rows, name, "date")
        parts = by_range(with_deciles(Column(name=name, type="date"), days), days)
    else:
        parts = rows_by_value(table, rows, name, asked=settings_of(model, name))
    if all(value is None for value, _ in parts):
        raise Invalid("no_rows", f"No row has a value of `{name}`.")
    return parts


def _compared(parts: Parts, decided: Decided) -> tuple[str | None, list[FairGroup]]:
    """Return the reference and the groups. Rows with no value are no group to hold others to."""
    groups = [_group(value, members, decided) for value, members in parts]
    eligible = [own for own in groups if own.value is not None and own.rows >= FEWEST_ROWS]
    best = max(eligible, key=lambda group: group.approval_rate or 0, default=None)
    if best is None or not best.approval_rate:
        return None, groups
    return best.value, [_with_impact(group, best) for group in groups]


def _group(value: str | None, members: Array, decided: Decided) -> FairGroup:
    own, approved = decided.outcomes[members], decided.approved[members]
    metrics, is_risk = compute_metrics(own.labelled), own.positive is not None
    labelled = own.weight * ~np.isnan(own.actual) * (is_risk and decided.has_error_rates)
    good, bad = labelled * ~own.is_bad, labelled * own.is_bad
    intervals = {
        "approval_rate": rate_interval(approved, own.weight, own.clusters),
        "bad_rate": bad_rate_interval(own),
    }
    return FairGroup(
        value=value,
        rows=len(members),
        share=own.total_weight / decided.outcomes.total_weight,
        approval_rate=own.mean(approved) if is_risk else None,
        impact_ratio=None,
        false_positive_rate=ratio(good[~approved].sum(), good.sum()),
        false_negative_rate=ratio(bad[approved].sum(), bad.sum()),
        bad_rate=metrics.get("bad_rate"),
        mean_risk=metrics.get("mean_risk"),
        metrics=metrics,
        intervals={name: interval for name, interval in intervals.items() if interval and is_risk},
    )


def _with_impact(group: FairGroup, best: FairGroup) -> FairGroup:
    """The ratio's interval joins those of its two rates on the log scale (MOVER)."""
    rate, most, intervals = group.approval_rate or 0.0, best.approval_rate or 1.0, dict(group.intervals)
    own, other = intervals.get("approval_rate"), best.intervals.get("approval_rate")
    if group is not best and own and other and other.low:
        low, high = 0.0, own.high / other.low
        if own.low:
            low = rate / most / math.exp(math.hypot(math.log(rate / own.low), math.log(other.high / most)))
            high = rate / most * math.exp(math.hypot(math.log(own.high / rate), math.log(most / other.low)))
        intervals["impact_ratio"] = Interval(low=low, high=high)
    return group.model_copy(update={"impact_ratio": rate / most, "intervals": intervals})
