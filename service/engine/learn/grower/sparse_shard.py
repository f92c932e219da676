"""The stages that add a column of items to either grower.

To the grower that column is one feature, which is constant. These stages put its best item's split in that
feature's place, send the rows to their sides if it wins, and at the end have the test name the item.
"""

from typing import Any

import numpy as np

from service.engine.jit import Array, inlined, subroutine
from service.engine.jit.stages import Stage, bind, run
from service.engine.jit.team import Team
from service.engine.jit.threads import free_threads
from service.engine.learn.grower import nodes, state
from service.engine.learn.grower.binning import MISSING
from service.engine.learn.grower.criteria import copy
from service.engine.learn.grower.dataset import Dataset
from service.engine.learn.grower.gradients import GRADIENT, HESSIAN, Units, unit_for
from service.engine.learn.grower.histogram import Codes
from service.engine.learn.grower.partition import DataPartition, ids_of, move_in_two
from service.engine.learn.grower.shards import Rows
from service.engine.learn.grower.sorting import MOST_DIGITS
from service.engine.learn.grower.sparse_dataset import SparseDataset
from service.engine.learn.grower.sparse_histogram import SparseState, ids_in
from service.engine.learn.grower.split.categorical import Placement
from service.engine.learn.grower.split.sparse import FOUND, Scratch, is_better, is_wanted, search_stripe
from service.engine.learn.grower.state import (
    MSE,
    ROWS,
    SUMS,
    WEIGHT,
    Batch,
    GrowerParams,
    Targets,
    TreeBuffers,
)

_POOL_BYTES, _FEWEST_SLOTS, _MOST_SLOTS = 1 << 25, 3, 32


