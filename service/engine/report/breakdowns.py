"""The tables of an evaluation: by risk band, cut-off and rule, and by two models' decisions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pydantic import Field

from service.engine.explain.policy import APPROVE, DECISIONS
from service.engine.explain.schemas import Decision
from service.engine.jit import Array
from service.engine.model import Model
from service.engine.model.card import Measured, Result
from service.engine.options import Label, PolicyRule
from service.engine.report.cut_scores import score_of
from service.engine.report.metrics import Outcomes, quantile_edges, ratio
from service.engine.tree.packed import Scale

_MOST_CUTOFFS = 200


class Band(Result):
    """A band holds rows of like risk. Rows of one risk are never parted, so shares can be uneven."""

    low: float
    high: float
    scores: tuple[int, int] | None = Field(default=None, description="A scorecard's lowest and highest.")
    rows: int
    share: float
    mean_risk: float
    bad_rate: float = Field(description="Close to `mean_risk` if the model is calibrated.")
    lift: float | None = Field(description="The bad rate over that of all rows.")
    bad_captured: float | None = Field(description="The share of all bad outcomes in this band or a riskier.")


class Cutoff(Result):
    """What declining every row with `risk >= cutoff` would do, beside any rules of the policy.

    The two last fields are a point of the model's own ROC, so they leave the rules out.
    """

    cutoff: float | None = Field(description="Null in the last entry, which declines no row for its risk.")
    score: int | None = Field(default=None, description="The highest that it declines, for a scorecard.")
    approval_rate: float
    bad_rate: float | None = Field(description="Among the approved that have a label.")
    bad_declined: float | None = Field(description="The true positive rate.")
    good_declined: float | None = Field(description="The false positive rate.")


class Ruled(NamedTuple):
    """Masks of the rows whose approval does not depend on the cut-offs."""

    barred: Array  # by a rule that is true, or unknown
    approved: Array  # by a rule, unless they are barred too


def bands(outcomes: Outcomes, scale: Scale | None = None) -> list[Band]:
    """Divide the rows into up to ten bands, the riskiest first."""
    risks, good, bad = outcomes.by_risk
    ends, rows = _band_ends(outcomes), np.bincount(band_of(outcomes), outcomes.counts)
    all_weight, all_bad = (good + bad).sum(), bad.sum()
    found = []
    for start, end, count in zip([0, *ends[:-1]], ends, rows, strict=True):
        weight = good[start:end] + bad[start:end]
        bad_rate = bad[start:end].sum() / weight.sum()
        band = Band(
            low=risks[start],
            high=risks[end - 1],
            scores=(score_of(scale, risks[end - 1]), score_of(scale, risks[start])) if scale else None,
            rows=count,
            share=weight.sum() / all_weight,
            mean_risk=np.average(risks[start:end], weights=weight),
            bad_rate=bad_rate,
            lift=ratio(bad_rate, all_bad / all_weight),
            bad_captured=ratio(bad[start:].sum(), all_bad),
        )
        found.append(band)
    return found[::-1]


def band_of(outcomes: Outcomes) -> Array:
    """Return each row's band, counted from the safest."""
    sizes = np.diff(_band_ends(outcomes), prepend=0)
    return np.asarray(np.repeat(np.arange(len(sizes), dtype=np.int8), sizes)[outcomes.ranks])


def _band_ends(outcomes: Outcomes) -> Array:
    risks, good, bad = outcomes.by_risk
    return np.append(np.searchsorted(risks, quantile_edges(risks, good + bad), "right"), len(risks))


def cutoffs(outcomes: Outcomes, ruled: Ruled | None = None, scale: Scale | None = None) -> list[Cutoff]:
    """Return the curve from the strictest cut-off to none: at each distinct risk, or evenly among many."""
    (risks, others, all_bad), known = outcomes.by_risk, outcomes.labelled.by_risk
    below = np.append(np.searchsorted(known.risks, risks), len(known.risks))
    good, bad = (np.append(0, np.cumsum(side))[below] for side in known[1:])  # approved at each cut-off
    approved = np.append(0, np.cumsum(others + all_bad))
    passed, passed_good, passed_bad = approved_weights(outcomes, ruled) if ruled else (approved, good, bad)
    return [
        Cutoff(
            cutoff=risks[at] if at < len(risks) else None,
            score=score_of(scale, risks[at]) if scale and at < len(risks) else None,
            approval_rate=passed[at] / approved[-1],
            bad_rate=ratio(passed_bad[at], passed_good[at] + passed_bad[at]),
            bad_declined=ratio(bad[-1] - bad[at], bad[-1]),
            good_declined=ratio(good[-1] - good[at], good[-1]),
        )
        for at in spread(approved)
    ]


def first_approving(outcomes: Outcomes, ruled: Ruled) -> Array:
    """Return the position of the strictest cut-off that approves each row, unless the row is barred."""
    return np.where(ruled.approved, 0, outcomes.ranks + 1)


