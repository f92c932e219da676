"""All of a model's trees in one set of arrays, and the steps that take one row from them to its answer."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import numpy as np

from service.engine.jit import Array, inlined, kernel
from service.engine.tree.nodes import FRACTIONAL, STOP, Tree, starts
from service.engine.tree.routing import VIA_VALUE, branch

Link: TypeAlias = Literal["identity", "mean", "logit", "softmax"]
IDENTITY, MEAN, LOGIT, SOFTMAX = range(4)

_ROUTING = ("first_child", "n_children", "first_test", "n_tests", "missing", "unseen")
_NODE = np.dtype([*((name, "i4") for name in _ROUTING), ("share", "f8")], align=True)

# One node that a row passes. `parent` is the visit before it, and a path ends where `route` is STOP.
VISIT = np.dtype(
    [("node", "i4"), ("parent", "i4"), ("route", "i4"), ("via", "i4"), ("test", "i4"), ("weight", "f8")],
    align=True,
)


class Scale(NamedTuple):
    """How a scorecard's points give a risk: `base_odds` good to 1 bad at `base_score`, and twice that for
    each `pdo` points more."""

    base_score: float
    base_odds: float
    pdo: float  # 0 in `NO_SCALE`
    positive: int  # the class whose probability is the risk


NO_SCALE = Scale(0.0, 0.0, 0.0, 0)


def scale_of(params: Mapping[str, Any], positive: int) -> Scale:
    return Scale(float(params["base_score"]), float(params["base_odds"]), float(params["pdo"]), positive)


@inlined
def risk_of(scale: Scale, score: float) -> float:
    return 1 / (1 + scale.base_odds * math.pow(2.0, (score - scale.base_score) / scale.pdo))


@inlined
def log_odds_per_unit(scale: Scale) -> float:
    """Return what one unit of a `logit` model's score adds to the log-odds of the second class."""
    return (1 - 2 * scale.positive) * math.log(2) / scale.pdo if scale.pdo else 1.0


def log_odds_of(scale: Scale, score: float) -> float:
    """Return the log-odds of the second class, for a `logit` model's score."""
    at_base = (1 - 2 * scale.positive) * math.log(scale.base_odds) if scale.pdo else 0.0
    return at_base + (score - scale.base_score) * log_odds_per_unit(scale)


class Packed(NamedTuple):
    nodes: Array
    tests: Array
    cases: Array
    output: Array
    roots: Array
    base: Array  # where each score starts. The link turns scores into outputs
    costs: Array  # [actual, predicted]; empty to pick the likeliest class
    link: int
    depth: int
    most_visits: int  # by one row to one tree
    scale: Scale


def pack(trees: Sequence[Tree], link: Link, base: Array, costs: Array | None, scale: Scale) -> Packed:
    sizes = np.array([(len(tree.nodes), len(tree.tests), len(tree.cases)) for tree in trees])
    roots, first_tests, first_cases = (starts(size) for size in sizes.T)
    nodes = np.zeros(sizes[:, 0].sum(), _NODE)
    for tree, root, first_test in zip(trees, roots, first_tests, strict=True):
        part = nodes[root : root + len(tree.nodes)]
        for name in _ROUTING:
            part[name] = tree.nodes[name]
        part["first_child"] += root
        part["first_test"] += first_test
        part["share"] = shares(tree)
    tests = np.concatenate([tree.tests for tree in trees], dtype=trees[0].tests.dtype)
    tests["first_case"] += np.repeat(first_cases, sizes[:, 1])
    depth = max(int(tree.depths.max()) for tree in trees)
    is_fractional = any(tree.is_fractional.any() for tree in trees)
    return Packed(
        nodes,
        tests,
        np.concatenate([tree.cases for tree in trees], dtype=trees[0].cases.dtype),
        np.ascontiguousarray(np.concatenate([tree.output for tree in trees]), np.float64),
        roots,
        base,
        np.zeros((0, 0)) if costs is None else costs,
        get_args(Link).index(link),
        depth,
        int(sizes[:, 0].max()) if is_fractional else depth + 1,
        scale,
    )


