"""Evaluate a model on a table: its metrics, its decisions, and how they compare with another version's."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import not_
from typing import Any, Literal, Self, TypeAlias

import polars as pl
from pydantic import Field, field_serializer, model_validator

from service.engine.conditions.evaluator import TRUE, UNKNOWN
from service.engine.data.frames import Table, require_columns
from service.engine.explain.schemas import Decision
from service.engine.jit import Array
from service.engine.model import Model
from service.engine.model.card import Figures, Measured, Result
from service.engine.options import Options, PolicyChange
from service.engine.report.breakdowns import (
    Band,
    Cutoff,
    RowSet,
    RuleHits,
    bands,
    by_decision,
    compare,
    cutoffs,
    funnel,
)
from service.engine.report.breakdowns import Comparison as Comparison
from service.engine.report.differences import differences
from service.engine.report.fairness import Decided, Fairness, fairness_of
from service.engine.report.groups import Bins, Parts, Period, rows_by_value, settings_of
from service.engine.report.intervals import Intervals, Pair, intervals_of
from service.engine.report.judging import Judged, Judgement, judge, read_amounts
from service.engine.report.metrics import Outcomes, compute_metrics
from service.engine.report.profit import Approvals, Payoffs, Profit, profit_of
from service.errors import Invalid

Progress: TypeAlias = Callable[[float, str], None]


class EvaluateOptions(Options):
    subset: Literal["validation", "train", "all"] | None = Field(
        default=None,
        description="Which rows of the model's own dataset. The default is what it was validated on.",
    )
    by: str | None = Field(default=None, description="A column to give figures for each value of.")
    period: Period | None = Field(default=None, description="For a date in `by`. The default is `month`.")
    bins: Bins = None
    amount: str | None = Field(
        default=None, description="A column, such as exposure, that weights every figure."
    )
    rules: bool = Field(default=True, description="False leaves out the rules of both versions' policies.")
    profit: Payoffs | None = None
    keep: list[str] = Field(default=[], description="Columns to copy to the rows on which `against` differs.")
    policy: PolicyChange | None = Field(
        default=None, description="A change to try, as `revise` takes it. No version is stored."
    )

    @field_serializer("policy")
    def _only_what_was_given(self, policy: PolicyChange | None) -> dict[str, Any] | None:
        """A field that was left out must not come back as a null, which would remove it."""
        return policy.model_dump(mode="json", exclude_unset=True) if policy else None

    def tried_on(self, model: Model) -> Model:
        return model.revised(self.policy) if self.policy else model

    @model_validator(mode="after")
    def _divides_one_way(self) -> Self:
        if self.period and self.by is None:
            raise ValueError("`period` needs `by`, the column of dates")
        if self.bins and (self.by is None or self.period):
            raise ValueError("`bins` needs `by`, a column of numbers, and no `period`")
        return self


class Group(Result):
    value: str | None
    share: float
    in_sample: bool
    unlabelled_rows: int = 0
    metrics: Figures
    decisions: dict[Decision, RowSet] | None = Field(default=None, description="Shares are of the group.")
    against: Figures | None = None


class Sampled(Result):
    """Every other figure is of all the rows."""

    rows: int = Field(description="How many rows were drawn at random.")
    fields: list[str] = Field(description="The fields that were measured on those rows alone.")


class Evaluation(Result):
    metrics: Measured
    in_sample: bool = Field(description="Some of the rows are training rows, so the figures flatter.")
    unlabelled_rows: int = Field(
        default=0, description="They count in the shares of decisions, and in no rate of bad outcomes."
    )
    amount: str | None = None
    bands: list[Band] | None = None
    cutoffs: list[Cutoff] | None = None
    decisions: dict[Decision, RowSet] | None = Field(default=None, description="Under the model's policy.")
    rules: list[RuleHits] | None = Field(default=None, description="The funnel of the policy's rules.")
    groups: list[Group] | None = None
    against: Comparison | None = None
    intervals: Intervals | None = Field(default=None, description="For two classes, and rows with labels.")
    profit: Profit | None = None
    fairness: list[Fairness] = Field(default=[], description="An entry for each protected column.")
    sample: Sampled | None = Field(default=None, exclude_if=not_, description="Only for a large folder.")


def check_evaluation(
    model: Model,
    options: EvaluateOptions,
    names: Sequence[str],
    against: Model | None,
    needs_labels: bool = True,
) -> None:
    """Raise the errors that the table's column names already show."""
    other = against or model
    needed: list[tuple[str | None, str | None]] = [
        ("by", options.by),
        ("amount", options.amount),
        *(("keep", name) for name in options.keep),
    ]
    if options.profit or (needs_labels and not _has_use_without_labels(model, names, against)):
        needed.append((None, model.target.name))
    needed += [(None, column.name) for column in (*model.inputs, *other.inputs)]
    require_columns(needed, names, [column.name for column in model.inputs])
    for own in (model, other) if options.rules else ():
        if lacking := [each.field for each in own.fields if not each.optional and each.field not in names]:
            detail = (
                f"A rule reads `{lacking[0]}`, which the table lacks. Add that column, "
                'or set "rules": false to judge the model and its cut-offs alone.'
            )
            raise Invalid("unknown_column", detail, field=lacking[0])
    check_comparable(model, other)
    if options.keep and against is None:
        detail = "`keep` needs `against`, since it names columns for the rows on which two versions differ."
        raise Invalid("invalid_option", detail, field="keep")
    if options.profit and model.target.positive_class is None:
        raise Invalid("needs_two_classes", "`profit` needs a target with two classes.", field="profit")
    if options.profit and model.options.positive_class is None:
        detail = (
            f"`profit` needs the bad outcome stated, and `{model.target.positive_class}` was only guessed. "
            "Train with `based_on` this version and `positive_class`."
        )
        raise Invalid("positive_class_needed", detail, field="profit")


