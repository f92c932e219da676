"""C4.5's pruning: by an upper confidence bound on each leaf's errors, with J48's subtree raising."""

from dataclasses import replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from service.engine.jit import Array, allocating_kernel, kernel, subroutine
from service.engine.learn.grower.nodes import SLACK
from service.engine.learn.problem import TrainingProblem
from service.engine.tree.estimates import class_impurities, remeasured
from service.engine.tree.nodes import FRACTIONAL, Tree
from service.engine.tree.routing import branch

_ALLOWANCE = 0.1 + SLACK  # the errors that a smaller tree may add


class _Pruning(NamedTuple):
    nodes: Array
    tests: Array
    cases: Array
    values: Array  # (inputs, rows)
    y: Array
    row_weight: Array
    class_weight: Array
    confidence: float
    z: float
    # These describe the rows that now reach each node.
    counts: Array  # (nodes, classes)
    totals: Array  # (nodes, classes)
    weights: Array  # (nodes,)
    errors: Array  # (nodes,) of its subtree, once that is pruned


def error_based(problem: TrainingProblem, tree: Tree) -> Tree:
    confidence = float(np.float32(problem.params["confidence"]))  # J48 holds it in single precision.
    pruning = _Pruning(
        tree.nodes.copy(),
        tree.tests,
        tree.cases,
        problem.data.values,
        problem.sample.y.astype(np.intp),
        problem.weight,
        problem.in_rows,
        confidence,
        NormalDist().inv_cdf(1 - confidence),
        np.zeros_like(tree.counts),
        np.zeros_like(tree.totals),
        *np.zeros((2, len(tree.nodes))),
    )
    _prune(pruning, problem.rows.copy())
    pruning.nodes["samples"], pruning.nodes["weight"] = pruning.counts.sum(axis=1), pruning.totals.sum(axis=1)
    pruned = replace(tree, nodes=pruning.nodes, counts=pruning.counts, totals=pruning.totals)
    pruned = pruned.collapsed(pruned.is_leaf)
    impurities = class_impurities(pruned, problem.params["criterion"], problem.class_weight)
    is_raised = ~np.isclose(pruned.nodes["impurity"], impurities, rtol=1e-9, atol=1e-12)
    return remeasured(pruned, impurities, is_raised, problem.class_weight)


@allocating_kernel
def _prune(pruning: _Pruning, rows: Array) -> None:
    """Visit each node before and after its children. `shares` are the fractions of `rows` that reach it."""
    nodes, counts, totals = pruning.nodes, pruning.counts, pruning.totals
    errors, weights = pruning.errors, pruning.weights
    sizes, fractional = np.zeros(len(nodes), np.int64), np.zeros(len(nodes), np.bool_)
    stack = [(0, rows, np.ones(len(rows)), False)]
    while stack:
        index, rows, shares, is_after = stack.pop()
        node = nodes[index]
        if not is_after:
            counts[index], totals[index], sizes[index], fractional[index] = 0, 0, len(rows), False
            errors[index], weights[index] = _as_leaf(pruning, rows, shares, counts[index], totals[index])
            if node.n_children:
                stack.append((index, rows, shares, True))
                fractional[index] = _send_down(pruning, index, rows, shares, bool(np.bool_(False)), stack)
            continue
        as_it_is, heaviest = 0.0, node.first_child
        for child in range(node.first_child, node.first_child + node.n_children):
            as_it_is += errors[child]
            fractional[index] |= fractional[child]
            if weights[child] >= weights[heaviest] - SLACK:
                heaviest = child
        # Without fractional rows, the child's own stay where they are, so only its siblings' are sent.
        start = 0 if fractional[index] else sizes[node.first_child : heaviest].sum()
        end = 0 if fractional[index] else start + sizes[heaviest]
        sent = np.concatenate((rows[:start], rows[end:])), np.concatenate((shares[:start], shares[end:]))
        raised = _errors_through(pruning, heaviest, sent[0], sent[1], not fractional[index])
        if errors[index] <= min(as_it_is, raised) + _ALLOWANCE:
            node.n_children, fractional[index] = 0, False
        elif raised <= as_it_is + _ALLOWANCE:
            nodes[index] = nodes[heaviest]
            stack.append((index, rows, shares, False))
        else:
            errors[index] = as_it_is


