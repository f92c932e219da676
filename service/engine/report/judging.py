"""Choose the rows of a table to evaluate, and find what one version or two answer on them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from service.engine.conditions.evaluator import TRUE, UNKNOWN
from service.engine.data.encoding import encode_rows
from service.engine.data.frames import Table
from service.engine.data.holdout import later_rows
from service.engine.data.preparation import check_readable, labelled, unlabelled
from service.engine.data.repeats import clusters_of
from service.engine.data.sample import Sample, weights_of
from service.engine.data.sparse import UNREAD, Rows, SparseRows, dense_part
from service.engine.jit import Array
from service.engine.model import Model
from service.engine.model.card import Measured, MeasuredOn
from service.engine.report.assess import has_training_rows, stored_out_of_fold, training_split
from service.engine.report.breakdowns import Ruled, Verdicts, verdicts_of
from service.engine.report.groups import values_of
from service.engine.report.metrics import Outcomes, compute_metrics, outcomes_of
from service.errors import Invalid

_Split: TypeAlias = tuple[Sample, Sample | None]  # the training rows, and any validation rows
Sizes: TypeAlias = tuple[int, int]  # how many rows those two have


@dataclass(frozen=True, eq=False)
class Judged:
    """One version's answers. Each array has an entry for each row."""

    model: Model
    on: MeasuredOn
    outcomes: Outcomes
    verdicts: Verdicts
    learned: Array  # marks the rows that are, or may be, training rows
    truths: Array  # (rows, rules)
    unfamiliar: Array | None  # marks the rows with a warning; None if nothing needs them

    @cached_property
    def metrics(self) -> Measured:
        figures = compute_metrics(self.outcomes.labelled)
        return Measured(measured_on=self.on, in_sample=bool(self.learned.any()), **figures)

    @property
    def decisions(self) -> Array | None:
        return self.verdicts.positions if self.model.options.policy else None

    def ruled(self, with_warnings: bool = False) -> Ruled:
        book, policy, hits = self.model.rulebook, self.model.options.policy, self.truths == TRUE
        barred = hits[:, book.is_adverse].any(axis=1)
        barred |= (self.truths[:, book.must_be_known] == UNKNOWN).any(axis=1)
        # A version without a policy would get one with a cut-off, and that reviews warnings by default.
        if with_warnings and self.unfamiliar is not None and not (policy and policy.unfamiliar == "score"):
            barred |= self.unfamiliar
        return Ruled(barred, hits[:, [rule.then == "approve" for rule in book.rules]].any(axis=1))

    def weighted(self, amounts: Array) -> "Judged":
        """Multiply the weights by `amounts`, and drop the rows that then weigh nothing."""
        outcomes = replace(self.outcomes, weight=self.outcomes.weight * amounts)
        if (kept := outcomes.weight > 0).all():
            return replace(self, outcomes=outcomes)
        verdicts = Verdicts(self.verdicts.names, self.verdicts.positions[kept], self.verdicts.accepted[kept])
        unfamiliar = None if self.unfamiliar is None else self.unfamiliar[kept]
        return Judged(
            self.model, self.on, outcomes[kept], verdicts, self.learned[kept], self.truths[kept], unfamiliar
        )


class Judgement(NamedTuple):
    rows: Array  # positions in the table
    ours: Judged
    theirs: Judged | None
    group: str | None  # the column whose values tie rows together
    applicants: "Judgement | None" = None  # the same with the rows of excluded labels, if fairness needs them

    def by_amount(self, amounts: Array) -> "Judgement":
        rows, theirs = self.rows[self.ours.outcomes.weight * amounts > 0], self.theirs
        return self._replace(
            rows=rows, ours=self.ours.weighted(amounts), theirs=theirs and theirs.weighted(amounts)
        )


