"""What each cut-off would have earned, the best one, and what to expect of it on other rows."""

from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field, StrictFloat

from service.engine.jit import Array
from service.engine.model.card import Result
from service.engine.options import Options
from service.engine.report.breakdowns import Ruled, approved_weights, first_approving, spread
from service.engine.report.cut_scores import score_of
from service.engine.report.metrics import Outcomes, random_folds, ratio
from service.engine.tree.packed import Scale

_FOLDS = 10


class Payoffs(Options):
    """What a loan earns, or with `amount` what each unit of it does."""

    good: Annotated[StrictFloat, Field(gt=0, le=1e15, description="For a good outcome, such as 0.1.")]
    bad: Annotated[StrictFloat, Field(lt=0, ge=-1e15, description="For a bad one. A loss is negative.")]


class CutoffProfit(Result):
    """What approving the rows with `risk < cutoff` would do, beside the policy's rules and warnings."""

    cutoff: float | None = Field(description="Null in the last entry, which declines no row for its risk.")
    score: int | None = Field(description="The highest that it declines, for a scorecard.")
    approval_rate: float
    bad_rate: float | None
    unlabelled_share: float | None = Field(description="Of the approved. Their profit is unknown.")
    profit: float


class Profit(Result):
    """Each profit is a sum over the approved rows that have a label."""

    best_cutoff: float | None = Field(description="Null if it is best to decline no row for its risk.")
    best: float = Field(description="Its profit on these rows, which flatters it, since they chose it.")
    held_out: float | None = Field(
        description="The profit when each tenth of the rows gets the cut-off that is best for the rest. "
        "Null if the model trained on these rows."
    )
    current: float | None = Field(description="Under the policy as it is. Null without one.")
    against: float | None = Field(description="Under the other version's policy.")
    break_even: float = Field(description="The bad rate at which loans earn nothing.")
    cutoffs: list[CutoffProfit]


class Approvals(NamedTuple):
    """The rows that each version's policy approves."""

    ours: Array | None
    theirs: Array | None


def profit_of(
    outcomes: Outcomes,
    amounts: Array | None,
    payoffs: Payoffs,
    ruled: Ruled,
    approvals: Approvals,
    in_sample: bool,
    scale: Scale | None,
) -> Profit:
    """Rates are of applications and not of amounts, since one that was declined may have no amount."""
    gains = outcomes.weight * np.where(
        outcomes.is_bad, payoffs.bad, payoffs.good * ~np.isnan(outcomes.actual)
    )
    gains = gains if amounts is None else gains * amounts
    risks, (passed, good, bad) = outcomes.by_risk.risks, approved_weights(outcomes, ruled)
    first, lent = first_approving(outcomes, ruled), gains * ~ruled.barred
    profits = np.cumsum(np.bincount(first, lent, len(risks) + 1))
    best = int(profits.argmax())  # The strictest of equals, so no row is approved for having no label.
    current, against = (None if marked is None else gains[marked].sum() for marked in approvals)
    curve = [
        CutoffProfit(
            cutoff=risks[at] if at < len(risks) else None,
            score=score_of(scale, risks[at]) if scale and at < len(risks) else None,
            approval_rate=min(passed[at] / outcomes.total_weight, 1),
            bad_rate=ratio(bad[at], good[at] + bad[at]),
            unlabelled_share=round(1 - (good[at] + bad[at]) / passed[at], 12) if passed[at] else None,
            profit=profits[at],
        )
        for at in sorted({*spread(passed).tolist(), best})
    ]
    return Profit(
        best_cutoff=risks[best] if best < len(risks) else None,
        best=profits[best],
        held_out=None if in_sample else _held_out(random_folds(outcomes, _FOLDS), first, lent, profits),
        current=current,
        against=against,
        break_even=payoffs.good / (payoffs.good - payoffs.bad),
        cutoffs=curve,
    )


def _held_out(folds: Array, first: Array, gains: Array, profits: Array) -> float:
    """Cross-validate the choice. Each row earns its gain from its `first` cut-off on."""
    total = 0.0
    close = 1e-12 * np.abs(gains).sum()  # Subtraction leaves equal profits a rounding error apart.
    for fold in range(_FOLDS):
        held = np.flatnonzero(folds == fold)
        own = np.cumsum(np.bincount(first[held], gains[held], len(profits)))
        others = profits - own
        total += float(own[(others >= others.max() - close).argmax()])
    return total