def shares(tree: Tree) -> Array:
    """Return each node's share of its siblings' total weight. Siblings that no row reached share equally."""
    parents, weight = tree.parents[1:], tree.nodes["weight"][1:]
    total = np.bincount(parents, weight)[parents]
    equal = 1 / tree.nodes["n_children"][parents]
    return np.concatenate([[1.0], np.divide(weight, total, out=equal, where=total > 0)])


@kernel
def follow(packed: Packed, start: int, row: Array, visits: Array) -> int:
    """List the nodes that a row passes from `start` on, parents first, and return how many.

    `row` is (inputs,), and `visits` has room for `packed.most_visits`.
    """
    nodes = packed.nodes
    visits[0].node, visits[0].parent, visits[0].weight = start, -1, 1.0
    head, tail = 0, 1
    while head < tail:
        visit = visits[head]
        node = nodes[visit.node]
        route, via, test = STOP, VIA_VALUE, -1
        if node.n_children:
            route, via, test = branch(nodes, packed.tests, packed.cases, visit.node, row)
        visit.route, visit.via, visit.test = route, via, test
        if route >= 0:
            tail = _enqueue(visits, tail, node.first_child + route, head, visit.weight)
        elif route == FRACTIONAL:
            for child in range(node.first_child, node.first_child + node.n_children):
                if nodes[child].share > 0:
                    tail = _enqueue(visits, tail, child, head, visit.weight * nodes[child].share)
        head += 1
    return tail


@inlined
def _enqueue(visits: Array, tail: int, node: int, parent: int, weight: float) -> int:
    visits[tail].node, visits[tail].parent, visits[tail].weight = node, parent, weight
    return tail + 1


@inlined
def is_special(packed: Packed, index: int, row: Array) -> bool:
    """Return whether the value that a test reads is one of its column's special codes."""
    test, found = packed.tests[index], False
    for case in range(test.first_case, test.first_case + test.n_keys if test.n_ranges else 0):
        found |= packed.cases[case].value == row[test.feature]
    return found


@inlined
def first_score(packed: Packed, tree: int) -> int:
    """Return the first of the scores that a tree adds to."""
    return tree % len(packed.base) if packed.link == SOFTMAX else 0


@inlined
def add_ends(packed: Packed, tree: int, visits: Array, count: int, scores: Array) -> None:
    """Add the weighted output of each node at which one of the first `count` visits ends a path."""
    first = first_score(packed, tree)
    for i in range(count):
        if visits[i].route == STOP:
            for k in range(packed.output.shape[1]):
                scores[first + k] += visits[i].weight * packed.output[visits[i].node, k]


@inlined
def apply_link(packed: Packed, scores: Array) -> None:
    """Turn the trees' summed scores into outputs, in place."""
    divisor = len(packed.roots) if packed.link == MEAN else 1
    for k in range(len(packed.base)):
        scores[k] = packed.base[k] + scores[k] / divisor
    if packed.scale.pdo:
        risk = risk_of(packed.scale, scores[0])
        scores[packed.scale.positive], scores[1 - packed.scale.positive] = risk, 1 - risk
    elif packed.link == LOGIT:
        scores[1] = 1 / (1 + math.exp(-scores[0]))
        scores[0] = 1 - scores[1]
    elif packed.link == SOFTMAX:
        _softmax(scores)
    elif len(scores) > 1:
        for k in range(len(scores)):
            scores[k] = min(scores[k], 1.0)  # Fractional weights can add up to just over 1.


@kernel
def _softmax(scores: Array) -> None:
    top, total = scores[0], 0.0
    for score in scores:
        top = max(top, score)
    for k in range(len(scores)):
        scores[k] = math.exp(scores[k] - top)
        total += scores[k]
    for k in range(len(scores)):
        scores[k] /= total


@inlined
def choose(costs: Array, outputs: Array) -> int:
    """Return the class of least expected cost, or else the likeliest. Ties go to the first."""
    best, least = 0, np.inf
    for predicted in range(len(outputs)):
        cost = 0.0 if len(costs) else -outputs[predicted]
        for actual in range(len(costs)):
            cost += outputs[actual] * costs[actual, predicted]
        if cost < least:
            best, least = predicted, cost
    return best
