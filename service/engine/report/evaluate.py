"""Evaluate a model on a table: its metrics, its decisions, and how they compare with another version's."""

from operator import not_
from typing import Any

import polars as pl
from pydantic import Field

from service.engine.conditions.evaluator import TRUE, UNKNOWN
from service.engine.data.frames import Table
from service.engine.explain.schemas import Decision
from service.engine.jit import Array
from service.engine.model import Model
from service.engine.model.card import Figures, Measured, Result
from service.engine.report.breakdowns import (
    Band,
    Comparison,
    Cutoff,
    RowSet,
    RuleHits,
    bands,
    by_decision,
    compare,
    cutoffs,
    funnel,
)
from service.engine.report.differences import differences
from service.engine.report.evaluate_options import EvaluateOptions as EvaluateOptions
from service.engine.report.evaluate_options import as_judged
from service.engine.report.fairness import Decided, Fairness, fairness_of
from service.engine.report.intervals import Intervals, Pair, intervals_of
from service.engine.report.judging import Judged, Judgement, judge, read_amounts
from service.engine.report.metrics import Outcomes, compute_metrics
from service.engine.report.profit import Approvals, Payoffs, Profit, profit_of
from service.interactive import Progress, unwatched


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


def evaluate(
    model: Model,
    frame: Any,
    options: EvaluateOptions,
    against: Model | None = None,
    progress: Progress = unwatched,
    needs_labels: bool = True,
) -> Evaluation:
    """Without `needs_labels`, a table with no labels is accepted even if it gives only decisions."""
    return evaluation_of(*_judgement(model, frame, options, against, progress, needs_labels), options)


def evaluate_with_differences(
    model: Model,
    frame: Any,
    options: EvaluateOptions,
    against: Model | None = None,
    progress: Progress = unwatched,
) -> tuple[Evaluation, pl.DataFrame | None]:
    """Return the evaluation, and with `against`, the rows that the two versions answer differently."""
    table, found = _judgement(model, frame, options, against, progress)
    rows = differences(table, found.rows, found.ours, found.theirs, options.keep) if found.theirs else None
    return evaluation_of(table, found, options), rows


def _judgement(
    model: Model,
    frame: Any,
    options: EvaluateOptions,
    against: Model | None,
    progress: Progress,
    needs_labels: bool = True,
) -> tuple[Table, Judgement]:
    table = Table(frame)
    model, against, needs_labels = as_judged(model, table.names, options, against, needs_labels)
    progress(0.0, "scoring")
    found = judge(model, against, frame, options.subset, needs_labels, bool(options.profit or options.policy))
    progress(0.7, "measuring")
    return table, found


def evaluation_of(table: Table, found: Judgement, options: EvaluateOptions) -> Evaluation:
    amounts = None if options.amount is None else read_amounts(table, found, options.amount)
    # These three count every applicant, whatever the amount.
    fairness = _fairness(table, found.applicants or found)
    profit = _profit(found, options.profit, amounts) if options.profit else None
    n_unlabelled = len(found.rows) - found.ours.outcomes.labelled.n_rows()
    found = found if amounts is None else found.by_amount(amounts)
    ours, theirs, model = found.ours, found.theirs, found.ours.model
    outcomes, scale, rules = ours.outcomes, model.predictor.scale, model.rulebook.rules
    hits, is_risk = ours.truths == TRUE, outcomes.positive is not None
    ruled = ours.ruled(with_warnings=bool(options.policy)) if rules or options.policy else None
    parts = options.groups_in(table, found.rows, model)
    groups = [(value, members, outcomes[members]) for value, members in parts]
    return Evaluation(
        metrics=ours.metrics,
        in_sample=ours.metrics["in_sample"],
        unlabelled_rows=n_unlabelled,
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
