"""The items of a sample, binned once for all its trees. Only stored entries have bins, so 0 has none.

An item has a bin for each of its values. The items are dealt into stripes, each with its own run of bins and
its own compressed rows, so that threads can share a node without merging histograms.
"""

from typing import NamedTuple

import numpy as np

from service.engine.data.sparse import UNREAD, ItemCells, ItemColumn, SparseRows
from service.engine.jit import Array, in_threads, inlined, kernel
from service.engine.learn.grower.binning import HIGHEST, LOWEST, quantile_edges
from service.engine.learn.grower.sorting import INDEX, sort_keys
from service.engine.learn.grower.state import record_type
from service.engine.tree.nodes import starts

# An item's bins ascend from `first_bin` up to `stop_bin`. Those from `zero_bin` on are above 0.
ITEM = record_type(first_bin=np.int32, zero_bin=np.int32, stop_bin=np.int32, feature=np.int32)
STRIPE = record_type(source=int, first_item=int, stop_item=int, n_entries=int)

_SPARE_BINS, _ENTRIES_A_BIN = 1 << 18, 16  # With more bins than both allow, an item's values share them.
_LEAST_STRIPE = 8  # entries a row. With fewer, a stripe's time would go to finding the rows.
_HALVES = (slice(0, None, 2), slice(1, None, 2))


class SparseDataset(NamedTuple):
    stripes: Array
    items: Array  # stripe by stripe
    item_of: Array  # (bins,) int32
    bounds: Array  # (2, bins) the lowest and highest value in each
    is_null: Array  # (stripes, rows)
    row_starts: Array  # (stripes, rows + 1) in `bins`
    bins: Array  # (entries,) uint32
    bin_starts: Array  # (bins + 1,) in `rows`
    rows: Array  # (entries,) uint32: the same entries, bin by bin