def approved_weights(outcomes: Outcomes, ruled: Ruled) -> list[Array]:
    """Return the weight that each cut-off approves under the rules: of all rows, the good and the bad."""
    risks, first = outcomes.by_risk.risks, first_approving(outcomes, ruled)
    weight = outcomes.weight * ~ruled.barred
    sides = (True, ~outcomes.is_bad & ~np.isnan(outcomes.actual), outcomes.is_bad)
    return [np.cumsum(np.bincount(first, weight * side, len(risks) + 1)) for side in sides]


def spread(rising: Array) -> Array:
    """Choose the cut-offs to list, given the weight that each approves."""
    if len(rising) <= _MOST_CUTOFFS:
        return np.arange(len(rising))
    evenly = np.searchsorted(rising, np.linspace(0, rising[-1], _MOST_CUTOFFS, endpoint=False))
    return np.unique(np.append(evenly, len(rising) - 1))


class RowSet(Result):
    rows: int
    share: float
    bad_rate: float | None = Field(description="Of the labelled rows. Null without any, or a positive class.")


class Swap(RowSet):
    """The rows on which the model says one thing and the other model says `against`."""

    model: Label
    against: Label


class Comparison(Result):
    """The other model on the same rows. To accept is to approve or, with no policy, to predict good."""

    metrics: Measured
    swaps: list[Swap] | None = None
    swap_in: RowSet | None = Field(default=None, description="Accepted by this model alone.")
    swap_out: RowSet | None = Field(default=None, description="Accepted by the other model alone.")


class RuleHits(RowSet):
    """The rows that one of the policy's rules matches."""

    id: str
    then: str
    only: RowSet = Field(description="The hits that no other rule has, `watch` rules aside.")
    unknown_rows: int | None = Field(default=None, description="Rows on which it is neither true nor false.")


class Verdicts(NamedTuple):
    """Each row's decision or, without a policy, its predicted class."""

    names: list[Label]
    positions: Array
    accepted: Array  # approved, or not predicted to be the positive class


def verdicts_of(model: Model, outcomes: Outcomes, decisions: Array | None) -> Verdicts:
    if decisions is None:
        return Verdicts(model.classes, outcomes.predicted, outcomes.predicted != outcomes.positive)
    return Verdicts(list(DECISIONS), decisions, decisions == APPROVE)


def row_set(outcomes: Outcomes, members: Array) -> RowSet:
    """Summarise the rows that `members` marks or lists."""
    weight, actual = outcomes.weight[members], outcomes.actual[members]
    bad, labelled = weight[actual == outcomes.positive].sum(), weight[~np.isnan(actual)].sum()
    bad_rate = None if outcomes.positive is None else ratio(bad, labelled)
    rows = len(weight) if outcomes.counts is None else outcomes.n_rows(members)
    return RowSet(rows=rows, share=weight.sum() / outcomes.total_weight, bad_rate=bad_rate)


def by_decision(outcomes: Outcomes, decisions: Array) -> dict[Decision, RowSet]:
    return {name: row_set(outcomes, decisions == at) for at, name in enumerate(DECISIONS)}


def funnel(
    outcomes: Outcomes, rules: Sequence[PolicyRule], hits: Array, unknown: Array | None = None
) -> list[RuleHits]:
    """Summarise each rule's hits. `hits` and `unknown` are boolean (rows, rules)."""
    decides = np.array([rule.then != "watch" for rule in rules], np.bool_)
    n_deciding = np.count_nonzero(hits[:, decides], axis=1)
    found = []
    for at, rule in enumerate(rules):
        members = np.flatnonzero(hits[:, at])
        only = row_set(outcomes, members[n_deciding[members] == decides[at]])
        n_unknown = None if unknown is None else outcomes.n_rows(unknown[:, at])
        figures = dict(row_set(outcomes, members))
        found.append(RuleHits(id=rule.id, then=rule.then, only=only, unknown_rows=n_unknown, **figures))
    return found


def compare(outcomes: Outcomes, ours: Verdicts, theirs: Verdicts, their_metrics: Measured) -> Comparison:
    is_risk = outcomes.positive is not None
    return Comparison(
        metrics=their_metrics,
        swaps=swaps(outcomes, ours, theirs) if outcomes.classes else None,
        swap_in=row_set(outcomes, ours.accepted & ~theirs.accepted) if is_risk else None,
        swap_out=row_set(outcomes, theirs.accepted & ~ours.accepted) if is_risk else None,
    )


def swaps(outcomes: Outcomes, ours: Verdicts, theirs: Verdicts) -> list[Swap]:
    """Return the swap sets: the rows for each pair of the two models' verdicts."""
    pairs = ours.positions * len(theirs.names) + theirs.positions
    order = np.argsort(pairs, kind="stable")
    return [
        Swap(
            model=ours.names[ours.positions[members[0]]],
            against=theirs.names[theirs.positions[members[0]]],
            **dict(row_set(outcomes, members)),
        )
        for members in np.split(order, np.flatnonzero(np.diff(pairs[order])) + 1)
    ]
