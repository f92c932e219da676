"""How recorded decisions turned out: an evaluation of the answers as they were given."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from pydantic import Field

from service.engine.data.decision_log import DecisionLog, apart_from
from service.engine.data.encoding import encode_readable
from service.engine.data.frames import Table
from service.engine.data.notice import Notice
from service.engine.data.outcomes import Labels
from service.engine.data.parsing import distinct_cells, infer_column, parse_cells
from service.engine.data.sample import Sample
from service.engine.explain.policy import APPROVE, DECISIONS, DECLINE
from service.engine.jit import Array
from service.engine.model import Model
from service.engine.model.card import Measured
from service.engine.options import Options, PolicyRule
from service.engine.report.assess import has_training_rows
from service.engine.report.breakdowns import (
    Comparison,
    Cutoff,
    Period,
    Ruled,
    Verdicts,
    bands,
    by_decision,
    compare,
    cutoffs,
    funnel,
    rows_by_value,
    verdicts_of,
)
from service.engine.report.evaluate import Evaluation, Group
from service.engine.report.metrics import Outcomes, compute_metrics, outcomes_of, ratio

# What `by` can name besides a recorded field, and the log's column for each.
OWN_GROUPINGS = {"version": "model", "rule": "rules"} | {
    name: name for name in ("model", "decision", "decided_by", "grade", "created_at")
}


class PerformanceOptions(Options):
    by: str | None = Field(
        default=None,
        description="`version`, `rule`, `decision`, `decided_by`, `grade` or a recorded field. "
        "By default the groups are periods of decision.",
    )
    period: Period | None = Field(
        default=None, description="Of the decision, or of a date in `by`. The default is `month`."
    )


class Cohort(Group):
    period: str | None = Field(
        default=None, description="Of the decision, when `by` and `period` both divide."
    )
    rows: int
    immature_rows: int
    approval_rate: float | None = Field(description="Null without a policy.")


class Performance(Evaluation):
    """`metrics` come from the labelled rows alone, and shares of decisions from all."""

    rows: int = Field(description="The decisions, labelled or not.")
    immature_rows: int = Field(description="Those of `unlabelled_rows` that are younger than `mature_days`.")
    approval_rate: float | None = Field(description="Null without a policy.")
    groups: list[Cohort]  # type: ignore[assignment]
    versions: list[Cohort] = Field(description="Champion and challenger, each on the cases that it answered.")
    warnings: list[Notice]


class _Book(NamedTuple):
    """Each array has an entry for each decision."""

    outcomes: Outcomes
    decisions: Array  # positions in `DECISIONS`; -1 from a version without a policy
    is_mature: Array
    theirs: Outcomes | None  # what `against` answers; its `actual` is NaN where it cannot

    @property
    def is_unlabelled(self) -> Array:
        return np.asarray(np.isnan(self.outcomes.actual))


def performance(
    model: Model,
    log: DecisionLog,
    rules: Sequence[PolicyRule],
    options: PerformanceOptions,
    against: Model | None = None,
) -> Performance:
    """`model` says what the labels are, and `rules` are those of every version that answered."""
    outcomes, decisions = _outcomes(model, log), _positions(log.answers["decision"])
    book, comparison, warnings = _Book(outcomes, decisions, log.is_mature, None), None, list[Notice]()
    if against and len(decisions):
        book, comparison, warnings = _replayed(model, against, log.fields, book)
    hits, whole = _hits(log.answers["rules"], rules), _cohort(book, None, None, np.arange(len(decisions)))
    can_rank = outcomes.positive is not None and whole.metrics["rows"] > 0
    return Performance(
        metrics=Measured(measured_on="decisions", in_sample=False, **whole.metrics),
        in_sample=False,
        rows=whole.rows,
        unlabelled_rows=whole.unlabelled_rows,
        immature_rows=whole.immature_rows,
        approval_rate=whole.approval_rate,
        bands=bands(outcomes.labelled) if can_rank else None,
        cutoffs=_cutoffs(book, rules, hits) if can_rank else None,
        decisions=whole.decisions,
        rules=funnel(outcomes, rules, hits) if rules else None,
        groups=[_cohort(book, *part) for part in _parts(log, rules, hits, options)],
        versions=[_cohort(book, name, None, members) for name, members in _by_version(log.answers)],
        against=comparison,
        warnings=[*_unseen(book), *warnings],
    )


def _outcomes(model: Model, log: DecisionLog) -> Outcomes:
    target = model.target
    labels = log.labels(Labels(target, model.options.exclude_labels))
    distinct, codes = distinct_cells(labels)
    is_excluded = np.array([label in model.options.exclude_labels for label in distinct])[codes]
    actual = np.array(parse_cells(labels, target.column), float)
    actual[is_excluded | np.isinf(actual) | ((actual < 0) & bool(target.classes))] = np.nan
    return Outcomes(
        log.outputs, log.predicted, actual, np.ones(len(actual)), target.classes, target.positive_index
    )


def _positions(decisions: pl.Series) -> Array:
    distinct, codes = distinct_cells(decisions)
    return np.asarray(np.array([DECISIONS.index(name) if name else -1 for name in distinct])[codes])


def _hits(matched: pl.Series, rules: Sequence[PolicyRule]) -> Array:
    """Return (decisions, rules), true where the answer listed the rule."""
    distinct, codes = distinct_cells(matched)
    listed = [set((text or "").split(";")) for text in distinct]
    return np.asarray(np.array([[rule.id in ids for rule in rules] for ids in listed], bool)[codes])


def _cutoffs(book: _Book, rules: Sequence[PolicyRule], hits: Array) -> list[Cutoff]:
    """Past the lowest risk that a cut-off declined, the labelled loans no longer stand for the approved."""
    kinds = (
        np.array([rule.then in own for rule in rules], bool) for own in (("decline", "review"), ("approve",))
    )
    ruled = Ruled(*(hits @ is_of_kind for is_of_kind in kinds))
    unseen = book.outcomes.score[(book.decisions == DECLINE) & book.is_unlabelled & ~ruled.barred].min(
        initial=np.inf
    )
    return [
        entry.model_copy(update={"bad_rate": None})
        if (np.inf if entry.cutoff is None else entry.cutoff) > unseen
        else entry
        for entry in cutoffs(book.outcomes, ruled)
    ]


def _replayed(
    model: Model, other: Model, fields: pl.DataFrame, book: _Book
) -> tuple[_Book, Comparison | None, list[Notice]]:
    """Run the other version over the recorded fields, and compare on the rows that it can read."""
    values, errors = encode_readable(other.fields, fields)
    rows, warnings = np.delete(np.arange(fields.height), list(errors)), []
    if errors:
        detail = f"`against` cannot read {len(errors):,} of the records, and is compared on the rest."
        warnings.append(Notice(code="unreadable_rows", detail=f"{detail} {next(iter(errors.values()))}"))
    if not len(rows):
        return book, None, warnings
    ours, inputs = book.outcomes[rows], values[:, : len(other.columns)]
    theirs = outcomes_of(other, Sample(inputs, ours.actual, None, rows))
    is_known = ~book.is_unlabelled[rows]
    learned = bool(is_known.any()) and has_training_rows(
        other, Sample(inputs[is_known], ours.actual[is_known], None, rows[is_known])
    )
    metrics = Measured(measured_on="decisions", in_sample=learned, **compute_metrics(theirs.labelled))
    decided = other.explainer.decide(values, theirs.score).decisions if other.options.policy else None
    verdicts = verdicts_of(other, theirs, decided)
    comparison = compare(ours, _as_given(model, ours, book.decisions[rows]), verdicts, metrics)
    if comparison.swap_out and (
        n_unseen := (verdicts.accepted & (book.decisions[rows] == DECLINE) & ~is_known).sum()
    ):
        unknown = comparison.swap_out.model_copy(update={"bad_rate": None})
        comparison = comparison.model_copy(update={"swap_out": unknown})
        detail = f"`against` would approve {n_unseen:,} who were declined. Their bad rate is unknown."
        warnings.append(Notice(code="swap_unlabelled", detail=detail))
    spread = theirs[np.searchsorted(rows, np.arange(fields.height)).clip(max=len(rows) - 1)]
    spread.actual[list(errors)] = np.nan
    return book._replace(theirs=spread), comparison, warnings


def _as_given(model: Model, outcomes: Outcomes, decisions: Array) -> Verdicts:
    """A version without a policy gave a predicted class, and one with a policy a decision."""
    decided, predicted = verdicts_of(model, outcomes, decisions), verdicts_of(model, outcomes, None)
    return Verdicts(
        decided.names + predicted.names,
        np.where(decisions < 0, len(DECISIONS) + predicted.positions, decisions),
        np.where(decisions < 0, predicted.accepted, decided.accepted),
    )


def _parts(
    log: DecisionLog, rules: Sequence[PolicyRule], hits: Array, options: PerformanceOptions
) -> Iterator[tuple[str | None, str | None, Array]]:
    """Yield each group's value, its period if that divides it further, and its rows."""
    by, answers, rows = (
        options.by or apart_from(log.fields.columns, "created_at"),
        Table(log.answers),
        np.arange(len(hits)),
    )
    own = None if by in log.fields else OWN_GROUPINGS.get(by.removeprefix("whytree_"))
    table = answers if own else Table(log.fields)
    if not len(rows):
        return
    if infer_column(table[own or by]).type == "date":
        yield from (
            (value, None, part) for value, part in rows_by_value(table, rows, own or by, options.period)
        )
        return
    parts: list[tuple[str | None, Array]]
    if own == "rules":  # A decision is in the group of each rule that it matched.
        parts = [(rule.id, rows[hits[:, at]]) for at, rule in enumerate(rules)] + [
            (None, rows[~hits.any(axis=1)])
        ]
    else:
        parts = (
            _by_version(log.answers) if own == "model" else list(rows_by_value(table, rows, own or by, None))
        )
    for value, members in parts:
        if options.period is None:
            yield value, None, members
        elif len(members):
            for period, places in rows_by_value(answers, members, "created_at", options.period):
                yield value, period, members[places]


