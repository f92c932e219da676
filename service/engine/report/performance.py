"""How recorded decisions turned out: an evaluation of the answers as they were given."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl
from pydantic import Field

from service.engine.data.column import named_fields
from service.engine.data.decision_log import DecisionLog, apart_from
from service.engine.data.encoding import encode_readable
from service.engine.data.frames import Table
from service.engine.data.notice import Notice
from service.engine.data.outcomes import Labels
from service.engine.data.parsing import distinct_cells, infer_column, parse_cells
from service.engine.data.sample import Sample
from service.engine.explain.policy import DECISIONS, DECLINE
from service.engine.jit import Array
from service.engine.model import Model
from service.engine.model.card import Measured
from service.engine.options import Options, PolicyRule
from service.engine.report.assess import has_training_rows
from service.engine.report.breakdowns import (
    Comparison,
    Cutoff,
    Ruled,
    Verdicts,
    bands,
    compare,
    cutoffs,
    funnel,
    verdicts_of,
)
from service.engine.report.cohorts import Book, Cohort, cohort_of, unlabelled_notices
from service.engine.report.evaluate import Evaluation
from service.engine.report.fairness import Decided, Fairness, fairness_of
from service.engine.report.groups import Bins, Period, rows_by_value, settings_of
from service.engine.report.intervals import Intervals, Pair, intervals_of
from service.engine.report.judging import without_rule_fields
from service.engine.report.metrics import Outcomes, compute_metrics, outcomes_of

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
    bins: Bins = None


class Performance(Evaluation):
    """`metrics` come from the labelled rows alone, and shares of decisions from all."""

    rows: int = Field(description="The decisions, labelled or not.")
    immature_rows: int = Field(description="Those of `unlabelled_rows` that are younger than `mature_days`.")
    approval_rate: float | None = Field(description="Null without a policy.")
    groups: list[Cohort]  # type: ignore[assignment]
    versions: list[Cohort] = Field(description="Champion and challenger, each on the cases that it answered.")
    warnings: list[Notice]


def performance(
    model: Model,
    log: DecisionLog,
    rules: Sequence[PolicyRule],
    options: PerformanceOptions,
    against: Model | None = None,
) -> Performance:
    """`model` says what the labels are, and `rules` are those of every version that answered."""
    outcomes, decisions = _outcomes(model, log), _positions(log.answers["decision"])
    book, comparison, warnings = Book(outcomes, decisions, log.is_mature, None), None, list[Notice]()
    if against and len(decisions):
        book, comparison, warnings = _replayed(model, against, log.fields, book)
    hits, whole = _hits(log.answers["rules"], rules), cohort_of(book, None, None, np.arange(len(decisions)))
    can_rank = outcomes.positive is not None and whole.metrics["rows"] > 0
    parts = list(_parts(model, log, rules, hits, options))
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
        groups=[cohort_of(book, *part) for part in parts],
        versions=[cohort_of(book, name, None, members) for name, members in _by_version(log.answers)],
        against=comparison,
        intervals=_intervals(book, rules, hits, [members for _, _, members in parts], comparison),
        fairness=_fairness(model, against, log.fields, book),
        warnings=[*unlabelled_notices(book), *warnings],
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


def _cutoffs(book: Book, rules: Sequence[PolicyRule], hits: Array) -> list[Cutoff]:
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
    model: Model, other: Model, fields: pl.DataFrame, book: Book
) -> tuple[Book, Comparison | None, list[Notice]]:
    """Run the other version over the recorded fields, and compare on the rows that it can read."""
    values, errors = encode_readable(other.fields, fields)
    rows, warnings = np.delete(np.arange(fields.height), list(errors)), []
    if errors:
        detail = f"`against` cannot read {len(errors):,} of the records, and is compared on the rest."
        warnings.append(Notice(code="unreadable_rows", detail=f"{detail} {next(iter(errors.values()))}"))
    if not len(rows):
        return book, None, warnings
    ours, inputs = book.outcomes[rows], without_rule_fields(other, values)
    theirs = outcomes_of(other, Sample(inputs, ours.actual, None, rows))
    is_known = ~book.is_unlabelled[rows]
    learned = bool(is_known.any()) and has_training_rows(
        other, Sample(inputs[is_known], ours.actual[is_known], None, rows[is_known])
    )
    if learned:
        detail = "`against` learned from these loans, so its figures flatter it. Set a later `since`."
        warnings.append(Notice(code="against_in_sample", detail=detail))
    metrics = Measured(measured_on="decisions", in_sample=learned, **compute_metrics(theirs.labelled))
    decided = other.explainer.decide(values, theirs.score).decisions if other.options.policy else None
    verdicts = verdicts_of(other, theirs, decided)
    pair = Pair(ours, theirs, _as_given(model, ours, book.decisions[rows]), verdicts, learned)
    comparison = compare(ours, pair.our_verdicts, verdicts, metrics)
    if comparison.swap_out and (
        n_unseen := (verdicts.accepted & (book.decisions[rows] == DECLINE) & ~is_known).sum()
    ):
        unknown = comparison.swap_out.model_copy(update={"bad_rate": None})
        comparison = comparison.model_copy(update={"swap_out": unknown})
        detail = f"`against` would approve {n_unseen:,} who were declined. Their bad rate is unknown."
        warnings.append(Notice(code="swap_unlabelled", detail=detail))
    spread = theirs[np.searchsorted(rows, np.arange(fields.height)).clip(max=len(rows) - 1)]
    spread.actual[list(errors)] = np.nan
    return book._replace(theirs=spread, pair=pair), comparison, warnings


def _as_given(model: Model, outcomes: Outcomes, decisions: Array) -> Verdicts:
    """A version without a policy gave a predicted class, and one with a policy a decision."""
    decided, predicted = verdicts_of(model, outcomes, decisions), verdicts_of(model, outcomes, None)
    return Verdicts(
        decided.names + predicted.names,
        np.where(decisions < 0, len(DECISIONS) + predicted.positions, decisions),
        np.where(decisions < 0, predicted.accepted, decided.accepted),
    )


def _intervals(
    book: Book, rules: Sequence[PolicyRule], hits: Array, parts: list[Array], comparison: Comparison | None
) -> Intervals | None:
    decisions = book.decisions if (book.decisions >= 0).any() else None
    by_rule = {rule.id: hits[:, at] for at, rule in enumerate(rules)}
    found = intervals_of(
        book.outcomes, decisions, by_rule, [book.outcomes[own] for own in parts], book.pair, None
    )
    is_unknown = comparison and comparison.swap_out and comparison.swap_out.bad_rate is None
    return found.model_copy(update={"swap_out": None}) if found and is_unknown else found


def fairness_fields(model: Model, against: Model | None) -> list[str]:
    """Return the fields that fairness needs of the log: the protected ones that are kept, and the inputs."""
    protected = [*model.options.protected, *(against.options.protected if against else ())]
    kept = [name for name in protected if name in model.recorded]
    return kept + [field.name for field in named_fields(model.fields)] if kept else []


def _fairness(model: Model, against: Model | None, fields: pl.DataFrame, book: Book) -> list[Fairness]:
    """Error rates need the outcomes of those who were turned down, which a log seldom has."""
    approved, pair = _as_given(model, book.outcomes, book.decisions).accepted, book.pair
    are_known = not (~approved & book.is_mature & book.is_unlabelled).any()
    ours, theirs = Decided(model, book.outcomes, approved, are_known), None
    if against and pair and len(pair.theirs.weight) == len(approved):
        theirs = Decided(against, pair.theirs, pair.their_verdicts.accepted, are_known)
    found = fairness_of(Table(fields), np.arange(len(approved)), ours, theirs) if len(approved) else []
    unrecorded = "The decisions have no record of `{}`. Name it in the policy's `keep`."
    return [
        own if own.column in fields else Fairness(column=own.column, detail=unrecorded.format(own.column))
        for own in found
    ]


def _parts(
    model: Model, log: DecisionLog, rules: Sequence[PolicyRule], hits: Array, options: PerformanceOptions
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
            _by_version(log.answers)
            if own == "model"
            else rows_by_value(table, rows, own or by, None, options.bins, settings_of(model, by))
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
