"""Seeded trees of every shape that the format allows, rows to probe them, and a plain walker as judge."""

import math

import numpy as np

from service.engine.data.column import Column
from service.engine.tree.conditions import entry_condition, merge
from service.engine.tree.nodes import CASE, FRACTIONAL, NODE, STOP, TEST, UNSEEN_LEVEL, Tree

# What a tree may hold besides two-way splits whose nulls and unlisted levels go to a child.
SHAPES = {
    "binary": set(),
    "many_way": {"many_way", "empty", "stop"},
    "blend": {"many_way", "empty", "blend"},
    "surrogate": {"surrogate"},
    "everything": {"many_way", "empty", "stop", "blend", "surrogate"},
}


def numeric(name, **fields):
    """Whole numbers from 0 to 10."""
    seen = {"low": 0, "high": 10, "decimals": 0, "percentiles": np.linspace(0, 10, 101).tolist()}
    return Column(**{"name": name, "type": "numeric", "missing_rate": 0.1} | seen | fields)


def categorical(name, levels, **fields):
    return Column(**{"name": name, "type": "categorical", "levels": levels, "missing_rate": 0.1} | fields)


COLUMNS = (
    numeric("income"),
    categorical("job", ["a", "O'Brien", "小程序", 'q"t']),
    numeric("score", special=[-9999, 5]),
    numeric("debt"),
    categorical("region", ["1", "2", "3"]),
    numeric("opened", type="date"),
)


def random_tree(seed, shape="everything", columns=COLUMNS, n_classes=2, depth=4, leaf_rate=0.2):
    """`n_classes=0` gives a tree of numbers. Inner nodes hold the sums of their children."""
    rng, allowed = np.random.default_rng(seed), SHAPES[shape]
    nodes, tests, cases = [{"depth": 0, "empty": False}], [], []
    for node in nodes:
        if node["empty"] or node["depth"] == depth or (node["depth"] and rng.random() < leaf_rate):
            continue
        n = int(rng.integers(2, 5)) if "many_way" in allowed else 2
        features = rng.permutation(len(columns))[: rng.integers(1, 4) if "surrogate" in allowed else 1]
        routes = [*range(n), *[FRACTIONAL] * n * ("blend" in allowed), *[STOP] * ("stop" in allowed)]
        node.update(first_child=len(nodes), n_children=n, first_test=len(tests), n_tests=len(features))
        node.update(missing=rng.choice(routes), unseen=rng.choice(routes), gain=rng.random())
        for feature in features:
            keys, ranges = _random_cases(rng, columns[feature], n)
            tests.append((feature, len(cases), len(keys), len(ranges)))
            cases += keys + ranges
        for child in range(n):
            empty = "empty" in allowed and child > 0 and rng.random() < 0.15
            nodes.append({"depth": node["depth"] + 1, "empty": empty})
    table = np.array([tuple(node.get(name, 0) for name in NODE.names) for node in nodes], NODE)
    empty = [node["empty"] for node in nodes]
    return _with_counts(rng, table, np.array(tests, TEST), np.array(cases, CASE), empty, n_classes)


def _random_cases(rng, column, n):
    if column.type == "categorical":
        listed = sorted(rng.permutation(len(column.levels))[: rng.integers(2, len(column.levels) + 1)])
        return list(zip(listed, rng.permutation(max(len(listed), n)) % n, strict=False)), []
    n_ranges = 1 if rng.random() < 0.1 else n
    cuts = np.sort(rng.choice(np.arange(0, 10, 0.5), n_ranges - 1, replace=False))
    keys = [(code, rng.integers(n)) for code in sorted(column.special)]
    return keys, list(zip([*cuts, math.inf], rng.permutation(n), strict=False))


def _with_counts(rng, nodes, tests, cases, empty, n_classes):
    counts = rng.integers(1, 40, (len(nodes), max(n_classes, 1))) * ~np.array(empty)[:, None] * 1.0
    totals = counts * rng.uniform(0.5, 2, (len(nodes), 1))
    weight = totals.sum(axis=1)
    totals *= 1 if n_classes else rng.normal(size=(len(nodes), 1))
    families = [(i, slice(node[0], node[0] + node[1])) for i, node in enumerate(nodes.tolist()) if node[1]]
    for parent, children in reversed(families):
        for sums in (counts, totals, weight):
            sums[parent] = sums[children].sum(axis=0)
    output = totals / np.where(weight, weight, 1)[:, None]
    for parent, children in families:
        output[children][weight[children] == 0] = output[parent]
    nodes["samples"], nodes["weight"], nodes["impurity"] = counts.sum(axis=1), weight, rng.random(len(nodes))
    return Tree(nodes, tests, cases, counts[:, :n_classes], totals, output)


