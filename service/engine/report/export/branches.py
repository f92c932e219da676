"""A tree's routing as predicates, and as a nested list of choices."""

from collections.abc import Mapping
from functools import cache, cached_property

import numpy as np

from service.engine.report.export.inputs import Inputs
from service.engine.report.export.syntax import ALWAYS, NEVER, Line, Predicate, Test, all_of, any_of
from service.engine.tree.conditions import branch_condition, children_of, decided, tests_of, undecided
from service.engine.tree.nodes import FRACTIONAL, STOP, Tree

GUARDED = -1  # the node of a line that one of the `guards` took
_SHALLOW = 32


class Branches:
    def __init__(self, tree: Tree, inputs: Inputs) -> None:
        self.tree, self._inputs = tree, inputs
        self.takes = cache(self._takes)

    def _takes(self, node: int, route: int) -> Predicate:
        """Return the predicate that a row at this node takes a route: a child, `FRACTIONAL` or `STOP`."""
        tree, meets = self.tree, self._inputs.meets
        tests, missing, unseen = tests_of(tree, node), tree.nodes["missing"][node], tree.nodes["unseen"][node]
        if not tests or (route < 0 and route not in (missing, unseen)):
            return NEVER
        if len(tests) == 1:
            return meets(*branch_condition(tree, node, route))
        *tried, none_decides = self._tried(node)
        ways = [
            all_of([on, meets(*decided(tree, test, route))]) for test, on in zip(tests, tried, strict=True)
        ]
        own = self._inputs.names[int(tree.tests["feature"][tests[0]])]
        if missing == route:
            ways.append(all_of([none_decides, Test(own, "is null")]))
        if unseen == route and not tree.tests["n_ranges"][tests[0]]:
            ways.append(all_of([none_decides, Test(own, "is not null")]))
        return any_of(ways)

    def _tried(self, node: int) -> list[Predicate]:
        """Return a predicate for reaching each of a node's tests, and a last for none of them deciding."""
        tried: list[Predicate] = [ALWAYS]
        for test in tests_of(self.tree, node):
            tried.append(all_of([tried[-1], self._inputs.meets(*undecided(self.tree, test))]))
        return tried

    @cached_property
    def is_fractional(self) -> Predicate:
        """Return the predicate that a row has a value which some node would route fractionally."""
        fractional = np.flatnonzero(self.tree.is_fractional)
        return any_of(self.takes(node, FRACTIONAL) for node in fractional.tolist())

    def guards(self, faults: Mapping[int, Predicate]) -> dict[int, Predicate]:
        """Return, by node, the predicate that it tests a faulty feature that no node above always tests."""
        guards, above = {}, {-1: frozenset[int]()}
        for node in np.flatnonzero(~self.tree.is_leaf).tolist():
            known = above[self.tree.parents[node]]
            features = self.tree.tests["feature"][tests_of(self.tree, node)].tolist()
            above[node] = known if features[0] in known else known | {features[0]}
            pairs = zip(features, self._tried(node) if len(features) > 1 else [ALWAYS], strict=False)
            guard = any_of(all_of([on, faults[feature]]) for feature, on in pairs if feature not in known)
            if guard != NEVER:
                guards[node] = guard
        return guards

    def lines(self, guards: Mapping[int, Predicate] | None = None, nested: bool = False) -> list[Line]:
        """Flatten the tree into choices, without fractional routing, and no deeper than any `guards` go.

        A node's last child needs no test, so its own choices can follow its siblings' at the same level.
        With the bushiest child last, a tree of n leaves nests at most log2(n) deep, however deep it is.
        `nested` keeps a shallow tree's own shape instead.
        """
        nesting, lines = self._nesting(guards), []
        nested = nested and self.tree.depths.max() <= _SHALLOW
        stack = [Line(0, ALWAYS, 0, nesting[0] > 0)]
        while stack:
            level, when, node, opens = line = stack.pop()
            if not (opens and node and when == ALWAYS) or nested:
                lines.append(line)
                level += 1
            if opens:
                guard = (guards or {}).get(node, NEVER)
                stack += reversed(self._choices(node, level, nesting, guard, nested))
        return lines

    def _choices(
        self, node: int, level: int, nesting: list[int], guard: Predicate, nested: bool
    ) -> list[Line]:
        children = children_of(self.tree, node)
        last = children[-1] if nested else max(reversed(children), key=nesting.__getitem__)
        choices = [Line(level, guard, GUARDED, False), Line(level, self.takes(node, STOP), node, False)]
        for child in children:
            if child != last:
                choices.append(Line(level, self.takes(node, child - children[0]), child, nesting[child] > 0))
        kept = [choice for choice in choices if choice.when != NEVER]
        return [*kept, Line(level, ALWAYS, last, nesting[last] > 0)]

    def _nesting(self, guards: Mapping[int, Predicate] | None) -> list[int]:
        """Return how deep each node's choices nest (its Strahler number), or 0 where it has none."""
        nesting = [0] * len(self.tree.nodes)
        for node in np.flatnonzero(~self.tree.is_leaf)[::-1].tolist():
            *_, second, first = sorted([0, *(nesting[child] for child in children_of(self.tree, node))])
            if first or guards is None or node in guards:
                nesting[node] = max(first, second + 1)
        return nesting