def judge(
    model: Model,
    against: Model | None,
    frame: Any,
    subset: str | None,
    needs_labels: bool,
    needs_warnings: bool,
) -> Judgement:
    table, split = Table(frame), training_split(model, frame)
    sizes = (len(split[0]), len(split[1] or ())) if split else None
    on = measured_on(model, sizes, subset)
    if split is None or on == "all":
        sample = labelled(model.columns, model.target, model.options, frame, needs_labels)
    else:
        sample = split[1] if split[1] and on == "validation" else split[0]

    def judgement(with_excluded: bool) -> Judgement:
        others = unlabelled_on(model, frame, sizes, on, with_excluded)
        own, its = read_by_both(model, against, table, sample, others)
        if not len(own):
            raise nothing_to_judge()
        group, clusters = clusters_in(model, table, own)
        ours = judged(model, replace(own, groups=clusters), split, on, needs_warnings)
        theirs = _judge_other(against, frame, replace(its, groups=clusters), on) if against else None
        return Judgement(own.rows, ours, theirs, group)

    return judgement(False)._replace(applicants=judgement(True) if needs_excluded(model, against) else None)


def needs_excluded(model: Model, against: Model | None) -> bool:
    """Fairness counts every applicant, and an excluded label may mark those who were turned down."""
    is_protecting = model.options.protected or (against and against.options.protected)
    return bool(model.options.exclude_labels and is_protecting)


def nothing_to_judge() -> Invalid:
    return Invalid("no_rows", "The table has no row that has a label or can be read.")


def read_by_both(
    model: Model, against: Model | None, table: Table, sample: Sample, others: Sample
) -> tuple[Sample, Sample]:
    """Join labelled rows and others, and encode those that both versions can read, by each one's fields."""
    sample = _joined(model, table, sample, others)
    if len(model.fields) > len(model.columns):
        sample = Sample.where(*_read_again(model, table, sample))
    if against is None:
        return sample, sample
    its_sample, is_read = _read_again(against, table, sample)
    return sample.where(is_read), its_sample.where(is_read)


def clusters_in(model: Model, table: Table, sample: Sample) -> tuple[str | None, Array | None]:
    """Only a risk has intervals, and so a use for the rows that are not independent."""
    is_risk = model.target.positive_index is not None
    return clusters_of(table, model.options, model.grouping, sample) if is_risk else (None, None)


def _read_again(model: Model, table: Table, sample: Sample) -> tuple[Sample, Array]:
    """Encode the same rows by all of a model's fields, and mark those that could be read."""
    sample = replace(sample, values=encode_rows(model.fields, table, sample.rows))
    return sample, check_readable(model.fields, table, sample)


def measured_on(model: Model, sizes: Sizes | None, subset: str | None) -> MeasuredOn:
    if sizes is None:
        if subset in ("train", "validation"):
            detail = (
                f"Only the model's own dataset has `{subset}` rows, and this is another. Leave `subset` out."
            )
            raise Invalid("invalid_subset", detail, field="subset")
        return "dataset"
    if subset in (None, "validation") and model.evaluation and model.evaluation.out_of_fold:
        return "cross_validation"
    if not sizes[1] and subset == "validation":
        detail = (
            "The model trained on every row of this dataset. Evaluate it on another, or leave `subset` out."
        )
        raise Invalid("invalid_subset", detail, field="subset")
    return "training" if not sizes[1] or subset == "train" else "all" if subset == "all" else "validation"


def unlabelled_on(
    model: Model, frame: Any, sizes: Sizes | None, on: MeasuredOn, with_excluded: bool = False
) -> Sample:
    """Return the unlabelled rows. For one side of a split, keep its period's, or scale them to its share."""
    found = unlabelled(model.columns, model.target, model.options, frame, with_excluded)
    if sizes is None or not sizes[1] or on == "all" or not len(found):
        return found
    if model.options.holdout.column is not None:
        table = Table(frame)
        is_later = later_rows(table, model.options, np.arange(table.height), may_have_gaps=True)
        return found.where(is_later[found.rows] == (on == "validation"))
    return replace(found, weight=weights_of(found) * (sizes[on == "validation"] / sum(sizes)))


