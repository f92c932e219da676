"""The best split of a node on a column of items. Both growers use it.

A histogram has only the bins of stored entries, and an item's 0 is what those leave of the node's total. Its
sums are whole numbers, so a large node takes over its parent's histogram and subtracts its sibling's rows
exactly. A small node looks only at the items that its rows have. So the work follows the entries.
"""

from typing import Any, NamedTuple

import numpy as np

from service.engine.jit import Array, array_view, inlined, subroutine
from service.engine.jit.hashing import mixed
from service.engine.jit.intrinsics import add_vector, prefetch
from service.engine.learn.grower import state
from service.engine.learn.grower.binning import HIGHEST, LOWEST, MISSING
from service.engine.learn.grower.criteria import Scan, add, copy, fill, mse_beats, purity_of
from service.engine.learn.grower.histogram import Codes, flat
from service.engine.learn.grower.sorting import INDEX
from service.engine.learn.grower.sparse_dataset import SparseDataset
from service.engine.learn.grower.split.categorical import Placement
from service.engine.learn.grower.split.numeric import Bins, find_threshold, gain_to_beat, scan_bins
from service.engine.learn.grower.state import (
    NO_GAIN,
    NO_THRESHOLD,
    ROWS,
    SUMS,
    WEIGHT,
    GrowerParams,
    TreeBuffers,
)

# The best split of one node on one stripe. `split.rank` counts the item's bins from 1, with its 0 among them.
FOUND = state.record_type(split=state.SPLIT_INFO, item=int, turn=int, null_side=int, left_sums=(float, 3))
NO_OWNER = -1

_SCRATCH_SLOT = 0  # It is all zeros between two searches.
_AHEAD = 6  # rows between a prefetch and the read that it serves
_ENTRY_COST = 3  # of finding an item from an entry, against taking the items in order
_MOST_SPARED = 8  # times less work, in a scan that skips the items of later turns


class SparseState(NamedTuple):
    """The rows of a growing tree, and the histograms that its large nodes keep."""

    data: SparseDataset
    ids: Array  # (2, positions) for even and odd depths
    spans: Array  # (blocks, nodes) the `start` and `end` of each node's positions
    stats: Array  # (rows, sums) int64; all 0 for a row that is left out
    units: Array  # (sums + 1,) what 1 stands for in each, and then the target that SUMS is measured from
    histograms: Array  # (slots, bins + stripes, sums) int64; last comes each stripe's bin of nulls
    owners: Array  # (stripes, slots) the node whose histogram each is
    found: Array  # (nodes of a round, stripes)
    is_boosted: bool


class Scratch(NamedTuple):
    """One thread's working space."""

    sums: Array  # (an item's most bins + 1, sums) as floats
    bounds: Array  # (2, the same)
    nulls: Codes  # of one code
    left: Array  # (sums,)
    placement: Placement
    trial: state.SplitInfo


@array_view
def ids_in(rows: SparseState, tree: TreeBuffers, block: int, index: int) -> Array:
    span = rows.spans[block, index]
    return rows.ids[tree.open_nodes[index].depth & 1, span.start : span.end]


class _Bar(NamedTuple):
    """What an item must beat. It is a copy, so that the loop over the items keeps it in registers."""

    turn: int
    purity: float  # of the best split so far in that turn; -inf where the criterion is not MSE
    n_turns: int
    seed: np.uint64
    least_rows: float
    l2: float
    total: tuple[float, float, float]
    nulls: tuple[float, float, float]
    units: tuple[float, float, float]  # of WEIGHT and SUMS, and how far the node's pivot is above theirs


@subroutine
def search_stripe(
    rows: SparseState,
    features: Array,
    params: GrowerParams,
    tree: TreeBuffers,
    xlogx: Array,
    scratch: Scratch,
    classes: Array | None,
    number: int,
) -> None:
    """Fill the column of `rows.found` for the stripe of this number."""
    feature = features[rows.data.stripes[number].source]
    for place in range(tree.progress.first, tree.progress.last):
        left = place - (~place & 1)  # Of two siblings, the smaller goes first.
        index = _sibling(place) if place and tree.sums[left, ROWS] > tree.sums[left + 1, ROWS] else place
        if is_wanted(rows, params, tree.open_nodes[index]):
            node, total = tree.open_nodes[index], tree.sums[index]
            scan = Scan(params, node, feature, scratch.trial, total, scratch.left, xlogx)
            _search_node(rows, tree, scan, scratch, classes, index, number)


