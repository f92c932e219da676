"""Each column's order, found once and shared by every tree that is grown on the sample.

A value's rank is 0 if it is missing; then come the codes, which have no order (special values, or levels);
then the ordered values. A column with few ranks is *counted*: a byte a row, searched through histograms.
Any other is *sorted*: a list of entries, each `rank << 32 | row`.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from service.engine.compiled import Array, in_threads, inlined, kernel, subroutine
from service.engine.data.column import Column
from service.engine.hashing import scrambled
from service.engine.learn.grower.bulk import NO_BULK, are_same, end_list, find_bulk, n_listed
from service.engine.learn.grower.keys import INDEX, ordered_bits, sort_keys
from service.engine.learn.grower.machine import AHEAD, prefetch

MISSING = 0
MOST_COUNTED = 256
_SLOT_BITS = 12
_SLOTS = 2**_SLOT_BITS
_THREADS_FROM = 100_000  # cells

FEATURE = np.dtype(
    [
        ("is_counted", "?"),
        ("is_ordered", "?"),
        ("has_missing", "?"),
        ("least_gap", "f8"),  # between values that C4.5 cuts
        ("n_levels", "i8"),  # 0 in a numeric column
        ("n_codes", "i8"),  # missing included, so also the first ordered rank
        ("n_bins", "i8"),  # a counted column's ranks
        ("bulk", "i8"),  # the rank that a sorted column does not list, if there is one
        ("bulk_row", "i8"),  # one that has it
        ("first_code", "i8"),  # its place among all columns' codes
        ("first_bin", "i8"),  # and among their bins
    ],
    align=True,
)


class Ranks(NamedTuple):
    """Every array but `codes` has a row for each column. Rows of the other kind are never touched."""

    features: Array
    values: Array
    codes: Array  # each code's value
    entries: Array
    bins: Array
    lowest: Array  # the values that each bin spans
    highest: Array
    by_row: Array  # sorted columns' ranks, if each node is to sort the few that it tries


def rank(
    values: Array, columns: Sequence[Column], max_bins: int | None = None, sort_all: bool = False
) -> Ranks:
    codes = [np.array([np.nan, *_codes(column)], np.float64) for column in columns]
    features = np.zeros(len(columns), FEATURE)
    features["is_ordered"] = [column.type != "categorical" or bool(column.order) for column in columns]
    features["n_levels"] = [len(column.levels) for column in columns]
    features["least_gap"] = [_least_gap(column) for column in columns]
    features["bulk"] = NO_BULK
    features["n_codes"] = [len(own) for own in codes]
    features["first_code"] = np.cumsum(features["n_codes"]) - features["n_codes"]
    ranks = Ranks(
        features,
        np.require(values.T, float, ["C", "W"]),
        np.concatenate(codes),
        np.empty(values.T.shape, np.int64),
        np.empty(values.T.shape, np.uint8),
        np.empty((len(columns), MOST_COUNTED)),
        np.empty((len(columns), MOST_COUNTED)),
        np.empty((0, 0), np.uint32),
    )

    def rank_column(index: int) -> None:
        if sort_all or not _count(ranks, index, codes[index], max_bins):
            _sort(ranks, index, codes[index], NO_BULK if sort_all else find_bulk(ranks.values[index]))

    if values.size >= _THREADS_FROM:
        in_threads(rank_column, range(len(columns)))
    else:
        for index in range(len(columns)):
            rank_column(index)
    features["first_bin"] = np.cumsum(features["n_bins"]) - features["n_bins"]
    return ranks


def with_ranks_by_row(ranks: Ranks) -> Ranks:
    by_row = np.empty(ranks.entries.shape, np.uint32)
    for index in np.flatnonzero(~ranks.features["is_counted"]):
        entries = ranks.entries[index, : n_listed(ranks.entries[index])]
        by_row[index] = max(ranks.features["bulk"][index], 0)
        by_row[index, entries & INDEX] = entries >> 32
    return ranks._replace(by_row=by_row)


def _least_gap(column: Column) -> float:
    """J48's, but less in a column of such small numbers that J48 could not cut it at all."""
    return 1e-5 if column.high is None or column.low is None else min(1e-5, (column.high - column.low) / 1000)


def _codes(column: Column) -> Sequence[float]:
    if column.type != "categorical":
        return sorted(column.special)
    return [] if column.order else range(len(column.levels))


def _count(ranks: Ranks, index: int, codes: Array, max_bins: int | None) -> bool:
    """Make the column a counted one, if its ranks fit in a byte."""
    feature, values = ranks.features[index], ranks.values[index]
    room = MOST_COUNTED - len(codes)
    edges = np.full(MOST_COUNTED, np.inf)
    if not feature["is_ordered"]:
        n_ordered = 0
    elif max_bins and not feature["n_levels"]:
        n_ordered = _find_edges(np.sort(values), codes, min(max_bins, room), edges)
    else:
        n_ordered = _list_values(values, codes, np.full(_SLOTS, np.nan), edges)
    if n_ordered > room:
        return False
    edges.sort()
    feature["is_counted"], feature["n_bins"] = True, len(codes) + n_ordered
    _put_in_bins(feature, values, codes, edges, ranks.bins[index], ranks.lowest[index], ranks.highest[index])
    return True


def _sort(ranks: Ranks, index: int, codes: Array, bulk_row: int) -> None:
    """NumPy sorts integers several times as fast as it argsorts, so the row takes a value's lowest bits."""
    feature, values, entries = ranks.features[index], ranks.values[index], ranks.entries[index]
    row_mask = (1 << len(values).bit_length()) - 1
    count, lost_bits = _make_keys(feature, values, codes, row_mask, bulk_row, entries)
    entries[:count].sort()
    _keys_to_entries(feature, values, row_mask, lost_bits, entries[:count])
    if bulk_row != NO_BULK:  # One of its rows has been sorted, for its rank.
        at = (entries[:count] & INDEX == bulk_row).argmax()
        feature["bulk"], feature["bulk_row"] = entries[at] >> 32, bulk_row
        entries[at : count - 1] = entries[at + 1 : count]
        end_list(entries, count - 1)


