"""Grow one exact tree: give the splitter's stages their memory, and share large searches among threads."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from service.engine.jit import Array
from service.engine.jit.stages import Stage, bind
from service.engine.jit.team import Team
from service.engine.jit.threads import free_threads
from service.engine.learn.grower import state
from service.engine.learn.grower.binning import MOST_BINS
from service.engine.learn.grower.dataset import Dataset
from service.engine.learn.grower.histogram import BIN_WIDTH, POOL_BYTES, Codes, empty_histograms
from service.engine.learn.grower.loop import Loop, advance, room_needed
from service.engine.learn.grower.nodes import sum_upward
from service.engine.learn.grower.partition import (
    SortSpace,
    make_partition,
    partition_in_two,
    partition_multiway,
)
from service.engine.learn.grower.sorting import MOST_DIGITS
from service.engine.learn.grower.sparse_dataset import SparseDataset
from service.engine.learn.grower.sparse_shard import ExactSparseShard
from service.engine.learn.grower.split.multiway import choose_c45, choose_id3, search_c45, search_id3
from service.engine.learn.grower.split.presorted import BLOCK
from service.engine.learn.grower.split.search import Scratch, Search, choose_binary, search_binary
from service.engine.learn.grower.split.surrogates import partition_with_surrogates
from service.engine.learn.grower.state import FINISHED, NEEDS_ROOM, GrowerParams, Targets
from service.engine.model.format import MAX_NODES
from service.engine.tree.nodes import Tree
from service.errors import Invalid

_SHARED_FROM = 150_000  # values; a smaller search is over before another thread would wake
_NEVER = 2**62
_BATCH_BYTES = 24 << 20


class Splitter(NamedTuple):
    """The stages in which algorithms differ. Each is compiled when it is first used."""

    search: Callable[..., None]
    choose: Callable[..., None]
    partition: Callable[..., None]


BINARY = Splitter(search_binary, choose_binary, partition_in_two)
SURROGATES = BINARY._replace(partition=partition_with_surrogates)
C45 = Splitter(search_c45, choose_c45, partition_multiway)
ID3 = Splitter(search_id3, choose_id3, partition_multiway)


@dataclass(frozen=True, eq=False)
class GrownTree:
    tree: Tree  # It is numbered as it grew, and holds unused tests, until it is `collapsed`.
    sums: Array  # (nodes, sums) as the splitter saw them
    scores: Array  # (nodes,) of each split, as a sum over its rows
    root_splits: Array  # (features,)


class Grower:
    """With `params.is_in_place`, the tree uses up the dataset's entries, which saves their copy."""

    def __init__(
        self,
        data: Dataset,
        splitter: Splitter,
        params: GrowerParams,
        targets: Targets,
        n_classes: int,
        items: SparseDataset | None = None,
    ) -> None:
        self._data, self._splitter, self._params, self._targets = data, splitter, params.copy(), targets
        features, params, n_rows = data.features, self._params, len(targets.y)
        params["most_cases"] = data.most_cases(features["n_bins"] if splitter is ID3 else 2)
        params["most_children"] = params["most_cases"] if splitter in (C45, ID3) else 2
        n_leaves = state.most_leaves(params, n_rows)
        node_bytes = len(features) * state.SPLIT_INFO.itemsize + len(data.codes)
        size = min(max(_BATCH_BYTES // node_bytes, 2), 4_096, 2 * n_leaves)
        params["splits_per_round"] = min(params["splits_per_round"], size // 2)
        size = min(size, 2 * int(params["splits_per_round"]) + 14)  # A multiway split has more children.
        self._batch = state.make_batch(size, len(features), len(data.codes))
        n_sums = state.SUMS + (1 if params["criterion"] == state.MSE else n_classes)
        shape = int(features["n_bins"].sum()), max(n_sums, BIN_WIDTH)
        n_slots = min(POOL_BYTES // (8 * shape[0] * n_sums), n_leaves, 256) if shape[0] else 0
        self._histograms = empty_histograms((n_slots if params["subtracts"] else 0, *shape))
        n_nodes = min(2 * n_leaves, 8_192) + size + 8
        self._tree = state.make_buffers(params, n_nodes, n_sums, n_classes, len(self._histograms))
        entries = data.entries if params["is_in_place"] else np.empty((len(features), n_rows + 1), np.int64)
        self._rows = make_partition(n_rows + 1, entries)
        self._at_root = np.zeros(len(data.codes) + len(features))
        self._xlogx = _xlogx(n_rows.bit_length() + 1 if params["criterion"] == state.ENTROPY else 0)
        self._items = items and ExactSparseShard(items, params, targets, n_sums, size)
        self._row_size = len(features) + (len(items.bins) // n_rows if items else 0)
        is_small = n_rows * len(features) < _SHARED_FROM
        self._n_threads = 1 if is_small else min(free_threads(), len(features))

    def grow(self, report: Callable[[float], None] | None = None) -> GrownTree:
        team, progress = Team(self._n_threads, self._n_threads), self._tree.progress
        is_shared = self._n_threads > 1 or report or self._items
        shared_from = _SHARED_FROM // self._row_size if is_shared else _NEVER
        search, *_, loop = self._stages = self._bind(shared_from)
        while True:
            loop()
            check_size(progress["n_nodes"])
            if progress["status"] == FINISHED:
                return self._grown()
            if progress["status"] == NEEDS_ROOM:
                self._make_room()
                search, *_, loop = self._stages = self._bind(shared_from)
                continue
            team.run(search, self._n_threads)
            if self._items:
                self._items.search()
            if report:
                report(self._share_done())

    def _bind(self, shared_from: int) -> list[Stage]:
        data, params, tree, rows, batch = self._data, self._params, self._tree, self._rows, self._batch
        scratches = [self._scratch(thread) for thread in range(self._n_threads)]
        shared = Search(
            params, tree.progress, tree.open_nodes, tree.sums, batch, self._histograms, self._at_root,
            self._xlogx, self._shares(),
        )  # fmt: skip
        search = Stage(self._splitter.search, data, rows, shared, by_thread=scratches)
        choose = Stage(self._splitter.choose, data, params, tree, batch)
        spare = (batch,) if self._splitter is SURROGATES else ()
        partition = Stage(self._splitter.partition, data, tree, rows, scratches[0][0].sort, *spare)
        stages = [search, choose, partition]
        if self._items:
            stages = self._items.around(stages, data, tree, rows, batch, self._xlogx)
        addresses = stages[0].address, stages[1].address, stages[2].address
        loop = Loop(*addresses, shared_from, data.features, batch.splits, scratches[0][0].order, self._xlogx)
        return [search, *bind(*stages, Stage(advance, loop, params, tree, rows, self._targets))]

    def _shares(self) -> Array:
        """Each thread's features, and then all. An entry is more work than a binned value, and far more if
        it is one of very many levels, since each node sorts those."""
        features, edges = self._data.features, []
        if self._n_threads > 1:
            has_many_levels = features["n_codes"] > MOST_BINS
            costs = np.cumsum(1 + features["listed_share"] * np.where(has_many_levels, 12, 2))
            edges = costs.searchsorted(np.linspace(0, costs[-1], self._n_threads + 1), "right").tolist()
        return np.array([*pairwise(edges or (0, len(features))), (0, len(features))])

    def _scratch(self, thread: int) -> tuple[Scratch, Array | None]:
        n_sums, n_positions = self._tree.sums.shape[1], len(self._rows.sides)
        size = max(int(self._params["most_cases"]), MOST_DIGITS, len(self._data.features))
        scratch = Scratch(
            SortSpace(self._rows.entries[thread], np.empty(n_positions, np.int64), np.empty(size, np.int64)),
            Codes(np.empty((size, n_sums)), np.empty(size, np.int64)),
            np.empty(2 * size + MOST_DIGITS, np.int64),
            empty_histograms((MOST_BINS, self._histograms.shape[2])),
            np.zeros((5, n_sums)),
            np.empty((n_positions // BLOCK, 3)),
        )
        return scratch, None if self._params["criterion"] == state.MSE else np.zeros((3, n_sums))

    def _make_room(self) -> None:
        old, needed = self._rows, int(self._tree.progress["positions_needed"])
        self._tree = state.enlarged(self._tree, *room_needed(self._params, self._tree.progress))
        if needed >= len(old.sides):
            size = needed * 3 // 2
            self._rows = make_partition(size, np.empty((len(old.entries), size), np.int64))
            for array, kept in zip(self._rows, old, strict=True):
                array[..., : kept.shape[-1]] = kept

    def _share_done(self) -> float:
        """A guess, since a tree's size is not known until it is grown."""
        params, n_rows = self._params, self._tree.open_nodes["end"][0]
        likely_depth = min(params["max_depth"], 1.5 * np.log2(params["max_leaves"] or n_rows))
        return float(min(self._tree.progress["rows_searched"] / (n_rows * likely_depth), 1.0))

    def _grown(self) -> GrownTree:
        tree, n_nodes = self._tree, self._tree.progress["n_nodes"]
        nodes, counts, totals = tree.nodes[:n_nodes], tree.counts[:n_nodes], tree.totals[:n_nodes]
        sum_upward(nodes, counts, totals)
        if self._items:
            self._items.name_items(tree)
        scores = tree.open_nodes["score"][:n_nodes] * self._params["scale"]
        grown = Tree(nodes, tree.tests, tree.cases, counts, totals, output=totals)
        return GrownTree(grown, tree.sums[:n_nodes], scores, self._batch.splits[-1])


@lru_cache(2)
def _xlogx(bits: int) -> Array:
    whole = np.arange(1 << min(bits, 22), dtype=np.float64)
    return np.asarray(whole * np.log(np.maximum(whole, 1)))


def check_size(n_nodes: int) -> None:
    if n_nodes > MAX_NODES:
        raise Invalid(
            "too_many_nodes",
            f"The model passed the limit of {MAX_NODES:,} nodes. Set `max_depth`, raise "
            "`min_samples_leaf`, train fewer trees, or `ignore` a column with very many levels.",
        )
