"""A faster way through many shallow trees: each split is applied to thousands of rows, a byte for each.

A value is first binned by its feature's thresholds. As in QuickScorer (Lucchese et al. 2015), every split
then looks at every row, which takes no branch and no indexed load, so the compiler vectorises it.

A node's default child is the one that nulls take. A row's place in a tree is the leaf that it would reach by
default children alone. So a split need only move the rows that go elsewhere: one move for each range of bins.
"""

from typing import NamedTuple

import numpy as np

from service.engine.jit import Array, allocating_kernel, inlined, subroutine
from service.engine.tree.lookup import ABOVE, NULL, NUMBER, Lookup, find_key, read_rows
from service.engine.tree.packed import Packed, apply_link, first_score

BATCH_ROWS = 2048  # A move needs a long loop to repay its set-up.
_READ_ROWS = 256  # Values are eight times the size of bins, so fewer of them fit in the cache.
_LINE = 7  # thresholds that `_bin` searches at once
_MOVE_COST, _THRESHOLD_COST = 0.015, 0.03  # for one row, where a step of the walk in `lookup` costs 1

# The rows at the leaf `origin` whose bins in `column` are in [low, low + span] move to the leaf `target`.
_MOVE = np.dtype([("column", "u4"), ("low", "u1"), ("span", "u1"), ("origin", "u1"), ("target", "u1")])


class Binned(NamedTuple):
    """A column of bins is a feature with as many of its thresholds as fit in a byte. The low bins are the
    ranges between those thresholds. The highest are for a null, and then for each of the feature's keys."""

    positions: Array  # of each column's feature, in `Lookup.features`
    thresholds: Array  # (n, _LINE), column by column, padded with infinity
    first_thresholds: Array  # for each column, and one past the last
    moves: Array  # parents first
    outputs: Array  # (outputs, leaves)
    trees: Array  # (trees + 1, 2): each tree's first move and first leaf
    starts: Array  # the leaf at which each tree's rows start


def build_binned(packed: Packed, lookup: Lookup) -> Binned | None:
    """Return None if the trees do not fit in bytes, or need `follow`, or are quicker to walk."""
    is_leaf, firsts = packed.nodes["n_children"] == 0, lookup.steps["table"].astype(np.int64)
    leaves, inner = np.flatnonzero(is_leaf), np.flatnonzero(~is_leaf)
    edges, n_keys = np.append(packed.roots, len(is_leaf)), np.diff(lookup.first_keys)
    first_leaves = np.searchsorted(leaves, edges)
    if not len(inner) or np.diff(first_leaves).max() > 256 or n_keys.max() > 253:
        return None
    # A node's codes stand for consecutive ranges of bins. A run of codes that share a child is one move.
    starts_run = lookup.table != np.roll(lookup.table, 1)
    starts_run[firsts] = True
    runs = np.flatnonzero(starts_run)
    owners, children = np.searchsorted(firsts, runs, "right") - 1, lookup.table[runs]
    if not is_leaf[owners[children == owners]].all():
        return None

    places = defaults = lookup.table[firsts + NULL * ~is_leaf]
    while not is_leaf[places].all():
        places = places[places]
    places = np.searchsorted(leaves, places) - np.repeat(first_leaves[:-1], np.diff(edges))

    columns, bins = np.zeros((2, len(is_leaf)), np.int64)
    columns[inner], bins[inner], by_column = _columns(lookup, inner, 254 - n_keys)
    codes, widths = runs - firsts[owners], np.diff(firsts, append=len(lookup.table))
    lows = np.select([codes == NUMBER, codes == ABOVE], [0, bins[owners] + 1], 256 - widths[owners] + codes)
    spans = (np.roll(lows, -1) - lows - 1) % 256
    moves = np.rec.fromarrays([columns[owners], lows, spans, places[owners], places[children]], _MOVE)
    is_move = children != defaults[owners]
    trees = np.column_stack([np.searchsorted(owners[is_move], edges), first_leaves])
    outputs = np.ascontiguousarray(packed.output[leaves].T)
    binned = Binned(*by_column, np.asarray(moves)[is_move], outputs, trees, places[packed.roots])
    cost = _MOVE_COST * len(binned.moves) + _THRESHOLD_COST * binned.thresholds.size
    return binned if cost < lookup.sweeps[:, 0].sum() else None


