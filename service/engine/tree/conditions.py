"""The values that lead to a node, exact about nulls, special codes and levels that a test does not list."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TypeAlias

from service.engine.jit import Array
from service.engine.tree.nodes import FRACTIONAL, Tree


@dataclass(frozen=True, slots=True)
class Condition:
    """A set of one feature's encoded values: those in (low, high], less `rejected`, plus `accepted`.

    For a category the range is all or nothing: "any level but these, new ones included", or "only these".
    With `partly`, a null or an unlisted level outside the set may pass too, by a surrogate or fractionally.
    """

    low: float = -math.inf
    high: float = math.inf
    accepted: frozenset[float] = frozenset()  # levels or special codes that are named
    rejected: frozenset[float] = frozenset()  # levels or special codes inside the range
    missing: bool = False
    partly: bool = False

    @property
    def has_range(self) -> bool:
        return self.low < self.high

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


def cases_of(tree: Tree, test: int) -> tuple[int, Array, Array]:
    """Return a test's feature, the cases of its keys, and those of its ranges."""
    feature, first, n_keys, n_ranges = tree.tests.item(test)
    return feature, tree.cases[first : first + n_keys], tree.cases[first + n_keys : first + n_keys + n_ranges]


def keys_to(keys: Array, child: int) -> list[float]:
    return list(keys["value"][keys["child"] == child].tolist()) if len(keys) else []


def decided(tree: Tree, test: int, child: int) -> tuple[int, Condition]:
    """Return the values that a test itself sends to a child."""
    feature, keys, ranges = cases_of(tree, test)
    own, low = frozenset(keys_to(keys, child)), -math.inf
    for high, to in ranges.tolist():
        if to == child:
            inside = frozenset(key for key, _ in keys.tolist() if low < key <= high)
            # A rule's `<` or `>` is unknown for a special code, so a code within a bound is named too.
            return feature, Condition(low, high, own - inside if len(ranges) == 1 else own, inside - own)
        low = high
    return feature, Condition(NOTHING.low, NOTHING.high, own)


def undecided(tree: Tree, test: int) -> tuple[int, Condition]:
    """Return the values that a test cannot place: a null, and any level that it does not list."""
    feature, keys, ranges = cases_of(tree, test)
    return feature, NULL if len(ranges) else Condition(
        rejected=frozenset(keys["value"].tolist()), missing=True
    )


def tests_of(tree: Tree, node: int) -> range:
    """Return the indexes of a node's tests: the primary, then the surrogates."""
    first = int(tree.nodes["first_test"][node])
    return range(first, first + int(tree.nodes["n_tests"][node]))


def children_of(tree: Tree, node: int) -> range:
    first = int(tree.nodes["first_child"][node])
    return range(first, first + int(tree.nodes["n_children"][node]))


def branch_condition(tree: Tree, node: int, route: int) -> tuple[int, Condition]:
    """Return the values of a node's primary feature that take a route: a child, `FRACTIONAL` or `STOP`."""
    test, n_tests, missing, unseen = tree.nodes.item(node)[2:6]
    feature, condition = decided(tree, test, route)
    if n_tests > 1:
        return feature, replace(condition, partly=True)
    if tree.tests["n_ranges"][test]:
        unseen = None
    if unseen == route:
        condition = Condition(rejected=undecided(tree, test)[1].rejected - condition.accepted)
    values = condition.low, condition.high, condition.accepted, condition.rejected
    return feature, Condition(*values, missing == route, route >= 0 and FRACTIONAL in (missing, unseen))


def entry_condition(tree: Tree, node: int) -> tuple[int, Condition]:
    """Return the values that lead from a node's parent to it."""
    parent = int(tree.parents[node])
    return branch_condition(tree, parent, node - int(tree.nodes["first_child"][parent]))
