"""A record's paths through one tree, step by step, and the rule that sums them up."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import msgspec
import numpy as np

from service.engine.data.column import Column
from service.engine.data.encoding import decode
from service.engine.data.sample import as_doubles
from service.engine.data.sparse import Rows, blocks
from service.engine.explain.rules import all_of, comparison, describe, subject
from service.engine.explain.templates import BoundedCache, placeholder, to_json
from service.engine.jit import Array, Bound, allocating_kernel
from service.engine.jit.hashing import scrambled
from service.engine.tree.conditions import (
    NOTHING,
    NULL,
    Condition,
    Conditions,
    cases_of,
    decided,
    keys_to,
    merge,
    tests_of,
    undecided,
)
from service.engine.tree.nodes import FRACTIONAL, STOP, Tree
from service.engine.tree.packed import VISIT, Packed, follow, is_special
from service.engine.tree.predictor import Predictor
from service.engine.tree.routing import VIA_MISSING, VIA_SPECIAL, VIA_SURROGATE, VIA_UNSEEN, VIA_VALUE

MAX_PATHS = 16
_VALUES_A_STEP = 32  # A long list of levels makes an answer as large as more steps would.
_CACHED_STEPS = 1 << 13
_FEATURE_BYTES, _CLAUSE_FACTOR = 80, 8  # These estimate the memory of a `_RulePrefix`.
_VIAS = {
    VIA_VALUE: "value",
    VIA_MISSING: "missing",
    VIA_SPECIAL: "special",
    VIA_UNSEEN: "unseen",
    VIA_SURROGATE: "surrogate",
}


class _Step(NamedTuple):
    """What `branch` returned at a node, and the path's next node, which after a stop is the same one."""

    node: int
    route: int
    via: int
    test: int
    to: int
    is_special: bool  # whether the value is a special code, which a surrogate's `via` does not tell


_StepFields = tuple[int, int, int, int, int, bool]  # A plain tuple is much quicker to make than a `_Step`.


class _Path(NamedTuple):
    weight: float
    steps: list[_StepFields]
    end: int


class RowPaths(NamedTuple):
    paths: list[_Path]  # heaviest first
    omitted_weight: float


@dataclass(eq=False, slots=True)
class _RulePrefix:
    """What a path's first steps say of each feature, as conditions and as text."""

    conditions: Conditions
    clauses: dict[int, str]


_START = _RulePrefix({}, {})


class Paths:
    def __init__(self, predictor: Predictor, columns: Sequence[Column], classes: Sequence[str]) -> None:
        self._tree, self._packed = tree, packed = predictor.trees[0], predictor.packed
        self._columns, self._classes = columns, classes
        self._step = lru_cache(_CACHED_STEPS)(partial(_step_template, tree, columns))
        self._conditions = lru_cache(_CACHED_STEPS)(lambda step: _conditions_of(tree, _Step(*step)))
        self._hash_paths, self._follow = Bound(_hash_paths, packed), Bound(follow, packed, 0)
        self._rules: BoundedCache[str] = BoundedCache()
        self._prefixes: BoundedCache[_RulePrefix] = BoundedCache()

    def hashes(self, rows: Array) -> Array:
        """Return a 64-bit hash of each row's paths. `rows` is (rows, inputs), of floats in C order."""
        hashes = np.empty(len(rows), np.uint64)
        self._hash_paths(rows, hashes)
        return hashes

    def rules(self, rows: Rows) -> tuple[list[str], Array]:
        """Return the distinct rules of these rows, and each row's position among them."""
        hashes, rules = np.empty(len(rows), np.uint64), []
        for place, block in blocks(rows):
            hashes[place] = self.hashes(as_doubles(block))
        hashes, firsts, positions = np.unique(hashes, return_index=True, return_inverse=True)
        for place, block in blocks(rows[firsts]):
            for path_hash, row in zip(hashes[place].tolist(), as_doubles(block), strict=True):
                if not (rule := self._rules.get(path_hash)):
                    rule = self.rule(self.of(row, 1))
                    self._rules.put(path_hash, rule, len(rule))
                rules.append(rule)
        return rules, positions

    def of(self, row: Array, most_paths: int = MAX_PATHS) -> RowPaths:
        """Follow one row. Each visit becomes a tuple: (node, parent, route, via, test, weight)."""
        found = np.empty(self._packed.most_visits, VISIT)
        visits = found[: self._follow(row, found)].tolist()
        ends = sorted((visit for visit in visits if visit[2] == STOP), key=lambda visit: -visit[5])
        omitted = float(np.sum([end[5] for end in ends[most_paths:]])) if len(ends) > most_paths else 0.0
        paths = [_Path(end[5], self._steps_to(visits, end, row), end[0]) for end in ends[:most_paths]]
        return RowPaths(paths, omitted)

    def rule(self, taken: RowPaths) -> str:
        """Describe the heaviest path. Prefixes are cached, so a new path costs only its new steps."""
        prefix = _START
        for step in taken.paths[0].steps:
            prefix = self._prefixes.get((prefix, step)) or self._extend(prefix, step)
        return all_of(prefix.clauses.values())

    def _extend(self, prefix: _RulePrefix, step: _StepFields) -> _RulePrefix:
        parts = self._conditions(step)
        conditions = merge(parts, prefix.conditions)
        new = {feature: describe({feature: conditions[feature]}, self._columns) for feature, _ in parts}
        size = _FEATURE_BYTES * len(conditions) + _CLAUSE_FACTOR * sum(map(len, new.values()))
        return self._prefixes.put((prefix, step), _RulePrefix(conditions, prefix.clauses | new), size)

    def listed(self, taken: RowPaths, output: int) -> tuple[list[dict[str, Any]], int]:
        """Return the paths as templates, with the estimates of `output`, and their cost to the budget."""
        paths, cost, output = [], 0, min(output, self._tree.output.shape[1] - 1)
        for weight, steps, end in taken.paths:
            written = [self._step(step, output) for step in steps]
            leaf = _leaf_of(self._tree, self._classes, end, output)
            paths.append({"weight": weight, "steps": [text for text, _ in written], "leaf": leaf})
            cost += sum(own for _, own in written)
        return paths, cost

    def _steps_to(self, visits: list[Any], end: Any, row: Array) -> list[_StepFields]:
        steps, visit, to = [], end, end[0]
        while visit:
            node, parent, route, via, test, _ = visit
            if test >= 0:
                steps.append((node, route, via, test, to, via != VIA_VALUE and self._is_code(test, row)))
            to, visit = node, parent >= 0 and visits[parent]
        return steps[::-1]

    def _is_code(self, test: int, row: Array) -> bool:
        feature = self._tree.tests["feature"][test]
        return row[feature] in self._columns[feature].special


