"""The cheapest changes that take a record to a good enough end of one tree.

A best-first search down the tree. Each test that is passed can only narrow what a feature may be, so a
search state's cost never falls, and the first one that the model confirms is the cheapest.
"""

import heapq
import math
from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import count
from typing import NamedTuple

from service.engine.explain.moves import Goal, Mover, Plan, Query
from service.engine.explain.schemas import Budget
from service.engine.jit import Array, kernel
from service.engine.tree.conditions import children_of, decided, tests_of, undecided
from service.engine.tree.nodes import FRACTIONAL, STOP, Tree
from service.engine.tree.packed import shares

_ROUNDING = 1e-9  # Under fractional routing, a risk and its bound are summed in different orders.


class _State(NamedTuple):
    plan: Plan
    pending: tuple[tuple[int, float], ...]  # nodes to pass, and their weights under fractional routing
    least_risk: float


class TreeSearch:
    def __init__(self, tree: Tree, mover: Mover, positive: int, review: float) -> None:
        self._tree, self._narrow, self._review = tree, mover.narrow, review
        self._shares = shares(tree)
        self._risks = tree.output[:, positive].copy()
        self._least = self._risks.copy()
        _propagate_minimum(tree.nodes, self._least)
        self._decided = lru_cache(1 << 14)(partial(decided, tree))
        self._undecided = lru_cache(1 << 14)(partial(undecided, tree))

    def cheapest(self, query: Query, start: Plan, is_goal: Goal, budget: Budget) -> Plan | None:
        """Return the cheapest plan that narrows `start` and reaches the goal, if there is one."""
        order, tried = count(1), set()
        queue = [(start.cost, 0, _State(start, ((0, 1.0),), self._least.item(0)))]
        while queue:
            *_, state = heapq.heappop(queue)
            if state.pending:
                budget.spend(len(children_of(self._tree, state.pending[-1][0])) or 1)
                for on in self._continuations(state, query):
                    if on.least_risk < self._review + _ROUNDING:
                        heapq.heappush(queue, (on.plan.cost, -next(order), on))
            elif (moves := frozenset(state.plan.moves.items())) not in tried:
                tried.add(moves)
                if is_goal(query.changed(state.plan)):
                    return state.plan
        return None

    def _continuations(self, state: _State, query: Query) -> Iterator[_State]:
        """Extend the state past its next node, by each route that the row can be made to take."""
        node = state.pending[-1][0]
        tests, n_children = tests_of(self._tree, node), len(children_of(self._tree, node))
        if not n_children:
            yield self._take(state, state.plan, STOP)
            return
        left_open: Plan | None = state.plan
        for test in tests:
            for child in range(n_children):
                if left_open and (narrowed := self._narrow(left_open, query, *self._decided(test, child))):
                    yield self._take(state, narrowed, child)
            left_open = left_open and self._narrow(left_open, query, *self._undecided(test))
        if left_open:
            is_null = math.isnan(query.row[self._tree.tests["feature"][tests[0]]])
            yield self._take(
                state, left_open, int(self._tree.nodes["missing" if is_null else "unseen"][node])
            )

    def _take(self, state: _State, plan: Plan, route: int) -> _State:
        (node, weight), children = state.pending[-1], children_of(self._tree, state.pending[-1][0])
        if route == STOP:
            ahead, risk = [], weight * self._risks.item(node)
        else:
            is_spread = route == FRACTIONAL
            parts = [(c, self._shares.item(c)) for c in children] if is_spread else [(children[route], 1.0)]
            ahead = [(child, weight * share) for child, share in parts if share]
            risk = sum(share * self._least.item(child) for child, share in ahead)
        least_risk = state.least_risk - weight * self._least.item(node) + risk
        return _State(plan, (*state.pending[:-1], *ahead), least_risk)


@kernel
def _propagate_minimum(nodes: Array, risks: Array) -> None:
    """Give each node the least risk at or below it."""
    for index in range(len(nodes) - 1, -1, -1):
        for child in range(nodes[index].first_child, nodes[index].first_child + nodes[index].n_children):
            risks[index] = min(risks[index], risks[child])