def _by_version(answers: pl.DataFrame) -> list[tuple[str | None, Array]]:
    distinct, codes = distinct_cells(answers["model"])
    names = sorted(distinct[:-1], key=lambda name: (len(name), name))  # credit:9 comes before credit:10.
    return [(name, np.flatnonzero(codes == distinct.index(name))) for name in names]


def _cohort(book: _Book, value: str | None, period: str | None, members: Array) -> Cohort:
    outcomes, decisions = book.outcomes[members], book.decisions[members]
    labelled, n_decided = outcomes.labelled, int((decisions >= 0).sum())
    return Cohort(
        value=value,
        period=period,
        rows=len(members),
        share=len(members) / max(len(book.decisions), 1),
        in_sample=False,
        unlabelled_rows=len(members) - len(labelled.weight),
        immature_rows=int((~book.is_mature[members]).sum()),
        approval_rate=ratio((decisions == APPROVE).sum(), n_decided),
        decisions=by_decision(outcomes, decisions) if n_decided else None,
        metrics=compute_metrics(labelled),
        against=compute_metrics(book.theirs[members].labelled) if book.theirs else None,
    )


def _unseen(book: _Book) -> Iterator[Notice]:
    """Say who is in no bad rate, and why."""
    is_declined, is_unlabelled = book.decisions == DECLINE, book.is_unlabelled
    kinds = {
        "declined_unlabelled": (
            is_declined & is_unlabelled,
            "were declined, and so have no outcome. Bad rates, AUC and KS describe only the loans that were "
            "made, and are usually lower than in validation, which had the risky applicants too.",
        ),
        "declined_labelled": (
            is_declined & ~is_unlabelled,
            "were declined but have an outcome. They count, though they may not be typical.",
        ),
        "immature": (
            ~is_declined & ~book.is_mature,
            "were not declined, but are younger than `mature_days`. They count as neither good nor bad.",
        ),
        "no_outcome": (
            ~is_declined & book.is_mature & is_unlabelled,
            "were not declined, but have no outcome or an excluded one. They are not taken for good.",
        ),
    }
    for code, (marked, text) in kinds.items():
        if count := np.count_nonzero(marked):
            yield Notice(code=code, detail=f"{count:,} of {len(marked):,} cases {text}")
