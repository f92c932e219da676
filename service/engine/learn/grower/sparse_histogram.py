"""A node's histogram of one stripe of items.

It has only the bins of stored entries. Its sums are whole numbers, so a large node takes over its parent's
histogram and subtracts its sibling's exactly.
"""

from typing import NamedTuple

from service.engine.jit import Array, array_view, inlined, subroutine
from service.engine.jit.intrinsics import add_vector, prefetch
from service.engine.learn.grower.criteria import add, fill
from service.engine.learn.grower.histogram import flat
from service.engine.learn.grower.sparse_dataset import SparseDataset
from service.engine.learn.grower.state import ROWS, SUMS, WEIGHT, TreeBuffers

SCRATCH_SLOT = 0  # It is all zeros between two searches.

_NO_OWNER = -1
_AHEAD = 6  # rows between a prefetch and the read that it serves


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


@array_view
def ids_in(rows: SparseState, tree: TreeBuffers, block: int, index: int) -> Array:
    span = rows.spans[block, index]
    return rows.ids[tree.open_nodes[index].depth & 1, span.start : span.end]


@inlined
def sibling_of(index: int) -> int:
    return (index - 1 ^ 1) + 1


@inlined
def fill_histogram(rows: SparseState, tree: TreeBuffers, index: int, number: int, is_large: bool) -> int:
    """Return the slot that has the node's histogram. Only a large node keeps one."""
    owners, histograms, null_bin = rows.owners[number], rows.histograms, len(rows.data.item_of) + number
    if not index:
        fill(owners, _NO_OWNER)
    slot = _slot_of(owners, tree.open_nodes[index].parent)
    if is_large and slot and tree.sums[index, ROWS] >= tree.sums[sibling_of(index), ROWS]:
        owners[slot], other = index, _slot_of(owners, sibling_of(index))
        if other:
            first, stop = _bins_of(rows.data, number)
            add(flat(histograms[slot][first:stop]), flat(histograms[other][first:stop]), -1)
            add(histograms[slot, null_bin], histograms[other, null_bin], -1)
        else:
            _add_rows(rows, tree, sibling_of(index), number, -1, histograms[slot])
        return slot
    slot = _least_needed(tree, owners, tree.sums[index, ROWS]) if is_large else SCRATCH_SLOT
    if slot != SCRATCH_SLOT:
        owners[slot] = index
        clear_stripe(rows.data, number, histograms[slot])
    _add_rows(rows, tree, index, number, 1, histograms[slot])
    return slot


@inlined
def _slot_of(owners: Array, index: int) -> int:
    for slot in range(1, len(owners)):
        if owners[slot] == index:
            return slot
    return SCRATCH_SLOT


@inlined
def _least_needed(tree: TreeBuffers, owners: Array, fewest: float) -> int:
    """A slot that no child will take over, or else that of the smallest node with under `fewest` rows."""
    chosen, first = SCRATCH_SLOT, tree.progress.first
    for slot in range(1, len(owners)):
        owner = owners[slot]
        has_older_children = 0 < tree.nodes[owner].first_child < first
        if owner == _NO_OWNER or (owner < first and (has_older_children or not tree.open_nodes[owner].arity)):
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
def _bins_of(data: SparseDataset, number: int) -> tuple[int, int]:
    stripe = data.stripes[number]
    return data.items[stripe.first_item].first_bin, data.items[stripe.stop_item - 1].stop_bin


@subroutine
def clear_stripe(data: SparseDataset, number: int, histogram: Array) -> None:
    clear_bins(histogram, *_bins_of(data, number))
    fill(histogram[len(data.item_of) + number], 0)


@inlined
def clear_bins(histogram: Array, first: int, stop: int) -> None:
    if histogram.shape[1] == SUMS + 1 and stop == first + 1:  # This spares the usual item a call of memset.
        histogram[first, ROWS] = histogram[first, WEIGHT] = histogram[first, SUMS] = 0
    else:
        fill(flat(histogram[first:stop]), 0)