def _step_template(
    tree: Tree, columns: Sequence[Column], taken: _StepFields, output: int
) -> tuple[msgspec.Raw, int]:
    """Return the step's JSON, with a placeholder for the record's value, and its cost to the budget."""
    step = _Step(*taken)
    feature, test = _test_of(tree, columns, step)
    fields = {"node": step.node, **subject(columns[feature]), "value": placeholder(feature), **test}
    fields["via"] = _VIAS[step.via]
    if step.via == VIA_SURROGATE:
        fields["instead_of"] = columns[tree.tests["feature"][tests_of(tree, step.node)[0]]].field
    if step.route == FRACTIONAL:
        fields["via"] = "fractional"
    elif step.route == STOP:
        fields["note"] = "no_branch"
    elif tree.nodes["samples"][step.to] == 0:
        fields["note"] = "empty_branch"
        if step.via == VIA_VALUE and columns[feature].type == "categorical":
            fields["via"] = "unseen"
    cost = 1 + len(test.get("values", ())) // _VALUES_A_STEP
    return msgspec.Raw(to_json(fields | _node_stats(tree, step.to, output))), cost


def _leaf_of(tree: Tree, classes: Sequence[str], node: int, output: int) -> dict[str, Any]:
    counts = dict(zip(classes, map(_count, tree.counts[node].tolist()), strict=False))
    return {"node": node, **_node_stats(tree, node, output), **({"counts": counts} if counts else {})}


def _node_stats(tree: Tree, node: int, output: int) -> dict[str, float]:
    return {"samples": _count(tree.nodes["samples"].item(node)), "estimate": tree.output.item(node, output)}


def _count(rows: float) -> float:
    return int(rows) if rows == int(rows) else rows


def _test_of(tree: Tree, columns: Sequence[Column], step: _Step) -> tuple[int, dict[str, Any]]:
    """Return the test on the branch taken. A null or a new level can take a branch without meeting it."""
    child = STOP if step.route == STOP else step.to - int(tree.nodes["first_child"][step.node])
    feature, condition = decided(tree, step.test, child)
    column = columns[feature]
    if condition.has_range and not step.is_special:
        return feature, {**comparison(column, condition.low, condition.high)}
    values = [decode(column, key) for key in keys_to(cases_of(tree, step.test)[1], child)]
    lists_values = values and (column.type == "categorical" or step.route == FRACTIONAL)
    if step.via == VIA_MISSING and not lists_values:
        return feature, {"operator": "is missing"}
    return feature, {"operator": "in", "values": values} if values else {"operator": "is present"}


def _conditions_of(tree: Tree, step: _Step) -> list[tuple[int, Condition]]:
    """Return the conditions that are necessary and sufficient for a record to take this step."""
    tests = tests_of(tree, step.node)
    if step.via in (VIA_MISSING, VIA_UNSEEN):
        kind = NULL if step.via == VIA_MISSING else Condition()
        return [(cases_of(tree, step.test)[0], kind), *(undecided(tree, test) for test in tests)]
    feature, condition = decided(tree, step.test, step.route)
    if step.is_special:
        condition = replace(NOTHING, accepted=frozenset(keys_to(cases_of(tree, step.test)[1], step.route)))
    elif condition.has_range:
        condition = Condition(condition.low, condition.high, rejected=condition.rejected)
    return [*(undecided(tree, test) for test in range(tests[0], step.test)), (feature, condition)]


@allocating_kernel
def _hash_paths(packed: Packed, rows: Array, hashes: Array) -> None:
    visits = np.empty(packed.most_visits, VISIT)
    for i in range(len(rows)):
        path_hash = np.uint64(1)
        for visit in visits[: follow(packed, packed.roots[0], rows[i], visits)]:
            is_code = visit.via == VIA_SURROGATE and is_special(packed, visit.test, rows[i])
            step = visit.node + (is_code << 28) + (visit.via << 29) + (visit.test << 32)
            path_hash = scrambled(path_hash ^ np.uint64(step))
        hashes[i] = path_hash