@inlined
def _sibling(index: int) -> int:
    return (index - 1 ^ 1) + 1


@inlined
def is_wanted(rows: SparseState, params: GrowerParams, node: state.OpenNode) -> bool:
    """Boosting has closed a node that no other feature splits. The exact grower comes back to such a node."""
    return bool(node.n_tried > 0 if rows.is_boosted else node.is_open and node.n_tried <= params.n_drawn)


@inlined
def _search_node(
    rows: SparseState,
    tree: TreeBuffers,
    scan: Scan,
    scratch: Scratch,
    classes: Array | None,
    index: int,
    number: int,
) -> None:
    data, stripe, items = rows.data, rows.data.stripes[number], rows.data.items
    found, null_bin = rows.found[index - tree.progress.first, number], len(data.item_of) + number
    work = scan.total[ROWS] * (1 + stripe.n_entries / len(rows.stats)) * _ENTRY_COST
    is_large = work * min(scan.params.item_turns, _MOST_SPARED) >= stripe.stop_item - stripe.first_item
    slot = _fill_histogram(rows, tree, index, number, is_large)
    histogram = rows.histograms[slot]
    found.split.gain, found.split.score, found.item, found.turn = NO_GAIN, NO_GAIN, -1, scan.params.item_turns
    _as_floats(rows.units, scan.node, histogram[null_bin], scratch.nulls.sums[0])
    bar = _bar(rows, scan, scratch, found)
    # A small node tries only the items of its rows, and the first, since any item can part the nulls.
    for item in range(stripe.first_item, stripe.stop_item if is_large else stripe.first_item + 1):
        if _could_win(bar, histogram, items[item & INDEX]):
            _search_item(rows, scan, histogram, scratch, classes, found, item, _turn_of(bar, items[item]))
            bar = _bar(rows, scan, scratch, found)
    if is_large:
        return _clear_stripe(data, number, histogram) if slot == _SCRATCH_SLOT else None
    for block in range(len(rows.spans)):
        for row in ids_in(rows, tree, block, index):
            for at in data.bins[data.row_starts[number, row] : data.row_starts[number, row + 1]]:
                if not histogram[at, ROWS]:
                    continue
                item = data.item_of[at] & INDEX
                own = items[item]
                if _could_win(bar, histogram, own):
                    _search_item(rows, scan, histogram, scratch, classes, found, item, _turn_of(bar, own))
                    bar = _bar(rows, scan, scratch, found)
                _clear(histogram, own.first_bin, own.stop_bin)
    return _clear(histogram, null_bin, null_bin + 1)


@inlined
def _bins_of(data: SparseDataset, number: int) -> tuple[int, int]:
    stripe = data.stripes[number]
    return data.items[stripe.first_item].first_bin, data.items[stripe.stop_item - 1].stop_bin


@subroutine
def _clear_stripe(data: SparseDataset, number: int, histogram: Array) -> None:
    _clear(histogram, *_bins_of(data, number))
    fill(histogram[len(data.item_of) + number], 0)


@inlined
def _clear(histogram: Array, first: int, stop: int) -> None:
    if histogram.shape[1] == SUMS + 1 and stop == first + 1:  # This spares the usual item a call of memset.
        histogram[first, ROWS] = histogram[first, WEIGHT] = histogram[first, SUMS] = 0
    else:
        fill(flat(histogram[first:stop]), 0)


@inlined
def _fill_histogram(rows: SparseState, tree: TreeBuffers, index: int, number: int, is_large: bool) -> int:
    """Return the slot that has the node's histogram. Only a large node keeps one."""
    owners, histograms, null_bin = rows.owners[number], rows.histograms, len(rows.data.item_of) + number
    if not index:
        fill(owners, NO_OWNER)
    slot = _slot_of(owners, tree.open_nodes[index].parent)
    if is_large and slot and tree.sums[index, ROWS] >= tree.sums[_sibling(index), ROWS]:
        owners[slot], other = index, _slot_of(owners, _sibling(index))
        if other:
            first, stop = _bins_of(rows.data, number)
            add(flat(histograms[slot][first:stop]), flat(histograms[other][first:stop]), -1)
            add(histograms[slot, null_bin], histograms[other, null_bin], -1)
        else:
            _add_rows(rows, tree, _sibling(index), number, -1, histograms[slot])
        return slot
    slot = _least_needed(tree, owners, tree.sums[index, ROWS]) if is_large else _SCRATCH_SLOT
    if slot != _SCRATCH_SLOT:
        owners[slot] = index
        _clear_stripe(rows.data, number, histograms[slot])
    _add_rows(rows, tree, index, number, 1, histograms[slot])
    return slot