class _SparseShard:
    def __init__(
        self, data: SparseDataset, params: GrowerParams, stats: Array, units: Array, n_nodes: int
    ) -> None:
        """`stats` and `units` are as in `SparseState`. A round has up to `n_nodes`."""
        self._data, self._params, self._stats, self._units = data, params, stats, units
        shape = len(data.item_of) + len(data.stripes), stats.shape[1]
        n_slots = min(max(_POOL_BYTES // (8 * shape[0] * shape[1]), _FEWEST_SLOTS), _MOST_SLOTS)
        self._histograms = np.zeros((n_slots, *shape), np.int64)
        self._owners = np.empty((len(data.stripes), n_slots), np.int64)
        self._found = np.zeros((n_nodes, len(data.stripes)), FOUND)
        self._flags = np.zeros(len(stats), np.uint8)

    def name_items(self, tree: TreeBuffers) -> None:
        opened = tree.open_nodes[: tree.progress["n_nodes"]]
        on_items = np.flatnonzero(opened["is_on_item"] & (opened["arity"] > 0))
        features = self._data.items["feature"][opened["item"][on_items]]
        tree.tests["feature"][tree.nodes["first_test"][on_items]] = features

    def _state(self, ids: Array, spans: Array, is_boosted: bool) -> SparseState:
        kept = self._histograms, self._owners, self._found
        return SparseState(self._data, ids, spans, self._stats, self._units, *kept, is_boosted)

    def _search_stage(
        self, sparse: SparseState, data: Dataset, tree: TreeBuffers, xlogx: Array, n_threads: int
    ) -> Stage:
        is_mse, n_sums = self._params["criterion"] == MSE, self._stats.shape[1]
        scratches = [(self._scratch(), None if is_mse else np.zeros((3, n_sums))) for _ in range(n_threads)]
        return Stage(search_stripe, sparse, data.features, self._params, tree, xlogx, by_thread=scratches)

    def _scratch(self) -> Scratch:
        items, n_sums = self._data.items, self._stats.shape[1]
        size = (items["stop_bin"] - items["first_bin"]).max() + 1
        nulls = Codes(np.empty((1, n_sums)), np.array([MISSING]))
        placement = Placement(np.empty(1, np.int8), np.empty(2 + MOST_DIGITS, np.int64))
        trial = np.zeros(1, state.SPLIT_INFO)[0]
        return Scratch(
            np.empty((size, n_sums)), np.empty((2, size)), nulls, np.empty(n_sums), placement, trial
        )


class ExactSparseShard(_SparseShard):
    def __init__(
        self, data: SparseDataset, params: GrowerParams, targets: Targets, n_sums: int, n_nodes: int
    ) -> None:
        y, weight, origin = targets.y, targets.weight, 0.0
        if params["criterion"] == MSE:
            origin = np.average(y, weights=weight)
            amounts = [weight * (y - origin)]
        else:
            amounts = [weight * (y == label) for label in range(n_sums - SUMS)]
        units = [1.0, *(unit_for(np.abs(own).sum(), 61) for own in (weight, *amounts))]
        stats = np.rint(np.column_stack([weight > 0, weight, *amounts]) / units).astype(np.int64)
        super().__init__(data, params, stats, np.append(units, origin), n_nodes)
        self._n_threads = min(free_threads(), len(data.stripes))
        self._team = Team(self._n_threads, len(data.stripes))

    def around(
        self,
        stages: list[Stage],
        data: Dataset,
        tree: TreeBuffers,
        rows: DataPartition,
        batch: Batch,
        xlogx: Array,
    ) -> list[Stage]:
        """Return stages for the loop to call in place of a splitter's three."""
        sparse, params = self._state(rows.ids, tree.open_nodes[None], False), self._params
        self._search = self._search_stage(sparse, data, tree, xlogx, self._n_threads)
        search, choose, partition = (stage.address for stage in stages)
        self._kept = bind(*stages, self._search)  # A stage lives only as long as it is kept.
        return [
            Stage(search_with_items, search, self._search.address, len(self._data.stripes)),
            Stage(choose_with_items, choose, batch, sparse, data.features, params, tree),
            Stage(
                partition_with_items, partition, sparse, tree, rows, self._flags, np.empty_like(self._flags)
            ),
        ]

    def search(self) -> None:
        """Search a large round, whose stripes threads share."""
        self._team.run(self._search, len(self._data.stripes))


class BoostedSparseShard(_SparseShard):
    def __init__(self, data: SparseDataset, params: GrowerParams, units: Units, n_nodes: int) -> None:
        stats = np.empty((data.is_null.shape[1], SUMS + 1), np.int64)
        super().__init__(data, params, stats, np.array([1, units.hessian, units.gradient, 0]), n_nodes)

    def around(
        self, split: Stage, data: Dataset, tree: TreeBuffers, rows: Rows, batch: Batch, n_threads: int
    ) -> list[Stage]:
        """Return the stage that takes the place of `split`, and one to follow the dense search."""
        self._kept, sparse = [split], self._state(rows.ids, rows.spans, True)
        return bind(
            Stage(
                split_with_items,
                split.address,
                batch,
                rows,
                self._flags,
                sparse,
                data.features,
                self._params,
                tree,
            ),
            self._search_stage(sparse, data, tree, np.empty(0), n_threads),
        )


@subroutine
def search_with_items(search: int, search_items: int, n_stripes: int, task: int) -> None:
    run(search, task)
    for number in range(n_stripes):
        run(search_items, number)


@subroutine
def choose_with_items(
    choose: int,
    batch: Batch,
    sparse: SparseState,
    features: Array,
    params: GrowerParams,
    tree: TreeBuffers,
    index: int,
) -> None:
    if is_wanted(sparse, params, tree.open_nodes[index]):
        _offer(sparse, features, tree, batch, index)
        for column in range(len(features) if index == 0 else 0):
            batch.splits[-1, column] = batch.splits[0, column]
    run(choose, index)


@subroutine
def partition_with_items(
    partition: int,
    sparse: SparseState,
    tree: TreeBuffers,
    rows: DataPartition,
    flags: Array,
    sides: Array,
    index: int,
) -> None:
    node = tree.open_nodes[index]
    if not node.is_on_item:
        return run(partition, index)
    _mark_sides(sparse, tree, index, flags, sides)
    for i, row in enumerate(ids_of(rows, node)):
        rows.sides[node.start + i] = sides[row]
    return move_in_two(rows, node, nodes.children_of(tree, index))


@subroutine
def split_with_items(
    split: int,
    batch: Batch,
    rows: Rows,
    flags: Array,
    sparse: SparseState,
    features: Array,
    params: GrowerParams,
    tree: TreeBuffers,
    task: int,
) -> None:
    progress, opened = tree.progress, tree.open_nodes
    for index in range(progress.first, progress.last):
        if is_wanted(sparse, params, opened[index]):
            _offer(sparse, features, tree, batch, index)
    run(split, task)
    if progress.first == 0:
        given = rows.gradients[params.tree_of_round]
        for row, stats in enumerate(sparse.stats):
            stats[ROWS], stats[WEIGHT], stats[SUMS] = (
                given[row, HESSIAN] > 0,
                given[row, HESSIAN],
                given[row, GRADIENT],
            )
        return
    for child in range(progress.first, progress.last, 2):
        if opened[opened[child].parent].is_on_item:
            _mark_sides(sparse, tree, opened[child].parent, flags, rows.sides)


@inlined
def _offer(sparse: SparseState, features: Array, tree: TreeBuffers, batch: Batch, index: int) -> None:
    """Set the best item's split beside the other features'. An item of a later turn is a last resort."""
    node, at, chosen = tree.open_nodes[index], index - tree.progress.first, 0
    found, splits = sparse.found[at], batch.splits[at]
    for number in range(1, len(found)):
        own = found[number]
        if is_better(sparse.data, own.split.gain, own.item, own.turn, found[chosen], node.tolerance):
            chosen = number
    best, source = found[chosen], sparse.data.stripes[chosen].source
    if best.item < 0 or (best.turn and nodes.best_feature(splits, node.tolerance) >= 0):
        return
    splits[source], batch.code_sides[at, features[source].first_code + MISSING] = best.split, best.null_side
    splits[source].is_drawn = True
    if nodes.best_feature(splits, node.tolerance) == source:
        node.is_open, node.is_on_item, node.item, node.feature = True, True, best.item, source
        copy(node.left_sums, best.left_sums)


@subroutine
def _mark_sides(sparse: SparseState, tree: TreeBuffers, index: int, flags: Array, sides: Array) -> None:
    """Give the node's rows their `sides` (rows,). `flags` (rows,) is working space, and all 0."""
    data, node, number = sparse.data, tree.open_nodes[index], 0
    while node.item >= data.stripes[number].stop_item:
        number += 1
    item, starts, is_null = data.items[node.item], data.row_starts[number], data.is_null[number]
    first, stop, zero_side = _bins_away_from_zero(item, node.rank)
    listed = data.rows[data.bin_starts[first] : data.bin_starts[stop]]
    # The rows in those bins are flagged, unless the node's own entries are fewer to look through.
    is_flagged = len(listed) < tree.sums[index, ROWS] * data.stripes[number].n_entries / len(sides)
    for row in listed[: len(listed) * is_flagged]:
        flags[row] = 1
    for block in range(len(sparse.spans)):
        for row in ids_in(sparse, tree, block, index):
            is_away = flags[row] > 0
            if not is_flagged:
                for at in data.bins[starts[row] : starts[row + 1]]:
                    is_away |= (first <= at) & (at < stop)
            sides[row] = tree.nodes[index].missing if is_null[row] else zero_side ^ is_away
    for row in listed[: len(listed) * is_flagged]:
        flags[row] = 0


@inlined
def _bins_away_from_zero(item: Any, n_left: int) -> tuple[int, int, bool]:
    """The range of bins on the other side from 0, and whether 0 goes right. `n_left` counts 0 as a bin."""
    if item.first_bin + n_left <= item.zero_bin:
        return int(np.int64(item.first_bin)), item.first_bin + n_left, True
    return min(item.first_bin + n_left - 1, item.stop_bin), int(np.int64(item.stop_bin)), False