def _has_use_without_labels(model: Model, names: Sequence[str], against: Model | None) -> bool:
    """Whether there are two versions' answers to compare, or fairness to measure."""
    return against is not None or any(name in names for name in model.options.protected)


def check_comparable(model: Model, other: Model) -> None:
    if (other.classes, other.target.positive_class) != (model.classes, model.target.positive_class):
        detail = "`against` has other classes or another positive class, so the two cannot be compared."
        raise Invalid("not_comparable", detail, field="against")


def evaluate(
    model: Model,
    frame: Any,
    options: EvaluateOptions,
    against: Model | None = None,
    progress: Progress = lambda fraction, stage: None,
    needs_labels: bool = True,
) -> Evaluation:
    """Without `needs_labels`, a table with no labels is accepted even if it gives only decisions."""
    return evaluation_of(
        Table(frame), _judgement(model, frame, options, against, progress, needs_labels), options
    )


def evaluate_with_differences(
    model: Model,
    frame: Any,
    options: EvaluateOptions,
    against: Model | None = None,
    progress: Progress = lambda fraction, stage: None,
) -> tuple[Evaluation, pl.DataFrame | None]:
    """Return the evaluation, and with `against`, the rows that the two versions answer differently."""
    table, found = Table(frame), _judgement(model, frame, options, against, progress)
    rows = differences(table, found.rows, found.ours, found.theirs, options.keep) if found.theirs else None
    return evaluation_of(table, found, options), rows


def _judgement(
    model: Model,
    frame: Any,
    options: EvaluateOptions,
    against: Model | None,
    progress: Progress,
    needs_labels: bool = True,
) -> Judgement:
    model, against, needs_labels = as_judged(model, Table(frame).names, options, against, needs_labels)
    progress(0.0, "scoring")
    found = judge(model, against, frame, options.subset, needs_labels, bool(options.profit or options.policy))
    progress(0.7, "measuring")
    return found


def as_judged(
    model: Model,
    names: Sequence[str],
    options: EvaluateOptions,
    against: Model | None,
    needs_labels: bool = True,
) -> tuple[Model, Model | None, bool]:
    """Check the request. Return the versions as the options change them, and whether labels are needed."""
    model = options.tried_on(model)
    needs_labels = bool(options.profit) or (
        needs_labels and not _has_use_without_labels(model, names, against)
    )
    check_evaluation(model, options, names, against, needs_labels)
    if not options.rules:
        model, against = _without_rules(model), against and _without_rules(against)
    return model, against, needs_labels


