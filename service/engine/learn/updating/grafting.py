"""Replace some of a tree's subtrees with others."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from service.engine.jit import Array
from service.engine.tree.nodes import Tree, starts


def grafted(tree: Tree, subtrees: Mapping[int, Tree], pruned: Array) -> tuple[Tree, Array]:
    """Put each subtree in its node's place, and make leaves of the `pruned` nodes.

    Return the new tree, and each node's number in the old one. That is -1 below the root of a subtree.
    """
    parts = [tree, *subtrees.values()]
    nodes, tests, cases, counts, totals, output = (
        np.concatenate([getattr(part, name) for part in parts], dtype=getattr(tree, name).dtype)
        for name in ("nodes", "tests", "cases", "counts", "totals", "output")
    )
    n_nodes, n_tests, n_cases = np.array(
        [[len(own.nodes), len(own.tests), len(own.cases)] for own in parts]
    ).T
    nodes["first_child"] += np.repeat(starts(n_nodes), n_nodes).astype(np.int32)
    nodes["first_test"] += np.repeat(starts(n_tests), n_nodes).astype(np.int32)
    tests["first_case"] += np.repeat(starts(n_cases), n_tests).astype(np.int32)
    for table in (nodes, counts, totals, output):
        table[list(subtrees)] = table[starts(n_nodes)[1:]]
    n_added = len(nodes) - len(tree.nodes)
    origins = np.append(np.arange(len(tree.nodes)), np.full(n_added, -1))
    whole = Tree(nodes, tests, cases, counts, totals, np.column_stack([output, origins]))
    whole = whole.collapsed(np.append(pruned, np.zeros(n_added, np.bool_)))
    return replace(whole, output=whole.output[:, :-1].copy()), whole.output[:, -1].astype(np.intp)


def subtree_mask(tree: Tree, nodes: Array | list[int] | int) -> Array:
    """Mark these nodes, and all that are below them."""
    marked = np.zeros(len(tree.nodes), np.bool_)
    marked[nodes] = True
    above = np.maximum(tree.parents, 0)
    for _ in range(int(tree.depths.max()).bit_length()):  # Each step looks twice as far up.
        marked, above = marked | marked[above], above[above]
    return marked
