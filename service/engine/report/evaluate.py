"""Evaluate a model on a table whose outcomes are known."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np
from pydantic import Field, model_validator

from service.engine.conditions.evaluator import TRUE, UNKNOWN
from service.engine.data.encoding import parse_columns, stack
from service.engine.data.frames import Table, require_columns
from service.engine.data.holdout import later_rows
from service.engine.data.preparation import check_readable, labelled, unlabelled
from service.engine.data.sample import Sample, weights_of
from service.engine.explain.schemas import Decision
from service.engine.jit import Array
from service.engine.model import Model
from service.engine.model.card import Figures, Measured, MeasuredOn, Result
from service.engine.options import Options
from service.engine.report.assess import has_training_rows, stored_out_of_fold, training_split
from service.engine.report.breakdowns import (
    Band,
    Comparison,
    Cutoff,
    Period,
    RowSet,
    Ruled,
    RuleHits,
    Verdicts,
    amounts,
    bands,
    by_decision,
    compare,
    cutoffs,
    funnel,
    rows_by_value,
    verdicts_of,
)
from service.engine.report.metrics import Outcomes, compute_metrics, outcomes_of
from service.errors import Invalid


class EvaluateOptions(Options):
    subset: Literal["validation", "train", "all"] | None = Field(
        default=None,
        description="Which rows of the model's own dataset. The default is what it was validated on.",
    )
    by: str | None = Field(default=None, description="A column to give figures for each value of.")
    period: Period | None = Field(default=None, description="For a date in `by`. The default is `month`.")
    amount: str | None = Field(
        default=None, description="A column, such as exposure, that weights every figure."
    )
    rules: bool = Field(default=True, description="False leaves out the rules of both versions' policies.")

    @model_validator(mode="after")
    def _period_has_a_date(self) -> Self:
        if self.period and self.by is None:
            raise ValueError("`period` needs `by`, the column of dates")
        return self


class Group(Result):
    value: str | None
    share: float
    in_sample: bool
    unlabelled_rows: int = 0
    metrics: Figures
    decisions: dict[Decision, RowSet] | None = Field(default=None, description="Shares are of the group.")
    against: Figures | None = None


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


_Split: TypeAlias = tuple[Sample, Sample | None]  # the training rows, and any validation rows


class _Judged(NamedTuple):
    outcomes: Outcomes
    verdicts: Verdicts
    metrics: Measured
    learned: Array  # marks the rows that are, or may be, training rows
    truths: Array | None  # (rows, rules); None without a policy


def check_evaluation(
    model: Model, options: EvaluateOptions, names: Sequence[str], against: Model | None
) -> None:
    """Raise the errors that the table's column names already show."""
    other = against or model
    needed = [("by", options.by), ("amount", options.amount), (None, model.target.name)]
    needed += [(None, column.name) for column in (*model.columns, *other.columns)]
    require_columns(needed, names, [column.name for column in model.columns])
    for own in (model, other) if options.rules else ():
        if lacking := [field.name for field in own.fields if not field.optional and field.name not in names]:
            detail = (
                f"A rule reads `{lacking[0]}`, which the table lacks. Add that column, "
                'or set "rules": false to judge the model and its cut-offs alone.'
            )
            raise Invalid("unknown_column", detail, field=lacking[0])
    check_comparable(model, other)


def check_comparable(model: Model, other: Model) -> None:
    if (other.classes, other.target.positive_class) != (model.classes, model.target.positive_class):
        detail = "`against` has other classes or another positive class, so the two cannot be compared."
        raise Invalid("not_comparable", detail, field="against")


def evaluate(
    model: Model,
    frame: Any,
    options: EvaluateOptions,
    against: Model | None = None,
    progress: Callable[[float, str], None] = lambda fraction, stage: None,
) -> Evaluation:
    table = Table(frame)
    check_evaluation(model, options, table.names, against)
    if not options.rules:
        model, against = _without_rules(model), against and _without_rules(against)
    progress(0.0, "reading")
    split = training_split(model, frame)
    sample, on = _subset(model, frame, split, options.subset)
    others = _unlabelled(model, frame, split, on)
    sample = _joined(sample, others)
    if options.amount is not None:
        weight = weights_of(sample) * amounts(table, sample.rows, options.amount, np.isnan(sample.y))
        sample = _part(replace(sample, weight=weight), weight > 0)
    progress(0.4, "scoring")
    if len(model.fields) > len(model.columns):
        sample = _part(*_read_again(model, table, sample))
    if against:
        its_sample, is_read = _read_again(against, table, sample)
        sample, its_sample = _part(sample, is_read), _part(its_sample, is_read)
    ours = _judge(model, sample, split, on)
    theirs = _judge_other(against, frame, its_sample, on) if against else None
    progress(0.8, "measuring")
    outcomes, is_risk = ours.outcomes, model.target.positive_class is not None
    rules, ruled = _under_rules(model, ours)
    parts = None if options.by is None else rows_by_value(table, sample.rows, options.by, options.period)
    return Evaluation(
        metrics=ours.metrics,
        in_sample=ours.metrics["in_sample"],
        unlabelled_rows=len(others),
        amount=options.amount,
        bands=bands(outcomes.labelled, model.predictor.scale) if is_risk else None,
        cutoffs=cutoffs(outcomes, ruled, model.predictor.scale) if is_risk else None,
        decisions=by_decision(outcomes, ours.verdicts.positions) if model.options.policy else None,
        rules=rules,
        groups=None if parts is None else [_group(*part, ours, theirs) for part in parts],
        against=compare(outcomes, ours.verdicts, theirs.verdicts, theirs.metrics) if theirs else None,
    )