def _without_rules(model: Model) -> Model:
    policy = model.options.policy and model.options.policy.model_copy(update={"rules": []})
    return replace(model, options=model.options.model_copy(update={"policy": policy}))


def evaluation_of(table: Table, found: Judgement, options: EvaluateOptions) -> Evaluation:
    amounts = None if options.amount is None else read_amounts(table, found, options.amount)
    # These two count every applicant, whatever the amount.
    fairness, profit = (
        _fairness(table, found.applicants or found),
        _profit(found, options.profit, amounts) if options.profit else None,
    )
    found = found if amounts is None else found.by_amount(amounts)
    ours, theirs, model = found.ours, found.theirs, found.ours.model
    outcomes, scale, rules, hits = (
        ours.outcomes,
        model.predictor.scale,
        model.rulebook.rules,
        ours.truths == TRUE,
    )
    is_risk = outcomes.positive is not None
    ruled = ours.ruled(with_warnings=bool(options.policy)) if rules or options.policy else None
    parts: Parts = []
    if options.by is not None:
        parts = rows_by_value(
            table, found.rows, options.by, options.period, options.bins, settings_of(model, options.by)
        )
    groups = [(value, members, outcomes[members]) for value, members in parts]
    return Evaluation(
        metrics=ours.metrics,
        in_sample=ours.metrics["in_sample"],
        unlabelled_rows=found.unlabelled_rows,
        amount=options.amount,
        bands=bands(outcomes.labelled, scale) if is_risk and ours.metrics["rows"] else None,
        cutoffs=cutoffs(outcomes, ruled, scale) if is_risk else None,
        decisions=None if ours.decisions is None else by_decision(outcomes, ours.decisions),
        rules=funnel(outcomes, rules, hits, ours.truths == UNKNOWN) if rules else None,
        groups=[_group(*group, ours, theirs) for group in groups] if groups else None,
        against=compare(outcomes, ours.verdicts, theirs.verdicts, theirs.metrics) if theirs else None,
        intervals=intervals_of(
            outcomes,
            ours.decisions,
            {rule.id: own for rule, own in zip(rules, hits.T, strict=True)},
            [own for _, _, own in groups] if groups else None,
            _pair(ours, theirs) if theirs else None,
            found.group,
        ),
        profit=profit,
        fairness=fairness,
    )


def _fairness(table: Table, found: Judgement) -> list[Fairness]:
    ours, theirs = found.ours, found.theirs
    other = Decided(theirs.model, theirs.outcomes, theirs.verdicts.accepted) if theirs else None
    return fairness_of(table, found.rows, Decided(ours.model, ours.outcomes, ours.verdicts.accepted), other)


def _pair(ours: Judged, theirs: Judged) -> Pair:
    in_sample = ours.metrics["in_sample"] or theirs.metrics["in_sample"]
    return Pair(ours.outcomes, theirs.outcomes, ours.verdicts, theirs.verdicts, in_sample)


def _profit(found: Judgement, payoffs: Payoffs, amounts: Array | None) -> Profit:
    ours, theirs = found.ours, found.theirs
    approvals = Approvals(
        *(own.verdicts.accepted if own and own.model.options.policy else None for own in (ours, theirs))
    )
    ruled, scale = ours.ruled(with_warnings=True), ours.model.predictor.scale
    return profit_of(ours.outcomes, amounts, payoffs, ruled, approvals, ours.metrics["in_sample"], scale)


def _group(
    value: str | None, members: Array, outcomes: Outcomes, ours: Judged, theirs: Judged | None
) -> Group:
    return Group(
        value=value,
        share=outcomes.total_weight / ours.outcomes.total_weight,
        in_sample=bool(ours.learned[members].any()),
        unlabelled_rows=len(members) - len(outcomes.labelled.weight),
        metrics=compute_metrics(outcomes.labelled),
        decisions=None if ours.decisions is None else by_decision(outcomes, ours.decisions[members]),
        against=compute_metrics(theirs.outcomes[members].labelled) if theirs else None,
    )
