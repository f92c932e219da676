"""Count the rows that reach each node of a tree."""

from dataclasses import replace

import numpy as np

from service.engine.data.sample import Sample, as_doubles, weights_of
from service.engine.jit import Array, in_threads, kernel
from service.engine.tree.nodes import Tree
from service.engine.tree.packed import VISIT, Packed, follow
from service.engine.tree.predictor import Predictor

_ROWS, _WEIGHT, _TOTAL = range(3)
_SHARD_ROWS = 32_768
_MOST_SHARDS = 4  # Not the number of threads, which must not change how sums are rounded.


def recounted(tree: Tree, sample: Sample) -> Tree:
    """Return the same splits and outputs, with the counts of these rows.

    Fractional routing shares a row out as in prediction: by the weights that the tree already has.
    """
    n_classes, packed = tree.counts.shape[1], Predictor([tree]).packed
    n_shards = min(len(sample) // _SHARD_ROWS + 1, _MOST_SHARDS)
    sums = np.zeros((n_shards, len(tree.nodes), max(n_classes, 1), 3))
    # Transposed, one row or one column has the same layout as many, so the kernel compiles once.
    rows = np.ascontiguousarray(sample.values.T), as_doubles(sample.y), weights_of(sample)

    def count(shard: int) -> None:
        start, stop = (edge * len(sample) // n_shards for edge in (shard, shard + 1))
        _count(packed, rows, start, stop, np.empty(packed.most_visits, VISIT), sums[shard])

    in_threads(count, range(n_shards))
    counts, weights, totals = (sums[..., part].sum(axis=0) for part in (_ROWS, _WEIGHT, _TOTAL))
    nodes, by_class = tree.nodes.copy(), np.ascontiguousarray(counts[:, :n_classes])
    nodes["samples"], nodes["weight"] = counts.sum(axis=1), weights.sum(axis=1)
    return replace(tree, nodes=nodes, counts=by_class, totals=weights if n_classes else totals)


@kernel
def _count(
    packed: Packed, rows: tuple[Array, ...], start: int, stop: int, visits: Array, sums: Array
) -> None:
    """Add to `sums` (nodes, classes or 1, 3). `rows` has the values (inputs, rows), targets and weights."""
    columns, y, weight = rows
    for i in range(start, stop):
        label = int(y[i]) if sums.shape[1] > 1 else 0
        for visit in visits[: follow(packed, packed.roots[0], columns[:, i], visits)]:
            sums[visit.node, label, _ROWS] += visit.weight
            sums[visit.node, label, _WEIGHT] += visit.weight * weight[i]
            sums[visit.node, label, _TOTAL] += visit.weight * weight[i] * y[i]