@allocating_kernel
def _errors_through(pruning: _Pruning, top: int, rows: Array, shares: Array, adds: bool) -> float:
    """Estimate the errors of the subtree at `top` on `rows`, and with `adds` on its own rows too."""
    counts, totals = np.zeros(len(pruning.class_weight)), np.empty(len(pruning.class_weight))
    errors, stack = 0.0, [(int(np.int64(top)), rows, shares, False)]
    while stack:
        index, rows, shares, _ = stack.pop()
        if not len(rows):
            errors += pruning.errors[index] * adds
        elif pruning.nodes[index].n_children:
            _send_down(pruning, index, rows, shares, adds, stack)
        else:
            for k in range(len(totals)):
                totals[k] = pruning.totals[index, k] * adds
            errors += _as_leaf(pruning, rows, shares, counts, totals)[0]
    return errors


@allocating_kernel
def _send_down(
    pruning: _Pruning,
    index: int,
    rows: Array,
    shares: Array,
    adds: bool,
    stack: list[tuple[int, Array, Array, bool]],
) -> bool:
    """Push each child's rows on the stack, and return whether any row was routed fractionally.

    Such a row is shared out as the others are, or equally. Without any, the rows are partitioned in place.
    """
    node = pruning.nodes[index]
    routes, ends = np.empty(len(rows), np.int64), np.zeros(node.n_children + 1, np.int64)
    parts = pruning.weights[node.first_child : node.first_child + node.n_children] * adds
    n_shared = _route(pruning, index, rows, shares, routes, ends, parts)
    known = parts.sum()
    for child in range(node.n_children):
        part = parts[child] / known if known > SLACK else 1 / node.n_children
        parts[child] = part if part > SLACK else 0.0
        ends[child + 1] += ends[child] + (n_shared if parts[child] else 0)
    new_rows, new_shares = (np.empty(ends[-1], np.int64), np.empty(ends[-1])) if n_shared else (rows, shares)
    rows, shares = (rows, shares) if n_shared else (rows.copy(), shares.copy())
    for child in range(node.n_children):
        own = slice(ends[child], ends[child + 1])
        stack.append((node.first_child + child, new_rows[own], new_shares[own], False))
    for i in range(len(rows)):
        is_shared = routes[i] == FRACTIONAL
        for child in range(0 if is_shared else routes[i], node.n_children if is_shared else routes[i] + 1):
            if parts[child] or not is_shared:
                new_rows[ends[child]] = rows[i]
                new_shares[ends[child]] = shares[i] * parts[child] if is_shared else shares[i]
                ends[child] += 1
    return n_shared > 0


@subroutine
def _route(
    pruning: _Pruning, index: int, rows: Array, shares: Array, routes: Array, sizes: Array, parts: Array
) -> int:
    """Fill `routes` (rows,), add each child's rows to `sizes[1:]` and its weight to `parts`, and count the
    fractional rows. No row stops at a node, since a multiway test lists every training level."""
    n_shared = 0
    for i in range(len(rows)):
        row = rows[i]
        routes[i], _, _ = branch(pruning.nodes, pruning.tests, pruning.cases, index, pruning.values[:, row])
        if routes[i] == FRACTIONAL:
            n_shared += 1
        else:
            weight = shares[i] * pruning.row_weight[row] * pruning.class_weight[pruning.y[row]]
            sizes[routes[i] + 1] += 1
            parts[routes[i]] += weight
    return n_shared


@subroutine
def _as_leaf(
    pruning: _Pruning, rows: Array, shares: Array, counts: Array, totals: Array
) -> tuple[float, float]:
    """Add the rows to a leaf's `counts` and `totals` (classes,). Return its estimated errors and weight."""
    for i in range(len(rows)):
        counts[pruning.y[rows[i]]] += shares[i]
        totals[pruning.y[rows[i]]] += shares[i] * pruning.row_weight[rows[i]]
    weight = right = 0.0
    for k in range(len(totals)):
        own = totals[k] * pruning.class_weight[k]
        weight, right = weight + own, max(right, own)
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
