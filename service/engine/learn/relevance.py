"""Feature selection: test each input against noise, first alone and then beside the others in a tree."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from service.engine.data.column import Column
from service.engine.data.frames import map_columns
from service.engine.data.sample import Sample, weights_of
from service.engine.jit import Array, inlined, kernel
from service.engine.learn.problem import TrainingProblem
from service.engine.sampling import systematic_sample
from service.engine.tree.nodes import Tree
from service.engine.tree.packed import shares
from service.engine.tree.routing import branch

_FALSE_DISCOVERIES = 0.005  # the share of the inputs kept that may be noise
_FOLDS_OVERLAP = 4  # Folds share their training rows, so their p-value is too small by about this factor.
_MOST_ROWS = 20_000  # in the test of an input alone, and in each fold of the other
_FEWEST_IN_TAIL = 50  # rows, for their mean to be nearly normal
_TAIL_SIZES = np.array([5, 8, 12, 20, 35, 60, 100, 200, 400])
_FEWEST_CLUSTERS = 40  # in a fold. Rows of one group are not independent, but a few sums would prove nothing.


def find_noise(problem: TrainingProblem, trees: Callable[[], Iterable[tuple[Tree, Array]]]) -> Array:
    """Mark the inputs that fail every test. `trees` gives each fold's tree, with its held-out rows."""
    p_values, design_effect = _marginal_tests(problem)
    # Alone, a group's other members would pass on what they share with its leader.
    is_follower = problem.data.features["handicap"] > 0
    p_values[is_follower] = np.inf
    doubted = np.flatnonzero(~_discoveries(p_values) & ~is_follower).tolist() if problem.n_classes else []
    found = map_columns(
        lambda feature: _tail_test(problem, feature, design_effect), doubted, len(problem.rows)
    )
    p_values[doubted] = np.minimum(p_values[doubted], found)
    is_doubted = ~_discoveries(p_values)
    sums = np.zeros((2, len(p_values)))
    for tree, held in trees() if is_doubted.any() else ():
        if is_doubted[tree.tests["feature"]].any():
            sums += _score_test(
                tree, problem.subset(held[systematic_sample(len(held), _MOST_ROWS)]), is_doubted
            )
    for feature in np.flatnonzero(sums[1]).tolist():
        p_value = _FOLDS_OVERLAP * _normal_tail(sums[0, feature] / math.sqrt(sums[1, feature]))
        p_values[feature] = min(p_values[feature], p_value)
    return np.asarray(~_discoveries(p_values))


def _discoveries(p_values: Array) -> Array:
    """Mark the p-values that pass at the false discovery rate (Benjamini and Hochberg 1995).
    An input that was not tested has infinity."""
    ascending = np.sort(p_values[p_values < np.inf])
    passing = ascending[ascending <= _FALSE_DISCOVERIES * np.arange(1, len(ascending) + 1) / len(ascending)]
    return np.asarray(p_values <= passing.max(initial=-1))


def _normal_tail(z: float) -> float:
    return math.erfc(z / math.sqrt(2)) / 2


def _chi_squared_tail(value: float, degrees: int) -> float:
    """Approximate the upper tail of chi-squared, as Wilson and Hilferty (1931) do."""
    variance = 2 / (9 * degrees)
    return _normal_tail((math.cbrt(value / degrees) - 1 + variance) / math.sqrt(variance))