def _columns(lookup: Lookup, inner: Array, room: Array) -> tuple[Array, Array, tuple[Array, Array, Array]]:
    """Return each inner node's column, and the bin just below its threshold; then `Binned`'s first fields.

    `room` is the number of thresholds that a column of each feature can hold.
    """
    distinct, ranks = np.unique(lookup.steps["threshold"][inner], return_inverse=True)
    tested = lookup.steps["offset"][inner].astype(np.int64) // lookup.n_rows
    pairs, own = np.unique(tested * len(distinct) + ranks, return_inverse=True)
    positions, ranks = np.divmod(pairs, len(distinct))
    bins = (np.arange(len(pairs)) - np.searchsorted(positions, positions)) % room[positions]
    columns, lines = np.cumsum(bins == 0) - 1, np.cumsum(bins % _LINE == 0) - 1
    thresholds = np.full((lines[-1] + 1, _LINE), np.inf)
    thresholds[lines, bins % _LINE] = distinct[ranks]
    first_thresholds = np.append(lines[bins == 0], len(thresholds))
    return columns[own], bins[own], (positions[bins == 0], thresholds, first_thresholds)


@allocating_kernel
def predict_binned(
    packed: Packed, lookup: Lookup, binned: Binned, sources: Array, first_row: int, outputs: Array
) -> bool:
    """Take and return what `predict_by_lookup` does."""
    values = _padded(len(lookup.features) + 1, _READ_ROWS, np.float64)
    bins = _padded(len(binned.positions) + 1, BATCH_ROWS, np.uint8)
    counts, is_valid = _padded(1, _READ_ROWS, np.int64)[0], True
    for first in range(0, len(outputs), BATCH_ROWS):
        batch = outputs[first : first + BATCH_ROWS]
        for start in range(0, len(batch), _READ_ROWS):
            count = min(_READ_ROWS, len(batch) - start)
            is_valid &= read_rows(sources, first_row + first + start, count, values)
            _bin_columns(lookup, binned, values, counts[:count], bins, start)
        _score(packed, binned, bins, np.zeros((len(packed.base), len(batch))), batch)
    return is_valid


@allocating_kernel
def _padded(n_rows: int, width: int, kind: type) -> Array:
    """Allocate rows that start on a cache line, so that no vector spans two, and do not compete for one."""
    memory: Array = np.empty(n_rows * (width + 64) + 64, kind)
    stride, skipped = width + 64 // memory.itemsize, -np.int64(memory.ctypes.data) % 64 // memory.itemsize
    return memory[skipped : skipped + n_rows * stride].reshape(n_rows, stride)


@subroutine
def _bin_columns(lookup: Lookup, binned: Binned, values: Array, counts: Array, bins: Array, at: int) -> None:
    """Bin n rows of `values` (features, rows) into `bins[:, at:]`. `counts` (n,) is scratch space."""
    for column in range(len(binned.positions)):
        position = binned.positions[column]
        keys = lookup.keys[lookup.first_keys[position] : lookup.first_keys[position + 1]]
        lines = binned.thresholds[binned.first_thresholds[column] : binned.first_thresholds[column + 1]]
        _bin(values[position, : len(counts)], lines, keys, counts, bins[column, at:])


@inlined
def _bin(values: Array, thresholds: Array, keys: Array, counts: Array, bins: Array) -> None:
    null = 255 - len(keys)
    for i in range(len(values)):
        counts[i] = null if np.isnan(values[i]) else 0
    for k in range(len(thresholds)):
        t = thresholds[k]
        lower, median, upper = (t[0], t[1], t[2]), t[3], (t[4], t[5], t[6])
        for i in range(len(values)):  # This is a binary search that stays in registers.
            value = values[i]
            low, middle, high = upper if value > median else lower
            last = high if value > middle else low
            counts[i] += 4 * (value > median) + 2 * (value > middle) + (value > last)
    for i in range(len(values)):
        bins[i] = counts[i]
    for i in range(len(values) if len(keys) else 0):
        key = find_key(keys, values[i])
        if key >= 0:
            bins[i] = null + 1 + key


@subroutine
def _score(packed: Packed, binned: Binned, bins: Array, scores: Array, outputs: Array) -> None:
    """`bins` is (columns + 1, rows or more), whose last row is scratch. `scores` (scores, rows) is zeroed."""
    n_rows, leaf_outputs = len(outputs), binned.outputs
    places = bins[-1, : n_rows + -n_rows % 64]  # Whole vectors are quicker, though the last rows are junk.
    for tree in range(len(packed.roots)):
        for i in range(len(places)):
            places[i] = binned.starts[tree]
        for index in range(binned.trees[tree, 0], binned.trees[tree + 1, 0]):
            move = binned.moves[index]
            _move(bins[move.column], move.low, move.span, move.origin, move.target, places)
        for k in range(len(leaf_outputs)):
            own, added = scores[first_score(packed, tree) + k], leaf_outputs[k, binned.trees[tree, 1] :]
            for i in range(n_rows):
                own[i] += added[places[i]]
    for i in range(n_rows):
        for k in range(len(scores)):
            outputs[i, k] = scores[k, i]
        apply_link(packed, outputs[i])


@inlined
def _move(bins: Array, low: int, span: int, origin: int, target: int, places: Array) -> None:
    for i in range(len(places)):
        place = places[i]
        places[i] = target if (place == origin) & (np.uint8(bins[i] - low) <= span) else place
