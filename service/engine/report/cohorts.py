"""A book of recorded decisions: the figures of any cohort of it, and who has no label and why."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from pydantic import Field

from service.engine.data.notice import Notice
from service.engine.explain.policy import APPROVE, DECLINE
from service.engine.jit import Array
from service.engine.report.breakdowns import by_decision
from service.engine.report.evaluate import Group
from service.engine.report.intervals import Pair
from service.engine.report.metrics import Outcomes, compute_metrics, ratio


class Cohort(Group):
    period: str | None = Field(
        default=None, description="Of the decision, when `by` and `period` both divide."
    )
    rows: int
    immature_rows: int
    approval_rate: float | None = Field(description="Null without a policy.")


class Book(NamedTuple):
    """Each array has an entry for each decision."""

    outcomes: Outcomes
    decisions: Array  # positions in `DECISIONS`; -1 from a version without a policy
    is_mature: Array
    theirs: Outcomes | None  # what `against` answers; its `actual` is NaN where it cannot
    pair: Pair | None = None  # both, on the rows that `against` can read

    @property
    def is_unlabelled(self) -> Array:
        return np.asarray(np.isnan(self.outcomes.actual))


def cohort_of(book: Book, value: str | None, period: str | None, members: Array) -> Cohort:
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


def unlabelled_notices(book: Book) -> Iterator[Notice]:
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