def _marginal_tests(problem: TrainingProblem) -> tuple[Array, float]:
    """Return each input's p-value by two chi-squared tests, of any difference among its bins and of a trend.
    Also return the design effect: how many of these rows say as much as one independent row."""
    places = systematic_sample(len(problem.rows), _MOST_ROWS)
    rows = problem.rows[places]
    y, weight = problem.sample.y[rows], problem.weight[rows]
    weight = weight / weight.sum()
    if problem.n_classes:
        targets = y[:, None] == np.unique(y)[-1 if problem.n_classes == 2 else 0 :]
    else:
        targets = y[:, None]
    residuals = targets - (weight[:, None] * targets).sum(axis=0)
    residuals /= np.sqrt((weight[:, None] * residuals**2).sum(axis=0)) + 1e-300
    residuals = np.ascontiguousarray(weight * residuals.T)
    # What one degree of freedom is worth, given the weights and the groups (Rao and Scott 1981).
    groups = np.arange(len(rows)) if problem.groups is None else problem.groups[places]
    unit = sum((np.bincount(groups, own) ** 2).sum() for own in residuals) or np.inf
    degrees = max(len(residuals) - 1, 1)
    tail = 10 if problem.n_classes else min(math.ceil(100 * _FEWEST_IN_TAIL / len(y)), 10)

    def p_value(values: Array, column: Column) -> float:
        edges = sorted({*column.edges, *column.percentiles[tail :: 100 - 2 * tail]})
        bins, n_ordered = _bins(values[rows], column, edges)
        sizes, sums = np.bincount(bins, weight), np.array([np.bincount(bins, own) for own in residuals])
        filled = np.flatnonzero(sizes)
        sizes, sums, is_ordered = sizes[filled], sums[:, filled], filled < n_ordered
        if len(filled) < 2:
            return 1.0
        found = _chi_squared_tail((sums**2 / sizes).sum() * degrees / unit, degrees * (len(filled) - 1))
        if is_ordered.sum() < 3:
            return found
        own = sizes * is_ordered
        ranks = (np.cumsum(own) - own / 2 - own.sum() / 2) * is_ordered
        trend = ((sums * ranks).sum(axis=1) ** 2).sum() / (own * ranks**2).sum()
        return 2 * min(found, _chi_squared_tail(trend * degrees / unit, degrees))

    p_values = np.array(list(map(p_value, problem.data.values, problem.columns)))
    return p_values, max(unit * len(rows) / len(residuals), 1.0)


def _tail_test(problem: TrainingProblem, feature: int, design_effect: float) -> float:
    """Test sets of rows too small for chi-squared, the extreme values or one level or code, for being mostly
    of one class. The p-value is Chernoff's bound, times the number of sets that were tried."""
    column, values = problem.columns[feature], problem.data.values[feature][problem.rows]
    y = problem.sample.y[problem.rows].astype(np.intp)
    edges: list[float] = []
    if column.type != "categorical":
        ordinary = np.sort(values[~np.isnan(values) & ~np.isin(values, column.special)])
        sizes = _TAIL_SIZES[: np.searchsorted(_TAIL_SIZES, len(ordinary) / 2)]
        edges = np.unique(ordinary[np.append(sizes - 1, -sizes - 1)]).tolist()
    bins, n_ordered = _bins(values, column, edges)
    n_bins = max(bins.max() + 1, n_ordered)
    cells = bins * problem.n_classes + y
    counts = np.bincount(cells, minlength=n_bins * problem.n_classes).reshape(n_bins, -1)
    ordered, rates = counts[:n_ordered], counts.sum(axis=0) / len(y)
    sets = np.vstack([ordered.cumsum(axis=0)[:-1], ordered[::-1].cumsum(axis=0)[:-1], counts[n_ordered:]])
    sets, rates = sets[sets.any(axis=1)][:, rates > 0], rates[rates > 0]
    if not len(sets) or len(rates) < 2:
        return 1.0
    sizes = sets.sum(axis=1, keepdims=True)
    parts = ((sets, sizes * rates), (sizes - sets, sizes * (1 - rates)))
    divergence = sum(seen * np.log(np.maximum(seen, 1) / expected) for seen, expected in parts)
    return math.exp(-np.max(divergence) / design_effect) * sets.size


def _bins(values: Array, column: Column, edges: list[float]) -> tuple[Array, int]:
    """Return each value's bin, and the number of ordered bins. Nulls and special codes come after those."""
    if column.type == "categorical":
        return np.fmin(values, len(column.levels)).astype(np.intp), len(column.levels) * column.is_ordered
    bins, n_ordered = np.searchsorted(edges, values), len(edges) + 1
    bins[np.isnan(values)] = n_ordered
    for at, code in enumerate(column.special, n_ordered + 1):
        bins[values == code] = at
    return bins, n_ordered


