"""Every node of a tree, and every bin of a scorecard, as a rule with its training and validation rates."""

from collections.abc import Iterator
from itertools import repeat
from operator import not_
from typing import Any, NamedTuple

import polars as pl
from pydantic import Field

from service.engine.data.encoding import decode
from service.engine.data.preparation import labelled
from service.engine.data.sample import Sample
from service.engine.explain.rules import all_of, describe, subject
from service.engine.explain.schemas import Decision
from service.engine.model import Model
from service.engine.model.card import Result, StoredCounts
from service.engine.options import Label, Options
from service.engine.report.assess import has_training_rows, training_split
from service.engine.report.display import DisplayTree, bin_counts, bin_text, training_counts
from service.engine.report.observed import Flag, Observed, flags_of, observed
from service.engine.tree.conditions import Conditions, cases_of, merge
from service.engine.tree.document import require
from service.engine.tree.scorecard import Scorecard

_MOST_NODES = 100_000
_NO_SPLIT: dict[str, Any] = {"feature": None, "threshold": None}


class RulesOptions(Options):
    max_depth: int | None = Field(default=None, ge=0, description="Leave out the deeper nodes.")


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
    item: str | None = Field(default=None, exclude_if=not_, description="In a column of items, which one.")
    threshold: Label | None = Field(description="Its cut, if it has one that an edit can move.")
    prediction: Label
    risk: float | None
    decision: Decision | None
    validation: Observed | None
    flags: list[Flag] = Field(description="How the rule fails to hold up in validation.")


class BinRule(Observed):
    """A line of a scorecard. Its own counts and rates are those of the training rows."""

    feature: str
    item: str | None = Field(default=None, exclude_if=not_)
    rule: str
    points: int
    validation: Observed | None
    flags: list[Flag]


_NOT_IN_TABLE = {*Observed.model_fields, "validation", "clauses", "takes_missing"}


class Rules(Result):
    items: list[Rule] = Field(description="Depth first. A scorecard has `bins` instead.")
    classes: list[Label]
    in_sample: bool = Field(description="The `validation` figures are of a table that has training rows.")
    approximate: bool = Field(description="These are an ensemble's summary tree's rules, not its own.")
    fidelity: float | None
    bins: list[BinRule] | None = Field(default=None, description="A scorecard's own rules, which are exact.")


def rules(model: Model, options: RulesOptions, frame: Any = None) -> Rules:
    """List the nodes as rules. A labelled `frame` takes the place of the validation rows."""
    display = DisplayTree(model)
    sample, in_sample = (None, False) if frame is None else _held_out(model, frame)
    if card := model.predictor.scorecard:
        bins = list(_bins(display, card, sample))
        return Rules(
            items=[], classes=model.classes, in_sample=in_sample, approximate=False, fidelity=None, bins=bins
        )
    nodes = display.nodes(options.max_depth, _MOST_NODES)
    stored = model.evaluation.validation_nodes if model.evaluation else None
    held = stored if sample is None else display.count(sample)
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


def _held_out(model: Model, frame: Any) -> tuple[Sample, bool]:
    """Return the rows of a table that validate the model, and whether they include training rows."""
    if own := training_split(model, frame):
        return own[1] or own[0], own[1] is None
    sample = labelled(model.columns, model.target, model.options, frame)
    return sample, has_training_rows(model, sample)


def _bins(display: DisplayTree, card: Scorecard, sample: Sample | None) -> Iterator[BinRule]:
    model = display.model
    stored = model.evaluation.validation_bins if model.evaluation else None
    held = stored if sample is None else bin_counts(card, sample)
    sizes = [len(table.tree.nodes) for table in card.tables]
    require(
        not held or (len(held) == len(sizes) and all(map(StoredCounts.fits, held, sizes, repeat(2)))),
        "its counts of validation rows do not fit its tables",
    )
    for at, table in enumerate(card.tables):
        column, training = model.columns[table.feature], training_counts(table)
        for node, (condition, points) in enumerate(zip(table.conditions, table.points, strict=True), 1):
            trained = observed(model, training, node) or Observed(samples=0)
            validated = observed(model, held[at] if held else None, node)
            yield BinRule(
                **vars(trained),
                **subject(column),
                rule=bin_text(condition, column),
                points=points,
                validation=validated,
                flags=flags_of(display, node, trained, validated),
            )


def _rule(display: DisplayTree, path: _Path, held: StoredCounts | None) -> Rule:
    model, tree, node = display.model, display.tree, path.node
    trained = observed(model, display.training, node) or Observed(samples=tree.nodes["samples"][node])
    validated = observed(model, held, node)
    split = _NO_SPLIT if tree.is_leaf[node] else _split(display, node)
    clauses = display.clauses(path.step)
    return Rule(
        **vars(trained),
        node=node,
        parent=tree.parents[node] if node else None,
        depth=tree.depths[node],
        is_leaf=tree.is_leaf[node],
        condition=" or ".join(clauses),
        clauses=clauses,
        takes_missing=any(condition.missing for condition in path.step.values()),
        rule=all_of(path.texts.values()),
        exact=not any(condition.partly for condition in path.merged.values()),
        **split,
        prediction=display.prediction(node),
        risk=display.risk(node),
        decision=display.decision(node),
        validation=validated,
        flags=flags_of(display, node, trained, validated),
    )


def _split(display: DisplayTree, node: int) -> dict[str, Any]:
    feature, _, ranges = cases_of(display.tree, display.tree.nodes["first_test"][node])
    column = display.model.columns[feature]
    threshold = decode(column, ranges["value"].item(0)) if len(ranges) == 2 else None
    return {**subject(column), "threshold": threshold}


def rules_table(found: Rules) -> pl.DataFrame:
    """Return a row for each rule, or a scorecard's bin, without the columns that the model leaves empty."""
    rows, listed = [], found.bins or found.items
    names = [name for name in type(listed[0]).model_fields if name not in _NOT_IN_TABLE]
    is_approximate = found.approximate and not found.bins
    for rule in listed:
        row = {name: getattr(rule, name) for name in names} | {"flags": " ".join(rule.flags)}
        if row.get("threshold") is not None:
            row["threshold"] = str(row["threshold"])
        row |= _cells(rule, "", found.classes) | _cells(rule.validation, "validation_", found.classes)
        rows.append(row | ({"approximate": True, "fidelity": found.fidelity} if is_approximate else {}))
    frame = pl.DataFrame(rows, infer_schema_length=None)
    return frame.select(pl.exclude(pl.Null))


def _cells(rates: Observed | None, prefix: str, classes: list[Label]) -> dict[str, Any]:
    if rates is None:
        return {}
    cells = {name: getattr(rates, name) for name in Observed.model_fields}
    shares = cells.pop("class_shares")
    if len(classes) > 2 and shares:
        cells |= {f"share_{label}": share for label, share in zip(classes, shares, strict=True)}
    return {prefix + name: cell for name, cell in cells.items()}
