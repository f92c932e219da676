"""From a risk to a decision and a grade."""

import math

import numpy as np

from service.engine.explain.schemas import Decision
from service.engine.jit import Array, inlined
from service.engine.options import Policy

DECISIONS: tuple[Decision, ...] = ("approve", "review", "decline")
APPROVE, REVIEW, DECLINE = range(3)


def cutoffs(policy: Policy | None) -> tuple[float, float]:
    """The least risk that is not approved, and the least that is declined."""
    decline = math.inf if policy is None or policy.decline is None else float(policy.decline)
    return decline if policy is None or policy.review is None else float(policy.review), decline


def reviews_unfamiliar(policy: Policy | None) -> bool:
    return policy is not None and policy.unfamiliar == "review"


@inlined
def decide(review: float, decline: float, risk: float) -> int:
    return DECLINE if risk >= decline else REVIEW if risk >= review else APPROVE


def decision_of(policy: Policy, risk: float) -> Decision:
    """The decision on a record that raises no warning."""
    return DECISIONS[decide(*cutoffs(policy), float(risk))]


def decisions_of(policy: Policy, risks: Array, unfamiliar: Array) -> Array:
    """Positions in `DECISIONS`. `unfamiliar` has each row's flags for warnings."""
    by_risk = np.searchsorted(cutoffs(policy), risks, "right")
    return np.asarray(np.maximum(by_risk, REVIEW * (unfamiliar.any(axis=1) & reviews_unfamiliar(policy))))


def grade_bands(policy: Policy) -> tuple[list[float], list[str | None]]:
    """Ascending lower bounds, and the grade for each count of bounds reached: none below the first."""
    names = sorted(policy.grades, key=policy.grades.__getitem__)
    return [policy.grades[name] for name in names], [None, *names]
