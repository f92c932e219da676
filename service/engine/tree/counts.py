"""Count the rows that reach each node of a tree."""

from dataclasses import replace
from functools import partial

import numpy as np

from service.engine.data.sample import Sample, as_doubles, weights_of
from service.engine.data.sparse import SparseRows, blocks
from service.engine.jit import Array, in_threads, kernel
from service.engine.tree.items import narrowed
from service.engine.tree.nodes import FRACTIONAL, Tree
from service.engine.tree.packed import shares
from service.engine.tree.routing import branch

_ROWS, _WEIGHT, _TOTAL = range(3)
_SHARD_ROWS = 32_768
_MOST_SHARDS = 4  # It is fixed, since the number of threads must not change how sums are rounded.


def recounted(tree: Tree, sample: Sample) -> Tree:
    """Return the same splits and outputs, with the counts of these rows.

    Fractional routing shares a row out as in prediction: by the weights that the tree already has.
    """
    n_classes, values, tested = tree.counts.shape[1], sample.values, tree
    if isinstance(values, SparseRows):
        (tested,), values = narrowed([tree], values)
    routing = tree.nodes, tested.tests, tree.cases, shares(tree)
    y, weight = as_doubles(sample.y), weights_of(sample)
    n_shards = min(len(sample) // _SHARD_ROWS + 1, _MOST_SHARDS)
    sums = np.zeros((n_shards, len(tree.nodes), max(n_classes, 1), 3))

    def count(rows: tuple[Array, Array, Array], shard: int) -> None:
        start, stop = (edge * len(rows[1]) // n_shards for edge in (shard, shard + 1))
        _count(routing, rows, start, stop, np.empty((len(tree.nodes), 2)), sums[shard])

    for part, block in blocks(values):
        # Transposed, one row or one column has the same layout as many, so the kernel compiles once.
        in_threads(partial(count, (np.ascontiguousarray(block.T), y[part], weight[part])), range(n_shards))
    counts, weights, totals = (sums[..., part].sum(axis=0) for part in (_ROWS, _WEIGHT, _TOTAL))
    nodes, by_class = tree.nodes.copy(), np.ascontiguousarray(counts[:, :n_classes])
    nodes["samples"], nodes["weight"] = counts.sum(axis=1), weights.sum(axis=1)
    return replace(tree, nodes=nodes, counts=by_class, totals=weights if n_classes else totals)


def variances(tree: Tree, train: Sample) -> Array:
    """Return the variance of the targets in each node. The tree has the counts of these rows."""
    centred = train.y - tree.totals[0, 0] / tree.nodes["weight"][0]
    weight = np.where(tree.nodes["weight"] > 0, tree.nodes["weight"], 1)
    mean, square = (recounted(tree, replace(train, y=y)).totals[:, 0] / weight for y in (centred, centred**2))
    return np.asarray(np.maximum(square - mean**2, 0))


@kernel
def _count(
    routing: tuple[Array, Array, Array, Array],
    rows: tuple[Array, Array, Array],
    start: int,
    stop: int,
    pending: Array,
    sums: Array,
) -> None:
    """Add to `sums` (nodes, classes or 1, 3). `pending` (nodes, 2) stacks nodes with their share of the row.

    Packing the tree for `follow`, in place of this walk, would make a default training 6% slower.
    """
    (nodes, tests, cases, parts), (columns, y, weight) = routing, rows
    for i in range(start, stop):
        row, label = columns[:, i], int(y[i]) if sums.shape[1] > 1 else 0
        pending[0, 0], pending[0, 1], n_pending = 0, 1.0, 1
        while n_pending:
            n_pending -= 1
            node, share, route = int(pending[n_pending, 0]), pending[n_pending, 1], 0
            while route >= 0:
                sums[node, label, _ROWS] += share
                sums[node, label, _WEIGHT] += share * weight[i]
                sums[node, label, _TOTAL] += share * weight[i] * y[i]
                if nodes[node].n_children == 0:
                    break
                route, _, _ = branch(nodes, tests, cases, node, row)
                if route >= 0:
                    node = nodes[node].first_child + route
            first = nodes[node].first_child
            for child in range(first, first + nodes[node].n_children if route == FRACTIONAL else first):
                pending[n_pending, 0], pending[n_pending, 1] = child, share * parts[child]
                n_pending += parts[child] > 0
