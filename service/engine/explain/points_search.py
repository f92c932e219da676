"""The cheapest changes that take a scorecard's score across a cut-off.

This is a multiple-choice knapsack: each table offers its bins, and the points must add up. Table by table,
only those choices are kept that no cheaper one matches in points, so the result is exact.
"""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np

from service.engine.explain.moves import Goal, Move, Mover, Plan, Query
from service.engine.explain.policy import Cutoffs
from service.engine.explain.schemas import Budget
from service.engine.jit import Array, kernel
from service.engine.tree.packed import Packed, apply_link, choose
from service.engine.tree.scorecard import PointsTable, Scorecard

_SUMS_A_STEP = 8  # Adding up this many choices takes as long as one step down a tree.


class _Choice(NamedTuple):
    n_moves: int
    distance: float
    shortfall: int  # less is better: the points negated, or in a sum, those that are still needed
    moves: tuple[tuple[int, Move], ...]


class PointsSearch:
    def __init__(self, card: Scorecard, packed: Packed, mover: Mover, cutoffs: Cutoffs) -> None:
        self._tables, self._narrow = card.tables, mover.narrow
        sums = range(
            sum(int(table.points.min()) for table in card.tables),
            sum(int(table.points.max()) for table in card.tables) + 1,
        )
        # The least sum of the tables that is approved, or without a policy, that is predicted good.
        self._passing = sums.start + bisect_left(
            sums, True, key=lambda total: passes(packed, cutoffs, np.array([total, 0.0]))
        )

    def cheapest(self, query: Query, start: Plan, is_goal: Goal, budget: Budget) -> Plan | None:
        """Return the cheapest plan that narrows `start` and reaches the goal, if there is one."""
        offers = [self._choices(table, query, start, budget) for table in self._tables]
        if not all(offers):
            return None
        goal = self._passing if query.is_advice else 1 - self._passing
        front = [_Choice(0, 0.0, max(goal + sum(offer[0].shortfall for offer in offers), 0), ())]
        for offer in offers:
            budget.spend(len(front) * len(offer) // _SUMS_A_STEP)
            front = _undominated(
                [
                    _Choice(
                        so_far.n_moves + own.n_moves,
                        so_far.distance + own.distance,
                        max(so_far.shortfall + own.shortfall - offer[0].shortfall, 0),
                        so_far.moves + own.moves,
                    )
                    for so_far in front
                    for own in offer
                ]
            )
        plan = Plan(start.conditions, start.moves | dict(front[-1].moves))
        return plan if not front[-1].shortfall and is_goal(query.changed(plan)) else None

    def _choices(self, table: PointsTable, query: Query, start: Plan, budget: Budget) -> list[_Choice]:
        """Return the bins that the record can be in and that are worth their cost, the cheapest first."""
        feature, sign, choices = table.feature, -1 if query.is_advice else 1, []
        budget.spend(len(table.points) if feature in query.allowed else 1)
        for condition, points in zip(table.conditions, table.points.tolist(), strict=True):
            if plan := self._narrow(start, query, feature, condition):
                move = plan.moves.get(feature)
                cost = (1, move.distance) if move else (0, 0.0)
                choices.append(_Choice(*cost, sign * points, ((feature, move),) if move else ()))
        return _undominated(choices)


def _undominated(choices: list[_Choice]) -> list[_Choice]:
    kept: list[_Choice] = []
    for choice in sorted(choices):
        if not kept or choice.shortfall < kept[-1].shortfall:
            kept.append(choice)
    return kept


@kernel
def passes(packed: Packed, cutoffs: Cutoffs, outputs: Array) -> bool:
    """`outputs` starts as (sum of points, 0). This is compiled so that a risk has the bits of an answer's."""
    apply_link(packed, outputs)
    if cutoffs.review < np.inf:
        return bool(outputs[cutoffs.positive] < cutoffs.review)
    return choose(packed.costs, outputs) != cutoffs.positive