@inlined
def _code_of(value: float, is_ordered: bool, codes: Array) -> int:
    """-1 for an ordered value."""
    if np.isnan(value):
        return MISSING
    if not is_ordered:
        return int(value) + 1
    for code in range(1, len(codes)):
        if codes[code] == value:
            return code
    return -1


@kernel
def _list_values(values: Array, codes: Array, slots: Array, found: Array) -> int:
    """Counts distinct ordered values in a hash table, but stops once `found` is full."""
    count = 0
    for row in range(len(values)):
        value = values[row] + 0.0
        slot = scrambled(np.uint64(ordered_bits(value))) >> np.uint64(64 - _SLOT_BITS)
        while slots[slot] != value and not np.isnan(slots[slot]):
            slot = (slot + np.uint64(1)) % np.uint64(_SLOTS)
        if slots[slot] != value and _code_of(value, True, codes) < 0:
            found[count] = slots[slot] = value
            count += 1
            if count == len(found):
                break
    return count


@kernel
def _find_edges(ascending: Array, codes: Array, most: int, edges: Array) -> int:
    """Equal-frequency bins, which never part equal values. Each takes its share of the rows still left."""
    rows = values = 0
    for i in range(len(ascending)):
        if _code_of(ascending[i], True, codes) < 0:
            values += rows == 0 or ascending[i] != ascending[rows - 1]
            ascending[rows] = ascending[i]
            rows += 1
    count = start = i = 0
    while i < rows:
        end = i + 1
        while end < rows and ascending[end] == ascending[i]:
            end += 1
        # Close the bin here if taking this value in would overshoot by more than leaving it falls short.
        overshoots = (i + end - 2 * start) * (most - count) > 2 * (rows - start)
        if i > start and count < most - 1 and (overshoots or values < most - count):
            count, start = count + 1, i
        edges[count] = ascending[i]
        values, i = values - 1, end
    return count + (rows > 0)


@kernel
def _put_in_bins(
    feature: Any, values: Array, codes: Array, edges: Array, bins: Array, lowest: Array, highest: Array
) -> None:
    is_ordered, first, has_missing = feature["is_ordered"], len(codes), False
    for bin_ in range(first, MOST_COUNTED):
        lowest[bin_] = highest[bin_] = edges[bin_ - first]
    for row in range(len(values)):
        value = values[row]
        code = _code_of(value, is_ordered, codes)
        if code < 0:
            below = 0
            for step in (128, 64, 32, 16, 8, 4, 2, 1):
                below += step * (edges[np.uint64(below + step - 1)] < value)
            code = first + below
            lowest[np.uint64(code)] = min(lowest[np.uint64(code)], value)
        has_missing |= code == MISSING
        bins[row] = code
    feature["has_missing"] = has_missing


# Codes sort below the ordered bits of every finite number.
_LOWEST_KEY = -(2**63)
_FIRST_NUMBER = _LOWEST_KEY + 2**52


@kernel
def _make_keys(
    feature: Any, values: Array, codes: Array, row_mask: int, bulk_row: int, keys: Array
) -> tuple[int, bool]:
    is_ordered, bulk, count, lost = feature["is_ordered"], values[bulk_row], 0, 0
    for row in range(len(values)):
        if bulk_row != NO_BULK and row != bulk_row and are_same(values[row], bulk):
            continue
        code = _code_of(values[row], is_ordered, codes)
        key = ordered_bits(values[row]) if code < 0 else _LOWEST_KEY + code * (row_mask + 1)
        lost |= key & row_mask
        keys[count & INDEX] = key & ~row_mask | row
        count += 1
    return count, lost != 0


@kernel
def _keys_to_entries(feature: Any, values: Array, row_mask: int, lost_bits: bool, keys: Array) -> None:
    start, rank = 0, feature["n_codes"] - 1
    while start < len(keys) and keys[start] < _FIRST_NUMBER:
        code = (keys[start] - _LOWEST_KEY) // (row_mask + 1)
        keys[start] = code << 32 | keys[start] & row_mask
        start += 1
    feature["has_missing"] = start > 0 and keys[0] >> 32 == MISSING
    keys, start = keys[start:], 0
    while start < len(keys):
        end, high_bits = start + 1, keys[start & INDEX] | row_mask
        while end < len(keys) and keys[end & INDEX] <= high_bits:
            prefetch(values, keys[min(end + AHEAD, len(keys) - 1) & INDEX] & row_mask)
            end += 1
        if end == start + 1:
            rank += 1
            keys[start & INDEX] = rank << 32 | keys[start & INDEX] & row_mask
        else:
            rank = _rank_run(keys[start:end], values, row_mask, lost_bits, rank)
        start = end


@subroutine
def _rank_run(run: Array, values: Array, row_mask: int, lost_bits: bool, rank: int) -> int:
    """Values that tie in their high bits may differ in those that the row displaced."""
    is_mixed, last = False, -1
    for i in range(len(run)):
        row = run[i] & row_mask
        run[i] = (ordered_bits(values[row & INDEX]) & row_mask if lost_bits else 0) << 32 | row
        is_mixed |= run[i] >> 32 != run[0] >> 32
    if is_mixed:
        sort_keys(run)
    for i in range(len(run)):
        rank += run[i] >> 32 != last
        last = run[i] >> 32
        run[i] = rank << 32 | run[i] & INDEX
    return rank