def _joined(model: Model, table: Table, first: Sample, second: Sample) -> Sample:
    """Concatenate two samples of one table, in the table's order."""
    if not len(second):
        return first
    order = np.argsort(np.append(first.rows, second.rows))
    parts = ((split.y, weights_of(split), split.rows) for split in (first, second))
    y, weight, rows = (np.concatenate(pair)[order] for pair in zip(*parts, strict=True))
    if isinstance(first.values, SparseRows):  # The two may number their items differently.
        return Sample(encode_rows(model.columns, table, rows), y, weight, rows)
    return Sample(np.concatenate([first.values, dense_part(second.values)])[order], y, weight, rows)


def without_rule_fields(model: Model, fields: Rows) -> Rows:
    """Narrow rows of a model's `fields` to its `columns`."""
    width, dense = len(model.columns), dense_part(fields)[:, : len(model.inputs)]
    items = tuple(
        own._replace(features=np.where(own.features < width, own.features, UNREAD))
        for own in (fields.items if isinstance(fields, SparseRows) else ())
        if own.source < width
    )
    return SparseRows(dense, items, width) if items else dense


def judged(
    model: Model,
    sample: Sample,
    split: _Split | None,
    on: MeasuredOn,
    needs_warnings: bool = False,
    learned: Array | None = None,
) -> Judged:
    """Give `learned` if the sample is only a part of its table, and so cannot show the training rows."""
    fields, sample = sample.values, replace(sample, values=without_rule_fields(model, sample.values))
    found = model.explainer.examine(fields) if model.options.policy or needs_warnings else None
    outputs, folds = found.outputs if found else model.predictor.outputs(sample.values), None
    if split:
        learned = np.isin(sample.rows, split[0].rows)
    elif learned is None:
        learned = np.full(len(sample), has_training_rows(model, sample))
    if split and on == "cross_validation" and (held := stored_out_of_fold(model, len(split[0]))):
        places, folds = np.searchsorted(split[0].rows, sample.rows[learned]), np.full(len(sample), -1.0)
        outputs[learned], folds[learned] = held.outputs[places], held.folds[places]
        learned = np.zeros_like(learned)
    outcomes = replace(outcomes_of(model, sample, outputs, folds), clusters=sample.groups)
    decisions, truths = None, np.empty((len(sample), 0), np.int8)
    if found and model.options.policy:
        decided = found if folds is None else model.explainer.decide(fields, outcomes.score)
        decisions, truths = decided.decisions, decided.truths
    unfamiliar = np.asarray(found.unfamiliar.any(axis=1)) if found and needs_warnings else None
    return Judged(model, on, outcomes, verdicts_of(model, outcomes, decisions), learned, truths, unfamiliar)


def _judge_other(other: Model, frame: Any, sample: Sample, on: MeasuredOn) -> Judged:
    """Judge the other model on the same rows, labels and weights, and out of fold where it can be."""
    split = training_split(other, frame)
    has_folds = split and other.evaluation and other.evaluation.out_of_fold
    return judged(other, sample, split, "cross_validation" if has_folds and on != "training" else "dataset")


def read_amounts(table: Table, found: Judgement, name: str) -> Array:
    values, is_labelled = amounts_of(table, found, name), ~np.isnan(found.ours.outcomes.actual)
    if not values[is_labelled | ~is_labelled.any()].any():
        raise no_amounts(name)
    return values


def no_amounts(name: str) -> Invalid:
    return Invalid("invalid_amount", f"Every amount in `{name}` is 0. Use another column.", field="amount")


def amounts_of(table: Table, found: Judgement, name: str) -> Array:
    """Read the amounts that weight the rows. An empty one is 0 without a label, as for a declined loan."""
    rows, may_lack = found.rows, np.isnan(found.ours.outcomes.actual)
    values = values_of(table, rows, name, "numeric")
    values = np.where(may_lack & np.isnan(values), 0, values)
    if len(bad := np.flatnonzero(~((values >= 0) & (values <= 1e100)))):
        row, value = int(rows[bad[0]]) + 1, "empty" if np.isnan(values[bad[0]]) else f"{values[bad[0]]:g}"
        detail = f"The amount `{name}` in row {row} is {value}, but must be a number from 0 to 1e100."
        raise Invalid("invalid_amount", detail, field="amount", row=row)
    return values