_Tree = tuple[Array, Array, Array, Array, Array]  # nodes, tests, cases, shares and output


class _Rows(NamedTuple):
    values: Array  # (inputs, rows)
    y: Array
    weight: Array
    order: Array  # the rows, cluster by cluster
    closes: Array  # for each place in `order`, whether it ends a cluster


class _Scratch(NamedTuple):
    is_doubted: Array  # (inputs,)
    doubted: Array  # the doubted inputs that the tree tests
    stack: Array  # (nodes, 2): a node, and the share of the row that is there
    without: Array  # (outputs,)
    last_row: Array  # (inputs,) the last row that was predicted without each
    cluster: Array  # (inputs,) the statistic's sum over the current cluster


def _score_test(tree: Tree, held: Sample, is_doubted: Array) -> Array:
    """Return a score test's statistic and variance for each input, as (2, inputs).

    A row is predicted with the input, and again with it marginalised out. If it is noise, the difference is
    unrelated to the second prediction's error. The statistic is the sum of their products.
    """
    n_rows, n_features = held.values.shape
    order, closes = np.arange(n_rows), np.ones(n_rows, np.bool_)
    if held.groups is not None:
        order = np.argsort(held.groups, kind="stable")
        closes[:-1] = np.diff(held.groups[order]) != 0
        closes[:: max(n_rows // _FEWEST_CLUSTERS, 20)] = True
    rows = _Rows(np.ascontiguousarray(held.values.T), held.y, weights_of(held), order, closes)
    work = _Scratch(
        is_doubted,
        np.intersect1d(np.flatnonzero(is_doubted), tree.tests["feature"]),
        np.empty((len(tree.nodes), 2)),
        np.empty(tree.output.shape[1]),
        np.full(n_features, -1),
        np.zeros(n_features),
    )
    sums = np.zeros((2, n_features))
    _score((tree.nodes, tree.tests, tree.cases, shares(tree), tree.output), rows, work, sums)
    return sums


@kernel
def _score(tree: _Tree, rows: _Rows, work: _Scratch, sums: Array) -> None:
    nodes, tests, cases, _, output = tree
    for place, i in enumerate(rows.order):
        row, leaf, node = rows.values[:, i], 0, 0
        while nodes[leaf].n_children:
            leaf = nodes[leaf].first_child + branch(nodes, tests, cases, leaf, row)[0]
        while node != leaf:
            feature = tests[nodes[node].first_test].feature
            if work.is_doubted[feature] and work.last_row[feature] != i:
                work.last_row[feature] = i
                _predict_without(tree, feature, node, row, work)
                for k, guess in enumerate(work.without):
                    truth = rows.y[i] if len(work.without) == 1 else 1.0 * (rows.y[i] == k)
                    work.cluster[feature] += rows.weight[i] * (truth - guess) * (output[leaf, k] - guess)
            node = nodes[node].first_child + branch(nodes, tests, cases, node, row)[0]
        for feature in work.doubted[: len(work.doubted) * rows.closes[place]]:
            sums[0, feature] += work.cluster[feature]
            sums[1, feature] += work.cluster[feature] ** 2
            work.cluster[feature] = 0.0


@inlined
def _predict_without(tree: _Tree, feature: int, start: int, row: Array, work: _Scratch) -> None:
    """Fill `work.without` with the output below `start`, averaged over the splits on `feature`."""
    (nodes, tests, cases, parts, output), stack, count = tree, work.stack, 1
    stack[0, 0], stack[0, 1] = start, 1.0
    for k in range(len(work.without)):
        work.without[k] = 0.0
    while count:
        count -= 1
        index, share = int(stack[count, 0]), stack[count, 1]
        while nodes[index].n_children and tests[nodes[index].first_test].feature != feature:
            index = nodes[index].first_child + branch(nodes, tests, cases, index, row)[0]
        for child in range(nodes[index].first_child, nodes[index].first_child + nodes[index].n_children):
            stack[count, 0], stack[count, 1] = child, share * parts[child]
            count += 1
        for k in range(0 if nodes[index].n_children else len(work.without)):
            work.without[k] += share * output[index, k]