def _without_rules(model: Model) -> Model:
    policy = model.options.policy and model.options.policy.model_copy(update={"rules": []})
    return replace(model, options=model.options.model_copy(update={"policy": policy}))


def _read_again(model: Model, table: Table, sample: Sample) -> tuple[Sample, Array]:
    """Encode the same rows by all of a model's fields, and mark those that could be read."""
    sample = replace(sample, values=stack(parse_columns(model.fields, table), sample.rows))
    return sample, check_readable(model.fields, table, sample)


def _subset(model: Model, frame: Any, split: _Split | None, subset: str | None) -> tuple[Sample, MeasuredOn]:
    """Return the labelled rows to evaluate on, and what they are to the model."""
    if split is None:
        if subset in ("train", "validation"):
            detail = (
                f"Only the model's own dataset has `{subset}` rows, and this is another. Leave `subset` out."
            )
            raise Invalid("invalid_subset", detail, field="subset")
        return labelled(model.columns, model.target, model.options, frame), "dataset"
    train, validation = split
    if subset in (None, "validation") and model.evaluation and model.evaluation.out_of_fold:
        return train, "cross_validation"
    if validation is None and subset == "validation":
        detail = (
            "The model trained on every row of this dataset. Evaluate it on another, or leave `subset` out."
        )
        raise Invalid("invalid_subset", detail, field="subset")
    if validation is None or subset == "train":
        return train, "training"
    if subset == "all":
        return labelled(model.columns, model.target, model.options, frame), "all"
    return validation, "validation"


def _unlabelled(model: Model, frame: Any, split: _Split | None, on: MeasuredOn) -> Sample:
    """Return the unlabelled rows. For one side of a split, keep its period's, or scale them to its share."""
    found = unlabelled(model.columns, model.target, model.options, frame)
    if split is None or split[1] is None or on == "all" or not len(found):
        return found
    if model.options.holdout.column is not None:
        table = Table(frame)
        is_later = later_rows(table, model.options, np.arange(table.height), may_have_gaps=True)
        return _part(found, is_later[found.rows] == (on == "validation"))
    share = len(split[1] if on == "validation" else split[0]) / (len(split[0]) + len(split[1]))
    return replace(found, weight=weights_of(found) * share)


def _joined(first: Sample, second: Sample) -> Sample:
    """Concatenate two samples of one table, in the table's order."""
    if not len(second):
        return first
    order = np.argsort(np.append(first.rows, second.rows))
    parts = ((split.values, split.y, weights_of(split), split.rows) for split in (first, second))
    return Sample(*(np.concatenate(pair)[order] for pair in zip(*parts, strict=True)))


def _part(sample: Sample, marked: Array) -> Sample:
    if marked.all():
        return sample
    return Sample(sample.values[marked], sample.y[marked], weights_of(sample)[marked], sample.rows[marked])


def _judge(model: Model, sample: Sample, split: _Split | None, on: MeasuredOn) -> _Judged:
    fields, sample = sample.values, replace(sample, values=sample.values[:, : len(model.columns)])
    found = model.explainer.examine(fields) if model.options.policy else None
    outputs, folds = found.outputs if found else model.predictor.outputs(sample.values), None
    learned = (
        np.isin(sample.rows, split[0].rows)
        if split
        else np.full(len(sample), has_training_rows(model, sample))
    )
    if split and on == "cross_validation" and (held := stored_out_of_fold(model, len(split[0]))):
        places, folds = np.searchsorted(split[0].rows, sample.rows[learned]), np.full(len(sample), -1.0)
        outputs[learned], folds[learned] = held.outputs[places], held.folds[places]
        learned = np.zeros_like(learned)
    outcomes = outcomes_of(model, sample, outputs, folds)
    decided = found if found is None or folds is None else model.explainer.decide(fields, outcomes.score)
    decisions, truths = (decided.decisions, decided.truths) if decided else (None, None)
    metrics = Measured(measured_on=on, in_sample=bool(learned.any()), **compute_metrics(outcomes.labelled))
    return _Judged(outcomes, verdicts_of(model, outcomes, decisions), metrics, learned, truths)


def _judge_other(other: Model, frame: Any, sample: Sample, on: MeasuredOn) -> _Judged:
    """Judge the other model on the same rows, labels and weights, and out of fold where it can be."""
    split = training_split(other, frame)
    has_folds = split and other.evaluation and other.evaluation.out_of_fold
    return _judge(other, sample, split, "cross_validation" if has_folds and on != "training" else "dataset")


def _under_rules(model: Model, judged: _Judged) -> tuple[list[RuleHits] | None, Ruled | None]:
    book = model.rulebook
    if judged.truths is None or not book.rules:
        return None, None
    hits, unknown = judged.truths == TRUE, judged.truths == UNKNOWN
    barred = hits[:, book.is_adverse].any(axis=1) | unknown[:, book.must_be_known].any(axis=1)
    approved = hits[:, [rule.then == "approve" for rule in book.rules]].any(axis=1)
    return funnel(judged.outcomes, book.rules, hits, unknown), Ruled(barred, approved)


def _group(value: str | None, members: Array, ours: _Judged, theirs: _Judged | None) -> Group:
    outcomes = ours.outcomes[members]
    return Group(
        value=value,
        share=outcomes.total_weight / ours.outcomes.total_weight,
        in_sample=bool(ours.learned[members].any()),
        unlabelled_rows=len(members) - len(outcomes.labelled.weight),
        metrics=compute_metrics(outcomes.labelled),
        decisions=by_decision(outcomes, ours.verdicts.positions[members])
        if ours.truths is not None
        else None,
        against=compute_metrics(theirs.outcomes[members].labelled) if theirs else None,
    )