def build_sparse_dataset(
    values: SparseRows, max_bins: int | None = None, least_rows: int = 1, n_threads: int = 1
) -> SparseDataset | None:
    """Bin the items that the rows read, and that the `least_rows` have. Return None if there are none."""
    dealt: list[tuple[int, int, int, int]] = []
    found, columns, n_items = [], [], 0
    for column in values.items:
        summary = summarise_ids(column)
        if not len(ids := np.flatnonzero((column.features != UNREAD) & (summary[:, 0] >= least_rows))):
            continue
        count = int(
            np.clip(summary[ids, 0].sum() // (len(values) * _LEAST_STRIPE), 1, min(n_threads, len(ids)))
        )
        parts, first_item = [ids[first::count] for first in range(count)], n_items
        for part in parts:
            dealt.append((column.source, n_items, n_items := n_items + len(part), summary[part, 0].sum()))
        ids = np.concatenate(parts)
        found.append((column.features[ids], *_find_edges(column.cells, summary, ids, max_bins)))
        columns.append((column, ids, slice(first_item, n_items), summary[ids].T))
    if not found:
        return None
    data = _allocate(values, np.array(dealt, STRIPE), *map(np.concatenate, zip(*found, strict=True)))
    stripe_of = np.repeat(np.arange(len(dealt)), data.stripes["stop_item"] - data.stripes["first_item"])
    for column, ids, own, (n_rows, low, high) in columns:
        lookup, first_bins = (
            np.full((len(column.features), 2), UNREAD, np.int32),
            data.items["first_bin"][own],
        )
        lookup[ids, 0], lookup[ids, 1] = stripe_of[own], np.where(low < high, ~first_bins, first_bins)
        data.bin_starts[first_bins + 1] = n_rows * (low == high)
        _bin_entries(data, column.cells, lookup, np.flatnonzero(data.stripes["source"] == column.source))
    cursors = np.cumsum(data.bin_starts, out=data.bin_starts).copy()
    in_threads(lambda row_starts: _transpose(row_starts, data.bins, cursors, data.rows), data.row_starts)
    return data


def _allocate(
    values: SparseRows, stripes: Array, features: Array, edges: Array, n_bins: Array, n_negative: Array
) -> SparseDataset:
    items, n_entries = np.empty(len(features), ITEM), stripes["n_entries"]
    items["feature"], items["first_bin"] = features, starts(n_bins)
    items["zero_bin"], items["stop_bin"] = items["first_bin"] + n_negative, items["first_bin"] + n_bins
    row_starts = np.empty((len(stripes), len(values) + 1), np.int64)
    row_starts[:, 0] = starts(n_entries)
    return SparseDataset(
        stripes,
        items,
        np.repeat(np.arange(len(items), dtype=np.int32), n_bins),
        np.array([edges, edges]),
        np.ascontiguousarray(np.isnan(values.dense[:, stripes["source"]].T)),
        row_starts,
        np.empty(n_entries.sum(), np.uint32),
        np.zeros(len(edges) + 1, np.int64),
        np.empty(n_entries.sum(), np.uint32),
    )


def summarise_ids(column: ItemColumn) -> Array:
    """Return (ids, 3): the rows that have each id, and its lowest and highest value."""
    summary = np.tile([0, np.inf, -np.inf], (len(column.features), 1))
    _summarise(column.cells, summary)
    return summary


@kernel
def _summarise(cells: ItemCells, summary: Array) -> None:
    for start, end in cells.spans:
        ids, counts = cells.ids[start:end], cells.counts[start:end]
        for i in range(len(ids)):
            at = ids[i] & INDEX
            summary[at, 0] += 1
            summary[at, 1], summary[at, 2] = min(summary[at, 1], counts[i]), max(summary[at, 2], counts[i])


def _find_edges(
    cells: ItemCells, summary: Array, ids: Array, max_bins: int | None
) -> tuple[Array, Array, Array]:
    """Return the highest value of each bin, and for each of `ids`, how many bins it has, and how many of
    those are below 0. An item of one value, which is the usual kind, needs no sorting."""
    n_rows, low, high = summary[ids].T
    varies, sizes = low < high, np.where(low < high, n_rows, 1).astype(np.int64)
    firsts, values = starts(sizes), np.empty(sizes.sum())
    values[firsts], n_bins = low, np.ones(len(ids), np.int64)
    if varies.any():
        cursors = np.full(len(summary), -1)
        cursors[ids[varies]] = firsts[varies]
        _list_values(cells, cursors, values)
        in_threads(lambda half: _sort_runs(values, firsts[half], sizes[half], n_bins[half]), _HALVES)
        spare, allowed = n_bins.sum() - len(ids), max(_SPARE_BINS, int(n_rows.sum()) // _ENTRIES_A_BIN)
        most = np.minimum(n_bins, max_bins - 1) if max_bins else n_bins
        most = np.minimum(most, 2 + sizes * allowed // sizes.sum()) if spare > allowed else most
        values = values[: _keep_edges(values, sizes, most, n_bins, np.empty(most.max() + 1))].copy()
    return values, n_bins, np.add.reduceat(values < 0, starts(n_bins), dtype=np.int64)


@kernel
def _list_values(cells: ItemCells, cursors: Array, values: Array) -> None:
    for start, end in cells.spans:
        ids, counts = cells.ids[start:end], cells.counts[start:end]
        for i in range(len(ids)):
            if cursors[ids[i] & INDEX] >= 0:
                values[cursors[ids[i] & INDEX]] = counts[i]
                cursors[ids[i] & INDEX] += 1


@kernel
def _sort_runs(values: Array, firsts: Array, sizes: Array, n_distinct: Array) -> None:
    for item in range(len(firsts)):
        run = values[firsts[item] :][: sizes[item]]
        sort_keys(run)
        for i in range(1, len(run)):
            n_distinct[item] += run[i] != run[i - 1]


@kernel
def _keep_edges(values: Array, sizes: Array, most: Array, n_bins: Array, edges: Array) -> int:
    """Replace the items' sorted runs of `values` with their edges, and count those. No bin spans 0."""
    first = kept = 0
    for item in range(len(sizes)):
        run, below, n_below = values[first : first + sizes[item]], 0, 0
        while below < len(run) and run[below] < 0:
            n_below += below == 0 or run[below] != run[below - 1]
            below += 1
        most_below = max(most[item] * n_below // n_bins[item], 1)
        count = quantile_edges(run[:below], edges[:0], most_below, edges)
        count += quantile_edges(run[below:], edges[:0], max(most[item] - count, 1), edges[count:])
        for i in range(count):
            values[kept + i] = edges[i]
        first, kept, n_bins[item] = first + sizes[item], kept + count, count
    return kept


@kernel
def _bin_entries(data: SparseDataset, cells: ItemCells, lookup: Array, stripes: Array) -> None:
    """Fill in one column's `stripes`. `lookup` (ids, 2) has each id's stripe and first bin, which is inverted
    if its values vary."""
    for row in range(len(cells.spans)):
        start, end, ends = cells.spans[row, 0], cells.spans[row, 1], data.row_starts[:, row + 1]
        for stripe in stripes:
            ends[stripe] = data.row_starts[stripe, row]
        ids, counts = cells.ids[start:end], cells.counts[start:end]
        for i in range(len(ids)):
            stripe, at = lookup[ids[i] & INDEX, 0], lookup[ids[i] & INDEX, 1]
            if stripe != UNREAD:
                data.bins[np.uint64(ends[stripe & INDEX])] = (
                    at if at >= 0 else _count_in_bin(data, ~at, counts[i])
                )
                ends[stripe & INDEX] += 1


@inlined
def _count_in_bin(data: SparseDataset, first: int, value: float) -> int:
    """Return the value's bin, and count it in the next place of `bin_starts`."""
    at = first & INDEX
    if data.bounds[HIGHEST, at] < value:
        last = data.items[data.item_of[at] & INDEX].stop_bin - 1
        while at < last:
            middle = (at + last) >> 1 & INDEX
            at, last = (middle + 1, last) if data.bounds[HIGHEST, middle] < value else (at, middle)
    data.bounds[LOWEST, at & INDEX] = min(data.bounds[LOWEST, at & INDEX], value)
    data.bin_starts[(at & INDEX) + 1] += 1
    return at


@kernel
def _transpose(row_starts: Array, bins: Array, cursors: Array, rows: Array) -> None:
    for row in range(len(row_starts) - 1):
        for at in bins[row_starts[row] : row_starts[row + 1]]:
            rows[np.uint64(cursors[at])] = row
            cursors[at] += 1
