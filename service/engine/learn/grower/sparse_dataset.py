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
    bins: Array  # (entries + stripes,) uint32, with a spare place after each stripe
    bin_starts: Array  # (bins + 1,) in `rows`
    rows: Array  # (entries,) uint32: the same entries, bin by bin


def build_sparse_dataset(
    values: SparseRows, max_bins: int | None = None, least_rows: int = 1, n_threads: int = 1
) -> SparseDataset | None:
    """Bin the items that the rows read, and that the `least_rows` have. Return None if there are none."""
    dealt: list[tuple[int, int, int, int]] = []
    found, contents, n_items = [], [], 0
    for column in values.items:
        n_rows, varies = count_ids(column)
        if not len(ids := np.flatnonzero((column.features != UNREAD) & (n_rows >= least_rows))):
            continue
        count = min(max(n_rows[ids].sum() // (len(values) * _LEAST_STRIPE), 1), n_threads, len(ids))
        parts = [ids[first::count] for first in range(count)]
        for part in parts:
            contents.append((column, part, n_rows[part], varies[part]))
            dealt.append((column.source, n_items, n_items := n_items + len(part), contents[-1][2].sum()))
        ids = np.concatenate(parts)
        found.append((column.features[ids], *_find_edges(column, ids, n_rows[ids], varies[ids], max_bins)))
    if not found:
        return None
    data = _allocate(values, np.array(dealt, STRIPE), *map(np.concatenate, zip(*found, strict=True)))
    cursors = np.empty(len(data.item_of), np.uint32)

    def fill_stripe(number: int) -> None:
        stripe, (column, ids, n_rows, varies) = data.stripes[number], contents[number]
        first_bins = data.items["first_bin"][stripe["first_item"] : stripe["stop_item"]]
        bins = slice(first_bins[0], data.items["stop_bin"][stripe["stop_item"] - 1])
        lookup = np.full(len(column.features), UNREAD, np.int32)
        lookup[ids], cursors[bins] = 2 * first_bins + varies, 0
        cursors[first_bins] = n_rows * ~varies
        _bin_entries(data, column.cells, lookup, data.row_starts[number], cursors)
        data.bin_starts[bins] = cursors[bins] = data.row_starts[number, 0] - number + starts(cursors[bins])
        _transpose(data.row_starts[number], data.bins, cursors, data.rows)

    in_threads(fill_stripe, range(len(dealt)))
    return data


def _allocate(
    values: SparseRows, stripes: Array, features: Array, edges: Array, n_bins: Array, n_negative: Array
) -> SparseDataset:
    items, n_entries = np.empty(len(features), ITEM), stripes["n_entries"]
    items["feature"], items["first_bin"] = features, starts(n_bins)
    items["zero_bin"], items["stop_bin"] = items["first_bin"] + n_negative, items["first_bin"] + n_bins
    row_starts = np.empty((len(stripes), len(values) + 1), np.int64)
    row_starts[:, 0] = starts(n_entries + 1)
    return SparseDataset(
        stripes,
        items,
        np.repeat(np.arange(len(items), dtype=np.int32), n_bins),
        np.array([edges, edges]),
        np.ascontiguousarray(np.isnan(values.dense[:, stripes["source"]].T)),
        row_starts,
        np.empty((n_entries + 1).sum(), np.uint32),
        np.full(len(edges) + 1, n_entries.sum()),
        np.empty(n_entries.sum(), np.uint32),
    )


def count_ids(column: ItemColumn) -> tuple[Array, Array]:
    """Return the rows that have each id, and whether any of them has a count other than 1."""
    tallies = np.zeros(len(column.features), np.uint32)
    _tally(column.cells, tallies)
    return (tallies >> 1).view(np.int32), (tallies & 1).astype(bool)


@kernel
def _tally(cells: ItemCells, tallies: Array) -> None:
    """Both facts share a word, so that those of a million items stay in the cache."""
    for start, end in cells.spans:
        ids, counts = cells.ids[start:end], cells.counts[start:end]
        for i in range(len(ids)):
            tallies[ids[i] & INDEX] = tallies[ids[i] & INDEX] + 2 | (counts[i] != 1)


def _find_edges(
    column: ItemColumn, ids: Array, n_rows: Array, varies: Array, max_bins: int | None
) -> tuple[Array, Array, Array]:
    """Return the highest value of each bin, and for each of `ids`, how many bins it has, and how many of
    those are below 0. An item that is always 1, which is the usual kind, needs no sorting."""
    sizes, n_bins = np.where(varies, n_rows, 1).astype(np.int64), np.ones(len(ids), np.int32)
    values = np.ones(sizes.sum())
    if varies.any():
        firsts, cursors = starts(sizes), np.full(len(column.features), -1)
        cursors[ids[varies]] = firsts[varies]
        _list_values(column.cells, cursors, values)
        in_threads(lambda half: _sort_runs(values, firsts[half], sizes[half], n_bins[half]), _HALVES)
        spare, allowed = n_bins.sum() - len(ids), max(_SPARE_BINS, int(n_rows.sum()) // _ENTRIES_A_BIN)
        most = np.minimum(n_bins, max_bins - 1) if max_bins else n_bins
        most = np.minimum(most, 2 + sizes * allowed // sizes.sum()) if spare > allowed else most
        values = values[: _keep_edges(values, sizes, most, n_bins, np.empty(most.max() + 1))].copy()
    return values, n_bins, np.add.reduceat(values < 0, starts(n_bins), dtype=np.int32)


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
def _bin_entries(
    data: SparseDataset, cells: ItemCells, lookup: Array, row_starts: Array, sizes: Array
) -> None:
    """Fill in one stripe. `lookup` (ids,) has twice the first bin of each of its items, plus 1 if the item
    has values other than 1. The entries of those are counted in `sizes` (bins,)."""
    bins, varies = data.bins, False
    for code in lookup:
        varies |= code != UNREAD and code & 1
    for row in range(len(cells.spans)):
        span, end = slice(cells.spans[row, 0], cells.spans[row, 1]), np.uint64(row_starts[row])
        ids, counts = cells.ids[span], cells.counts[span]
        for i in range(len(ids)):  # To spare a branch, every entry is written, and the end advances or not.
            code = lookup[ids[i] & INDEX]
            bins[end] = i if varies else code >> 1
            end += np.uint64(code != UNREAD)
        row_starts[row + 1], own = end, bins[row_starts[row] : end]
        for k in range(len(own) if varies else 0):
            code, value = lookup[ids[own[k]] & INDEX], counts[own[k]]
            own[k] = at = _bin_of(data, code >> 1, value) if code & 1 else code >> 1
            sizes[at & INDEX] += code & 1


@inlined
def _bin_of(data: SparseDataset, first: int, value: float) -> int:
    at, size = first & INDEX, data.items[data.item_of[first & INDEX] & INDEX].stop_bin - first
    while size > 1:
        at += (size >> 1) * (data.bounds[HIGHEST, at + (size >> 1) - 1 & INDEX] < value)
        size -= size >> 1
    data.bounds[LOWEST, at & INDEX] = min(data.bounds[LOWEST, at & INDEX], value)
    return at


@kernel
def _transpose(row_starts: Array, bins: Array, cursors: Array, rows: Array) -> None:
    for row in range(len(row_starts) - 1):
        for at in bins[row_starts[row] : row_starts[row + 1]]:
            rows[np.uint64(cursors[at])] = row
            cursors[at] += 1
