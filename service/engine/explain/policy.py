"""From a risk to a decision and a grade."""

import math
from typing import Any, NamedTuple

import numpy as np

from service.engine.explain.schemas import DecidedBy, Decision
from service.engine.jit import Array, inlined
from service.engine.options import Policy

DECISIONS: tuple[Decision, ...] = ("approve", "review", "decline")
APPROVE, REVIEW, DECLINE = range(3)
DECIDED_BY: tuple[DecidedBy, ...] = ("cutoff", "rule", "warning")
BY_CUTOFF, BY_RULE, BY_WARNING = range(3)


class Cutoffs(NamedTuple):
    """What a kernel needs of a policy besides its rules."""

    review: float
    decline: float
    reviews_unfamiliar: bool
    positive: int  # the class whose probability is the risk; -1 without one


def cutoffs(policy: Policy | None) -> tuple[float, float]:
    """Return the least risk that is not approved, and the least that is declined."""
    decline = math.inf if policy is None or policy.decline is None else float(policy.decline)
    return decline if policy is None or policy.review is None else float(policy.review), decline


def reviews_unfamiliar(policy: Policy | None) -> bool:
    return policy is not None and policy.unfamiliar == "review"


@inlined
def decide(bounds: Cutoffs, risk: Any, must_review: Any) -> Any:
    """Return a position in `DECISIONS`. `risk` and `must_review` are one row's, or arrays for many rows."""
    return np.maximum(DECLINE * (risk >= bounds.decline), REVIEW * ((risk >= bounds.review) | must_review))


@inlined
def is_warned(bounds: Cutoffs, unfamiliar: Array) -> bool:
    """Return whether a row's flags for warnings keep it from approval."""
    warned = False
    for flag in unfamiliar:
        warned |= flag
    return warned and bounds.reviews_unfamiliar


def cutoffs_of(policy: Policy | None, positive: int | None = None) -> Cutoffs:
    return Cutoffs(*cutoffs(policy), reviews_unfamiliar(policy), -1 if positive is None else positive)


def decision_of(policy: Policy, risk: float) -> Decision:
    """Return the decision on a record that raises no warning and matches no rule."""
    return DECISIONS[int(decide(cutoffs_of(policy), risk, False))]


class Grades:
    """A policy's grades, from the least risky up."""

    def __init__(self, policy: Policy | None) -> None:
        grades = policy.grades if policy else {}
        self.names = sorted(grades, key=grades.__getitem__)
        self.bounds = np.array([grades[name] for name in self.names], float)  # each grade's least risk
        self.by_band = [None, *self.names]  # A risk below the first bound has no grade.

    def bands(self, risks: Array) -> Array:
        """Return each risk's position in `by_band`."""
        return self.bounds.searchsorted(risks, "right")