@inlined
def _slot_of(owners: Array, index: int) -> int:
    for slot in range(1, len(owners)):
        if owners[slot] == index:
            return slot
    return _SCRATCH_SLOT


@inlined
def _least_needed(tree: TreeBuffers, owners: Array, fewest: float) -> int:
    """A slot that no child will take over, or else that of the smallest node with under `fewest` rows."""
    chosen, first = _SCRATCH_SLOT, tree.progress.first
    for slot in range(1, len(owners)):
        owner = owners[slot]
        has_older_children = 0 < tree.nodes[owner].first_child < first
        if owner == NO_OWNER or (owner < first and (has_older_children or not tree.open_nodes[owner].arity)):
            return slot
        if tree.sums[owner, ROWS] < fewest:
            chosen, fewest = slot, tree.sums[owner, ROWS]
    return chosen


@subroutine
def _add_rows(
    rows: SparseState, tree: TreeBuffers, index: int, number: int, sign: int, histogram: Array
) -> None:
    """Add the node's rows to a stripe of `histogram` (bins, sums), or with a `sign` of -1 take them off."""
    starts, is_null, width = rows.data.row_starts[number], rows.data.is_null[number], histogram.shape[1]
    for block in range(len(rows.spans)):
        ids = ids_in(rows, tree, block, index)
        for i in range(len(ids)):
            far, near = ids[min(i + 2 * _AHEAD, len(ids) - 1)], ids[min(i + _AHEAD, len(ids) - 1)]
            prefetch(starts, far)
            prefetch(rows.stats, far * width)
            prefetch(rows.data.bins, starts[near])
            prefetch(rows.data.bins, starts[near + 1])
            stats, bins = rows.stats[ids[i]], rows.data.bins[starts[ids[i]] : starts[ids[i] + 1]]
            if is_null[ids[i]]:
                add(histogram[len(rows.data.item_of) + number], stats, sign)
            elif width > SUMS + 1:
                for at in bins:
                    add(histogram[at], stats, sign)
            elif stats[ROWS]:
                own = sign * stats[ROWS], sign * stats[WEIGHT], sign * stats[SUMS]
                for k in range(len(bins)):
                    add_vector(histogram, bins[k] * (SUMS + 1), own)


@inlined
def _as_floats(units: Array, node: state.OpenNode, whole: Array, sums: Array) -> None:
    for k in range(len(sums)):
        sums[k] = whole[k] * units[k]
    sums[SUMS] -= (node.pivot - units[-1]) * sums[WEIGHT]


@inlined
def _bar(rows: SparseState, scan: Scan, scratch: Scratch, found: Any) -> _Bar:
    params, total, nulls, scan.best.to_beat = scan.params, scan.total, scratch.nulls.sums[0], found.split.gain
    return _Bar(
        found.turn,
        purity_of(params, total, scan.xlogx) + gain_to_beat(scan)
        if params.criterion == state.MSE
        else -np.inf,
        params.item_turns,
        scan.node.seed,
        float(params.min_leaf),
        params.l2,
        (total[ROWS], total[WEIGHT], total[SUMS]),
        (nulls[ROWS], nulls[WEIGHT], nulls[SUMS]),
        (rows.units[WEIGHT], rows.units[SUMS], scan.node.pivot - rows.units[-1]),
    )


@inlined
def _turn_of(bar: _Bar, item: Any) -> int:
    """Each item falls in one of the node's turns, and the first turn that has a split decides."""
    if bar.n_turns == 1:
        return 0
    return int(np.int64(mixed(bar.seed, 2 + item.feature) >> np.uint64(33)) * bar.n_turns >> 31)


@inlined
def _could_win(bar: _Bar, histogram: Array, item: Any) -> bool:
    """Whether the rows beyond any threshold, seen from 0, could beat the best split so far. Few can."""
    turn = _turn_of(bar, item)
    if turn != bar.turn:
        return turn < bar.turn
    if item.zero_bin > item.first_bin and _any_beats(bar, histogram, item.first_bin, item.zero_bin, 1):
        return True
    return _any_beats(bar, histogram, item.stop_bin - 1, item.zero_bin - 1, -1)


