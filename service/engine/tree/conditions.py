"""The values that lead to a node, exact about nulls, special codes and levels that a test does not list."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TypeAlias

from service.engine.tree.nodes import BLEND, Tree


@dataclass(frozen=True, slots=True)
class Condition:
    """A set of one feature's encoded values: those in (low, high], less `rejected`, plus `accepted`.

    For a category the range is all or nothing: "any level but these, new ones included", or "only these".
    With `partly`, a null or an unlisted level outside the set can come too, by surrogate or in a blend.
    """

    low: float = -math.inf
    high: float = math.inf
    accepted: frozenset[float] = frozenset()  # levels or special codes outside the range
    rejected: frozenset[float] = frozenset()  # levels or special codes inside it
    missing: bool = False
    partly: bool = False

    @property
    def has_range(self) -> bool:
        return self.low < self.high

    @property
    def is_empty(self) -> bool:
        return not (self.has_range or self.accepted or self.missing)

    def admits(self, value: float) -> bool:
        if math.isnan(value):
            return self.missing
        return value in self.accepted or (self.low < value <= self.high and value not in self.rejected)

    def __and__(self, other: "Condition") -> "Condition":
        low, high = max(self.low, other.low), min(self.high, other.high)
        return Condition(
            low,
            high,
            frozenset([*filter(other.admits, self.accepted), *filter(self.admits, other.accepted)]),
            frozenset(key for key in self.rejected | other.rejected if low < key <= high),
            self.missing and other.missing,
            self.partly or other.partly,
        )


NOTHING = Condition(math.inf, -math.inf)
NULL = replace(NOTHING, missing=True)

Conditions: TypeAlias = dict[int, Condition]  # by feature, in the order in which they were first tested


def merge(parts: Iterable[tuple[int, Condition]], start: Conditions | None = None) -> Conditions:
    merged = dict(start or {})
    for feature, condition in parts:
        merged[feature] = merged[feature] & condition if feature in merged else condition
    return merged


def cases_of(tree: Tree, test: int) -> tuple[int, list[tuple[float, int]], list[tuple[float, int]]]:
    """A test's feature, its keys, and the upper bounds of its ranges; each of those with its child."""
    feature, first, n_keys, n_ranges = tree.tests[test].item()
    cases = tree.cases[first : first + n_keys + n_ranges].tolist()
    return feature, cases[:n_keys], cases[n_keys:]


def decided(tree: Tree, test: int, child: int) -> tuple[int, Condition]:
    """The values that a test itself sends to a child."""
    feature, keys, ranges = cases_of(tree, test)
    low, high = NOTHING.low, NOTHING.high
    for position, (bound, to) in enumerate(ranges):
        if to == child:
            low, high = ranges[position - 1][0] if position else -math.inf, bound
    accepted = frozenset(key for key, to in keys if to == child and not low < key <= high)
    rejected = frozenset(key for key, to in keys if to != child and low < key <= high)
    return feature, Condition(low, high, accepted, rejected)


def undecided(tree: Tree, test: int) -> tuple[int, Condition]:
    """The values that a test leaves open: a null, and any level that it does not list."""
    feature, keys, ranges = cases_of(tree, test)
    return feature, NULL if ranges else Condition(rejected=frozenset(key for key, _ in keys), missing=True)


def branch_condition(tree: Tree, node: int, route: int) -> tuple[int, Condition]:
    """The values of a node's own feature that take a route: a child's position, `BLEND` or `STOP`."""
    test, n_tests, missing, unseen = (
        int(tree.nodes[field][node]) for field in ("first_test", "n_tests", "missing", "unseen")
    )
    feature, condition = decided(tree, test, route)
    if n_tests > 1:
        return feature, replace(condition, partly=True)
    _, left_open = undecided(tree, test)
    if left_open.has_range and unseen == route:
        condition = Condition(rejected=left_open.rejected - condition.accepted)
    blended = route >= 0 and (missing == BLEND or (left_open.has_range and unseen == BLEND))
    return feature, replace(condition, missing=missing == route, partly=blended)


def entry_condition(tree: Tree, node: int) -> tuple[int, Condition]:
    """The values that lead from a node's parent to it."""
    parent = int(tree.parents[node])
    return branch_condition(tree, parent, node - int(tree.nodes["first_child"][parent]))


def conditions(tree: Tree, node: int) -> Conditions:
    """What leads from the root to a node. For many nodes, `all_conditions` is quicker."""
    path = []
    while node:
        path.append(node)
        node = int(tree.parents[node])
    return merge(entry_condition(tree, step) for step in reversed(path))


def all_conditions(tree: Tree) -> Iterator[tuple[int, Conditions]]:
    """Every node with its conditions, depth first. Each is one merge away from its parent's."""
    stack: list[tuple[int, Conditions]] = [(0, {})]
    while stack:
        node, above = stack.pop()
        merged = merge([entry_condition(tree, node)], above) if node else above
        yield node, merged
        first, count = int(tree.nodes["first_child"][node]), int(tree.nodes["n_children"][node])
        stack.extend((child, merged) for child in reversed(range(first, first + count)))
