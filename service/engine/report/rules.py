"""Every node of a tree as a rule, with how it fared in training and in validation."""

import math
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import polars as pl
from pydantic import Field, ValidationError

from service.engine.data.encoding import decode
from service.engine.data.preparation import labelled
from service.engine.explain.rules import describe
from service.engine.explain.schemas import Decision
from service.engine.model import Model
from service.engine.model.card import Result, StoredCounts
from service.engine.options import Label, Options
from service.engine.report.assess import has_training_rows, training_split
from service.engine.report.display import DisplayTree
from service.engine.report.metrics import ratio
from service.engine.report.spreadsheet import to_csv
from service.engine.tree.conditions import Conditions, cases_of, merge
from service.errors import Invalid

Flag = Literal["few_validation_rows", "rate_differs", "reversed"]

_MOST_NODES = 100_000
_FEW_ROWS = 20
_Z = 2.5758  # Chance alone passes this once in 100.
_LEAST_CHANGE = 0.1  # With enough rows any difference is significant, so it must also be this large.
_CLEAR_LIFT = 1.25


class RulesOptions(Options):
    max_depth: int | None = Field(default=None, ge=0, description="Leave out the deeper nodes.")


class Observed(Result):
    """The real outcomes of the rows that reach a node. Rates are weighted, and null without rows."""

    samples: float
    hit_rate: float | None = Field(default=None, description="The share of all rows that reach the node.")
    bad_rate: float | None = None
    lift: float | None = Field(default=None, description="The bad rate over that of all rows.")
    mean: float | None = Field(default=None, description="Of the target, in regression.")
    class_shares: list[float] | None = Field(default=None, description="In the order of `classes`.")


class Rule(Observed):
    """A rule's own counts and rates are those of the training rows."""

    node: int
    parent: int | None
    depth: int
    is_leaf: bool
    condition: str = Field(description="The step from the parent.")
    clauses: list[str] = Field(description="The alternatives that `condition` joins with `or`.")
    takes_missing: bool = Field(description="Whether the last clause is that the value is missing.")
    rule: str
    exact: bool = Field(description="False where surrogates or blends also bring rows with unknown values.")
    feature: str | None = Field(description="What the node splits on.")
    threshold: Label | None = Field(description="Its cut, if it has one that an edit can move.")
    prediction: Label
    risk: float | None
    decision: Decision | None
    validation: Observed | None
    flags: list[Flag] = Field(description="How the rule fails to hold up in validation.")


_NOT_IN_CSV = {*Observed.model_fields, "validation", "clauses", "takes_missing"}
_CSV_FIELDS = [name for name in Rule.model_fields if name not in _NOT_IN_CSV]


class Rules(Result):
    items: list[Rule] = Field(description="Depth first.")
    classes: list[Label]
    in_sample: bool = Field(description="The `validation` figures are of a table that has training rows.")
    approximate: bool = Field(description="These are an ensemble's summary tree's rules, not its own.")
    fidelity: float | None


def rules(model: Model, options: RulesOptions, frame: Any = None) -> Rules:
    """List the nodes as rules. A labelled `frame` takes the place of the validation rows."""
    display = DisplayTree(model)
    nodes = display.nodes(options.max_depth, _MOST_NODES)
    held, in_sample = _held_out(display, frame)
    items = [_rule(display, path, held) for path in _paths(display, nodes)]
    fidelity = display.fidelity
    return Rules(
        items=items,
        classes=model.classes,
        in_sample=in_sample,
        approximate=fidelity is not None,
        fidelity=fidelity,
    )


class _Path(NamedTuple):
    node: int
    step: Conditions  # from the parent
    merged: Conditions
    texts: dict[int, str]  # of each merged condition, since a step changes only one


def _paths(display: DisplayTree, nodes: list[int]) -> Iterator[_Path]:
    """Yield the path to each of `nodes`, which must go depth first from the root."""
    above = [_Path(0, {}, {}, {})]
    yield above[0]
    for node in nodes[1:]:
        del above[display.tree.depths[node] :]
        feature, _ = step = display.entry(node)
        merged = merge([step], above[-1].merged)
        text = describe({feature: merged[feature]}, display.model.columns)
        above.append(_Path(node, dict([step]), merged, above[-1].texts | {feature: text}))
        yield above[-1]


def _held_out(display: DisplayTree, frame: Any) -> tuple[StoredCounts | None, bool]:
    model = display.model
    if frame is None:
        return model.evaluation.validation_nodes if model.evaluation else None, False
    if own := training_split(model, frame):
        return display.count(own[1] or own[0]), own[1] is None
    sample = labelled(model.columns, model.target, model.options, frame)
    return display.count(sample), has_training_rows(model, sample)


def _rule(display: DisplayTree, path: _Path, held: StoredCounts | None) -> Rule:
    model, tree, node = display.model, display.tree, path.node
    trained = _observed(model, display.training, node) or Observed(samples=tree.nodes["samples"][node])
    validated = _observed(model, held, node)
    feature, threshold = (None, None) if tree.is_leaf[node] else _split(display, node)
    clauses, is_judged = display.clauses(path.step), trained.hit_rate and trained.samples
    return Rule(
        **vars(trained),
        node=node,
        parent=tree.parents[node] if node else None,
        depth=tree.depths[node],
        is_leaf=tree.is_leaf[node],
        condition=" or ".join(clauses),
        clauses=clauses,
        takes_missing=any(condition.missing for condition in path.step.values()),
        rule=" and ".join(path.texts.values()) or "true",
        exact=not any(condition.partly for condition in path.merged.values()),
        feature=feature,
        threshold=threshold,
        prediction=display.prediction(node),
        risk=display.risk(node),
        decision=display.decision(node),
        validation=validated,
        flags=_flags(display, node, trained, validated) if validated and is_judged else [],
    )


def _split(display: DisplayTree, node: int) -> tuple[str, Label | None]:
    feature, _, ranges = cases_of(display.tree, display.tree.nodes["first_test"][node])
    column = display.model.columns[feature]
    return column.name, decode(column, ranges["value"].item(0)) if len(ranges) == 2 else None


def _observed(model: Model, counts: StoredCounts | None, node: int) -> Observed | None:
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


def _flags(display: DisplayTree, node: int, trained: Observed, validated: Observed) -> list[Flag]:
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


def rules_csv(found: Rules) -> bytes:
    """Write a row for each rule, without the columns that this kind of model leaves empty."""
    rows = []
    for rule in found.items:
        row = {name: getattr(rule, name) for name in _CSV_FIELDS}
        row |= {
            "flags": " ".join(rule.flags),
            "threshold": None if rule.threshold is None else str(rule.threshold),
        }
        row |= _cells(rule, "", found.classes) | _cells(rule.validation, "validation_", found.classes)
        rows.append(row | ({"approximate": True, "fidelity": found.fidelity} if found.approximate else {}))
    frame = pl.DataFrame(rows, infer_schema_length=None)
    return to_csv(frame.select(pl.exclude(pl.Null)))


def _cells(observed: Observed | None, prefix: str, classes: list[Label]) -> dict[str, Any]:
    if observed is None:
        return {}
    cells = {name: getattr(observed, name) for name in Observed.model_fields}
    shares = cells.pop("class_shares")
    if len(classes) > 2 and shares:
        cells |= {f"share_{label}": share for label, share in zip(classes, shares, strict=True)}
    return {prefix + name: cell for name, cell in cells.items()}
