"""Counterfactuals: the fewest changes to mutable features that reach approval, then the least movement.

The model's own search knows no rules. If its best plan breaks one, that plan's possibilities are divided at
the rule's values, and each part is searched again. A part costs no less than the whole, so the first plan
that passes every rule is the cheapest.
"""

import heapq
import math
from collections.abc import Callable, Iterator
from itertools import count, pairwise
from typing import Protocol

import numpy as np

from service.engine.conditions.evaluator import TRUE, UNKNOWN
from service.engine.data.column import Column
from service.engine.explain.batch import BatchResult
from service.engine.explain.moves import Goal, Mover, Plan, Query
from service.engine.explain.rulebook import Rulebook
from service.engine.explain.schemas import Budget
from service.engine.explain.warnings import Limits, mark_guarded
from service.engine.jit import Array
from service.engine.tree.conditions import NOTHING, Condition
from service.engine.tree.nodes import UNSEEN_LEVEL

_SEARCH_STEPS = 20  # Starting a search, and checking its result, take about as long as this many steps.


class Search(Protocol):
    def cheapest(self, query: Query, start: Plan, is_goal: Goal, budget: Budget) -> Plan | None: ...


class Counterfactuals:
    def __init__(
        self,
        search: Search,
        mover: Mover,
        limits: Limits,
        book: Rulebook,
        examine: Callable[[Array], BatchResult],
    ) -> None:
        self._search, self._mover, self._limits = search, mover, limits
        self._book, self._examine = book, examine

    def find(self, row: list[float], is_goal: Goal, is_advice: bool, budget: Budget) -> list[float] | None:
        """Return the changed row, if there is one. `is_goal` judges a row by the model, without the rules."""
        query, order = self._mover.query(row, is_advice), count()
        start: Plan | None = Plan({}, {})
        mark_guarded(self._limits, np.array(row), is_warned := np.zeros(len(row), np.bool_))
        for feature in np.flatnonzero(is_warned).tolist():  # These must change, whichever path is taken.
            start = start and self._mover.narrow(start, query, feature, Condition())
        queue: list[tuple[tuple[int, float], int, Plan, Plan, frozenset[tuple[int, int]]]] = []

        def search(part: Plan | None, divided: frozenset[tuple[int, int]]) -> None:
            if part and (best := self._search.cheapest(query, part, is_goal, budget)):
                heapq.heappush(queue, (best.cost, -next(order), best, part, divided))

        search(start, frozenset())
        while queue:
            *_, best, part, divided = heapq.heappop(queue)
            if not (broken := self._broken(changed := query.changed(best))):
                return changed
            # Once all of a rule's mutable features are divided, it is broken throughout the part.
            choices = (
                [(rule, at) for at in self._mutable(rule, query) if (rule, at) not in divided]
                for rule in broken
            )
            for rule, feature in min(choices, key=len)[:1]:
                for cell in self._cells(rule, feature):
                    budget.spend(_SEARCH_STEPS)
                    search(self._mover.narrow(part, query, feature, cell, False), divided | {(rule, feature)})
        return None

    def _broken(self, row: list[float]) -> list[int]:
        """Return the rules that keep this row from approval."""
        if not self._book.rules:
            return []
        truths = self._examine(np.array([row])).truths[0]
        bars = (self._book.is_adverse & (truths == TRUE)) | (self._book.must_be_known & (truths == UNKNOWN))
        return list(np.flatnonzero(bars).tolist())

    def _mutable(self, rule: int, query: Query) -> list[int]:
        return sorted({test.feature for test in self._book.tests[rule]} & query.allowed.keys())

    def _cells(self, rule: int, feature: int) -> Iterator[Condition]:
        values = {
            value for test in self._book.tests[rule] if test.feature == feature for value in test.values
        }
        return _cells(self._book.fields[feature], values)


def _cells(column: Column, values: set[float]) -> Iterator[Condition]:
    """Divide a column's values into sets that no comparison with these `values` tells apart."""
    is_category = column.type == "categorical"
    keys = frozenset(values | {UNSEEN_LEVEL} if is_category else column.special)
    yield from (Condition(NOTHING.low, NOTHING.high, frozenset([key])) for key in sorted(keys))
    bounds = set() if is_category else values | {math.nextafter(value, -math.inf) for value in values}
    for low, high in pairwise([-math.inf, *sorted(bounds), math.inf]):
        yield Condition(low, high, rejected=keys)
