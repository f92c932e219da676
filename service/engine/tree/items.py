"""Narrow rows of very many items to those that some trees test."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from service.engine.data.sparse import SparseRows
from service.engine.jit import Array
from service.engine.tree.nodes import Tree


def narrowed(trees: Sequence[Tree], rows: SparseRows) -> tuple[list[Tree], SparseRows]:
    """Return the same trees, with their features numbered for the narrower rows."""
    n_dense, tested = (
        rows.dense.shape[1],
        np.unique(np.concatenate([tree.tests["feature"] for tree in trees])),
    )
    kept = np.append(np.arange(n_dense), tested[tested >= n_dense])
    places = np.empty(rows.width, np.int32)
    places[kept] = np.arange(len(kept))
    return [renumbered(tree, places) for tree in trees], rows.narrowed(kept[n_dense:])


def renumbered(tree: Tree, places: Array) -> Tree:
    """`places` has each feature's new number."""
    tests = tree.tests.copy()
    tests["feature"] = places[tests["feature"]]
    return replace(tree, tests=tests)
