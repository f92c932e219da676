"""The best split of a node on a column of items. Both growers use it.

An item's 0 is what its stored entries leave of the node's total. A large node tries every item, and a small
one only those that its rows have. So the work follows the entries.
"""

from typing import Any, NamedTuple

import numpy as np

from service.engine.jit import Array, inlined, subroutine
from service.engine.jit.hashing import mixed
from service.engine.learn.grower import state
from service.engine.learn.grower.binning import HIGHEST, LOWEST, MISSING
from service.engine.learn.grower.criteria import Scan, add, copy, mse_beats, purity_of
from service.engine.learn.grower.histogram import Codes
from service.engine.learn.grower.sorting import INDEX
from service.engine.learn.grower.sparse_dataset import SparseDataset
from service.engine.learn.grower.sparse_histogram import (
    SCRATCH_SLOT,
    SparseState,
    clear_bins,
    clear_stripe,
    fill_histogram,
    ids_in,
    sibling_of,
)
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

_ENTRY_COST = 3  # of finding an item from an entry, against taking the items in order
_MOST_SPARED = 8  # times less work, in a scan that skips the items of later turns


class Scratch(NamedTuple):
    """One thread's working space."""

    sums: Array  # (an item's most bins + 1, sums) as floats
    bounds: Array  # (2, the same)
    nulls: Codes  # of one code
    left: Array  # (sums,)
    placement: Placement
    trial: state.SplitInfo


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
        index = sibling_of(place) if place and tree.sums[left, ROWS] > tree.sums[left + 1, ROWS] else place
        if is_wanted(rows, params, tree.open_nodes[index]):
            node, total = tree.open_nodes[index], tree.sums[index]
            scan = Scan(params, node, feature, scratch.trial, total, scratch.left, xlogx)
            _search_node(rows, tree, scan, scratch, classes, index, number)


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
    slot = fill_histogram(rows, tree, index, number, is_large)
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
        return clear_stripe(data, number, histogram) if slot == SCRATCH_SLOT else None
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
                clear_bins(histogram, own.first_bin, own.stop_bin)
    return clear_bins(histogram, null_bin, null_bin + 1)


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