def chain(depth, n_features=1, missing=0, seed=0):
    """A tree with a leaf at each depth. The node at depth d asks whether feature d % n_features is <= d."""
    nodes, inner = np.zeros(2 * depth + 1, NODE), np.arange(depth)
    for name, value in zip(NODE.names, (2 * inner + 1, 2, inner, 1, missing), strict=False):
        nodes[name][2 * inner] = value
    tests = np.array([(d % n_features, 2 * d, 0, 2) for d in inner], TEST)
    cases = np.array([case for d in inner for case in ((d, 0), (math.inf, 1))], CASE)
    return _with_counts(np.random.default_rng(seed), nodes, tests, cases, [False] * len(nodes), 2)


def random_rows(seed, n, columns=COLUMNS, odd=0.2):
    """Encoded rows. A share `odd` of the values are nulls, special codes or new levels."""
    rng = np.random.default_rng(seed)
    rows = np.empty((n, len(columns)))
    for j, column in enumerate(columns):
        usual = len(column.levels) if column.type == "categorical" else 11
        oddities = [np.nan, UNSEEN_LEVEL] if column.type == "categorical" else [np.nan, *column.special]
        rows[:, j] = np.where(rng.random(n) < odd, rng.choice(oddities, n), rng.integers(usual, size=n))
    return rows


def conditions_of(tree):
    """Each node's merged conditions."""
    merged = {0: {}}
    for node in range(1, len(tree.nodes)):
        merged[node] = merge([entry_condition(tree, node)], merged[tree.parents[node]])
    return merged


def route_of(tree, index, row):
    """The route that a row takes at a node, and the feature that settled it."""
    node = tree.nodes[index]
    tests = tree.tests[node["first_test"] : node["first_test"] + node["n_tests"]].tolist()
    for feature, first, n_keys, n_ranges in tests:
        cases = tree.cases[first : first + n_keys + n_ranges].tolist()
        matches = [child for key, child in cases[:n_keys] if row[feature] == key]
        matches += [child for bound, child in cases[n_keys:] if row[feature] <= bound]
        if matches:
            return matches[0], feature
    return node["missing" if math.isnan(row[tests[0][0]]) else "unseen"], tests[0][0]


def ends_of(tree, row, known=None):
    """{node: weight} where a row ends. Nodes that are settled by a feature outside `known` blend."""
    ends, stack = {}, [(0, 1.0)]
    while stack:
        index, weight = stack.pop()
        first, n = tree.nodes[index].item()[:2]
        route, feature = route_of(tree, index, row) if n else (STOP, None)
        if n and (route == FRACTIONAL or (known is not None and feature not in known)):
            sizes = tree.nodes["weight"][first : first + n]
            stack += [(first + k, weight * size / sizes.sum()) for k, size in enumerate(sizes) if size]
        elif route == STOP:
            ends[index] = weight
        else:
            stack.append((first + int(route), weight))
    return ends


def output_of(tree, row, known=None):
    return sum(weight * tree.output[node] for node, weight in ends_of(tree, row, known).items())


def average_risk(tree, feature, value, node=0):
    """The first output where only this feature is known. A split that does not list the level averages."""
    first, n_children, test = tree.nodes[node].tolist()[:3]
    if not n_children:
        return tree.output[node, 0]
    own, start, n_keys, n_ranges = tree.tests[test].tolist()
    cases = tree.cases[start : start + n_keys + n_ranges].tolist()
    taken = [child for key, child in cases[:n_keys] if key == value]
    taken += [child for bound, child in cases[n_keys:] if value <= bound]
    if own == feature and taken:
        return average_risk(tree, feature, value, first + taken[0])
    known = feature if own != feature else None
    below = [average_risk(tree, known, value, child) for child in range(first, first + n_children)]
    return np.average(below, weights=tree.nodes["weight"][first : first + n_children])
