"""C4.5's pruning: by an upper confidence bound on each leaf's errors, with J48's subtree raising."""

from dataclasses import replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from service.engine.compiled import Array, allocating_kernel, kernel
from service.engine.learn.grower.many_way import SLACK
from service.engine.learn.problem import Problem
from service.engine.tree.nodes import BLEND, Tree
from service.engine.tree.routing import branch

_ALLOWANCE = 0.1 + SLACK  # the errors that a smaller tree may add


class _Pruning(NamedTuple):
    nodes: Array
    tests: Array
    cases: Array
    values: Array
    y: Array
    population: Array
    class_weight: Array
    confidence: float
    z: float


def error_based(problem: Problem, tree: Tree) -> Tree:
    confidence = float(np.float32(problem.params["confidence"]))  # J48 holds it in single precision.
    pruning = _Pruning(
        tree.nodes.copy(),
        tree.tests,
        tree.cases,
        problem.ranks.values,
        problem.sample.y.astype(np.intp),
        problem.weight,
        problem.in_rows,
        confidence,
        NormalDist().inv_cdf(1 - confidence),
    )
    counts, totals = np.zeros_like(tree.counts), np.zeros_like(tree.totals)
    _prune(pruning, problem.rows, counts, totals)
    pruning.nodes["samples"], pruning.nodes["weight"] = counts.sum(axis=1), totals.sum(axis=1)
    pruned = replace(tree, nodes=pruning.nodes, counts=counts, totals=totals)
    return pruned.collapsed(pruned.is_leaf)


@allocating_kernel
def _prune(pruning: _Pruning, rows: Array, counts: Array, totals: Array) -> None:
    """`shares` are the parts of the rows that reach a node, which is met before and after its children."""
    nodes = pruning.nodes
    errors, weights = np.zeros(len(nodes)), np.zeros(len(nodes))
    stack = [(0, rows, np.ones(len(rows)), False)]
    while stack:
        index, rows, shares, is_after = stack.pop()
        node = nodes[index]
        if not is_after:
            errors[index], weights[index] = _as_leaf(pruning, rows, shares, counts[index], totals[index])
            if node.n_children:
                stack.append((index, rows, shares, True))
                _send_down(pruning, index, rows, shares, stack)
            continue
        as_it_is, heaviest = 0.0, node.first_child
        for child in range(node.first_child, node.first_child + node.n_children):
            as_it_is += errors[child]
            if weights[child] >= weights[heaviest] - SLACK:
                heaviest = child
        raised = _errors_through(pruning, heaviest, rows, shares)
        if errors[index] <= min(as_it_is, raised) + _ALLOWANCE:
            node.n_children = 0
        elif raised <= as_it_is + _ALLOWANCE:
            nodes[index] = nodes[heaviest]
            stack.append((index, rows, shares, False))
        else:
            errors[index] = as_it_is


@allocating_kernel
def _errors_through(pruning: _Pruning, top: int, rows: Array, shares: Array) -> float:
    counts, totals = np.empty(len(pruning.class_weight)), np.empty(len(pruning.class_weight))
    errors, stack = 0.0, [(int(np.int64(top)), rows, shares, False)]
    while stack:
        index, rows, shares, _ = stack.pop()
        if len(rows) and pruning.nodes[index].n_children:
            _send_down(pruning, index, rows, shares, stack)
        else:
            errors += _as_leaf(pruning, rows, shares, counts, totals)[0]
    return errors


@allocating_kernel
def _send_down(
    pruning: _Pruning, index: int, rows: Array, shares: Array, stack: list[tuple[int, Array, Array, bool]]
) -> None:
    """Blended rows follow the others that are here now, in equal parts if there are none."""
    node = pruning.nodes[index]
    routes, ends, parts = (
        np.empty(len(rows), np.int64),
        np.zeros(node.n_children + 1, np.int64),
        np.zeros(node.n_children),
    )
    known, n_blended = _route(pruning, index, rows, shares, routes, ends, parts)
    for child in range(node.n_children):
        part = parts[child] / known if known > SLACK else 1 / node.n_children
        parts[child] = part if part > SLACK else 0.0
        ends[child + 1] += ends[child] + (n_blended if parts[child] else 0)
    new_rows, new_shares = np.empty(ends[-1], np.int64), np.empty(ends[-1])
    for child in range(node.n_children):
        own = slice(ends[child], ends[child + 1])
        stack.append((node.first_child + child, new_rows[own], new_shares[own], False))
    for i in range(len(rows)):
        is_blended = routes[i] == BLEND
        for child in range(0 if is_blended else routes[i], node.n_children if is_blended else routes[i] + 1):
            if parts[child] or not is_blended:
                new_rows[ends[child]] = rows[i]
                new_shares[ends[child]] = shares[i] * parts[child] if is_blended else shares[i]
                ends[child] += 1


@kernel
def _route(
    pruning: _Pruning, index: int, rows: Array, shares: Array, routes: Array, sizes: Array, parts: Array
) -> tuple[float, int]:
    """No training row stops at a node: a many-way test lists every level that training has."""
    known, n_blended = 0.0, 0
    for i in range(len(rows)):
        row = rows[i]
        routes[i], _, _ = branch(pruning.nodes, pruning.tests, pruning.cases, index, pruning.values[:, row])
        if routes[i] == BLEND:
            n_blended += 1
        else:
            weight = shares[i] * pruning.population[row] * pruning.class_weight[pruning.y[row]]
            sizes[routes[i] + 1] += 1
            parts[routes[i]] += weight
            known += weight
    return known, n_blended


@kernel
def _as_leaf(
    pruning: _Pruning, rows: Array, shares: Array, counts: Array, totals: Array
) -> tuple[float, float]:
    """The estimated errors, and the weight."""
    for k in range(len(totals)):
        counts[k] = totals[k] = 0.0
    for i in range(len(rows)):
        counts[pruning.y[rows[i]]] += shares[i]
        totals[pruning.y[rows[i]]] += shares[i] * pruning.population[rows[i]]
    weight = right = 0.0
    for k in range(len(totals)):
        weight, right = (
            weight + totals[k] * pruning.class_weight[k],
            max(right, totals[k] * pruning.class_weight[k]),
        )
    if weight < SLACK:
        return 0.0, weight
    return estimated_errors(weight, weight - right, pruning.confidence, pruning.z), weight


@kernel
def estimated_errors(n: float, errors: float, confidence: float, z: float) -> float:
    """Wilson's upper bound with a continuity correction; exact for no errors, and interpolated below one."""
    whole = max(errors, 1.0)
    if whole + 0.5 >= n:
        added = max(n - whole, 0.0)
    else:
        rate = (whole + 0.5) / n
        upper = rate + z * z / (2 * n) + z * np.sqrt(rate * (1 - rate) / n + z * z / (4 * n * n))
        added = n * upper / (1 + z * z / n) - whole
    if errors < 1:
        for_none = n * (1 - confidence ** (1 / n))
        added = for_none + errors * (added - for_none)
    return errors + added