@inlined
def _any_beats(bar: _Bar, histogram: Array, at: int, stop: int, step: int) -> bool:
    nulls, n_rows, whole_weight, whole_amount = bar.nulls, 0, 0, 0
    beats = nulls[ROWS] > 0 and _beats(bar, *nulls)
    while at != stop:
        n_rows, whole_weight = (
            n_rows + histogram[at & INDEX, ROWS],
            whole_weight + histogram[at & INDEX, WEIGHT],
        )
        whole_amount, at = whole_amount + histogram[at & INDEX, SUMS], at + step
        weight = whole_weight * bar.units[0]
        amount = whole_amount * bar.units[1] - bar.units[2] * weight
        beats |= _beats(bar, float(n_rows), weight, amount)
        if nulls[ROWS]:
            beats |= _beats(bar, n_rows + nulls[ROWS], weight + nulls[WEIGHT], amount + nulls[SUMS])
    return bool(beats)


@inlined
def _beats(bar: _Bar, rows: float, weight: float, amount: float) -> bool:
    total, l2 = bar.total, bar.l2
    is_allowed = (rows >= bar.least_rows) & (total[ROWS] - rows >= bar.least_rows)
    return is_allowed & mse_beats(
        bar.purity, amount, weight + l2, total[SUMS] - amount, total[WEIGHT] - weight + l2
    )


@subroutine
def _search_item(
    rows: SparseState,
    scan: Scan,
    histogram: Array,
    scratch: Scratch,
    classes: Array | None,
    found: Any,
    item: int,
    turn: int,
) -> None:
    """Search it as a dense column with the same bins. Of equal items the first wins, in any order."""
    own, best, nulls, bounds = rows.data.items[item], scan.best, scratch.nulls, scratch.bounds
    sums, zero = scratch.sums[: own.stop_bin - own.first_bin + 1], own.zero_bin - own.first_bin
    copy(sums[zero], scan.total)
    add(sums[zero], nulls.sums[0], -1.0)
    for at in range(own.first_bin, own.stop_bin):
        place = at - own.first_bin + (at >= own.zero_bin)
        _as_floats(rows.units, scan.node, histogram[at], sums[place])
        add(sums[zero], sums[place], -1.0)
        bounds[LOWEST, place], bounds[HIGHEST, place] = (
            rows.data.bounds[LOWEST, at],
            rows.data.bounds[HIGHEST, at],
        )
    bounds[LOWEST, zero] = bounds[HIGHEST, zero] = 0.0
    count, best.rank, scratch.placement.sides[MISSING] = (
        int(nulls.sums[0, ROWS] > 0),
        NO_THRESHOLD,
        state.ABSENT,
    )
    best.to_beat = found.split.gain if turn == found.turn else NO_GAIN
    codes = Codes(nulls.sums[:count], nulls.ranks[:count])
    find_threshold(scan, codes, scratch.placement, scan_bins, Bins(sums, 0.0, bounds), classes)
    if not is_better(rows.data, best.gain, item, turn, found, scan.node.tolerance):
        return
    if rows.is_boosted and best.rank != NO_THRESHOLD:  # Rows outside the sample may be in the empty bins.
        following = best.rank
        while not sums[following, ROWS]:
            following += 1
        best.rank = (best.rank + following) // 2
        best.low, best.high = bounds[HIGHEST, best.rank - 1], bounds[LOWEST, best.rank]
    found.split, found.item, found.turn, found.null_side = best, item, turn, scratch.placement.sides[MISSING]
    left = found.left_sums
    for k in range(len(left)):
        left[k] = nulls.sums[0, k] * (found.null_side == 0)
        for place in range(min(best.rank, len(sums))):
            left[k] += sums[place, k]


@inlined
def is_better(data: SparseDataset, gain: float, item: int, turn: int, found: Any, tolerance: float) -> bool:
    if gain == NO_GAIN or turn != found.turn:
        return bool(gain > NO_GAIN and turn < found.turn)
    is_earlier = data.items[item].feature < data.items[found.item].feature
    return bool(gain > found.split.gain + (-tolerance if is_earlier else tolerance))
