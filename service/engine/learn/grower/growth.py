"""Drive the compiled loop, sharing large searches among threads."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from service.engine.jit import Array, in_worker, kernel, side_by_side, thread_count
from service.engine.learn.grower import workspace
from service.engine.learn.grower.bulk import NO_BULK
from service.engine.learn.grower.criteria import add, fill
from service.engine.learn.grower.loop import FINISHED, NEEDS_ROOM, advance
from service.engine.learn.grower.ranks import Ranks
from service.engine.learn.grower.search import search
from service.engine.learn.grower.state import Labels, Record
from service.engine.model.format import MAX_NODES
from service.engine.tree.nodes import Tree
from service.errors import Invalid

_SHARED_FROM = 150_000  # values; a smaller search is over before another thread would wake
_NEVER = 2**62


@dataclass(frozen=True, eq=False)
class Grown:
    """The tree is numbered as it grew, and holds tests that were not used, until it is `collapsed`."""

    tree: Tree
    sums: Array  # each node's, as the splitter saw them
    merits: Array  # of each node's split, as a sum over its rows
    root_candidates: Array  # `low` holds the threshold


class Grower:
    """Grows trees one after another in the same memory: each `Grown` lasts until the next."""

    def __init__(
        self,
        ranks: Ranks,
        recipe: Record,
        signs: Array,
        labels: Labels,
        n_classes: int,
        is_last: bool = False,
    ) -> None:
        """`is_last` lets a tree divide the shared entries in place, which saves their copy."""
        self._growth = workspace.set_out(ranks, recipe, signs, labels, n_classes, is_last)
        self._fresh = self._growth.progress.copy()
        n_threads = 1 if in_worker() else min(thread_count(), len(signs))
        costs = np.cumsum(np.where(ranks.features["is_counted"] | (ranks.features["bulk"] != NO_BULK), 1, 3))
        inner = np.searchsorted(costs, np.arange(1, n_threads) * costs[-1] / n_threads, side="right")
        self._shares = [0, *inner.tolist(), len(signs)]
        self._make_scratches()

    def _make_scratches(self) -> None:
        self._scratches = [workspace.scratch(self._growth, first) for first in self._shares[:-1]]

    def grow(self, report: Callable[[float], None] | None = None, seed: int | None = None) -> Grown:
        """From what the labels hold now."""
        workspace.clear(self._growth, self._fresh)
        if seed is not None:
            self._growth.recipe["seed"] = seed
        n_threads = len(self._scratches)
        shared_from = _SHARED_FROM // self._shares[-1] if n_threads > 1 or report else _NEVER
        while (status := advance(self._growth, self._scratches[0], shared_from)) != FINISHED:
            if status == NEEDS_ROOM:
                check_size(self._growth.progress["n_nodes"])
                self._growth = workspace.enlarged(self._growth)
                self._make_scratches()
                continue
            side_by_side(self._search, n_threads)
            if report:
                report(self._share_done())
        return self._grown()

    def _search(self, thread: int) -> None:
        search(self._growth, self._scratches[thread], self._shares[thread + 1])

    def _share_done(self) -> float:
        """A guess, since a tree's size is not known until it is grown."""
        recipe, n_rows = self._growth.recipe, self._growth.built.buds["end"][0]
        likely_depth = min(recipe["max_depth"], 1.5 * np.log2(recipe["max_leaves"] or n_rows))
        return float(min(self._growth.progress["rows_searched"] / (n_rows * likely_depth), 1.0))

    def _grown(self) -> Grown:
        built, n_nodes = self._growth.built, self._growth.progress["n_nodes"]
        check_size(n_nodes)
        nodes, counts, totals = built.nodes[:n_nodes], built.counts[:n_nodes], built.totals[:n_nodes]
        sum_upward(nodes, counts, totals)
        tree = Tree(nodes, built.tests, built.cases, counts, totals, output=totals)
        merits = built.buds["merit"][:n_nodes] * self._growth.recipe["scale"]
        return Grown(tree, built.sums[:n_nodes], merits, self._growth.candidates[-1])


def check_size(n_nodes: int) -> None:
    if n_nodes > MAX_NODES:
        raise Invalid(
            "too_many_nodes",
            f"The model passed the limit of {MAX_NODES:,} nodes. Set `max_depth`, raise "
            "`min_samples_leaf`, train fewer trees, or `ignore` a column with very many levels.",
        )


@kernel
def sum_upward(nodes: Array, counts: Array, totals: Array) -> None:
    """Make each inner node the sum of its children."""
    for parent in range(len(nodes) - 1, -1, -1):
        node = nodes[parent]
        if node.n_children:
            node.samples = node.weight = 0.0
            fill(counts[parent], 0.0)
            fill(totals[parent], 0.0)
        for child in range(node.first_child, node.first_child + node.n_children):
            node.samples += nodes[child].samples
            node.weight += nodes[child].weight
            add(counts[parent], counts[child], 1.0)
            add(totals[parent], totals[child], 1.0)
