"""Make a counted column: a byte a row."""

from typing import Any

import numpy as np

from service.engine.jit import Array, kernel
from service.engine.jit.hashing import scrambled
from service.engine.learn.grower.keys import ordered_bits
from service.engine.learn.grower.ranks import MISSING, MOST_COUNTED, Ranks, code_of

_SLOT_BITS = 12
_SLOTS = 2**_SLOT_BITS


def put_in_bins(ranks: Ranks, index: int, codes: Array, max_bins: int | None) -> bool:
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
    _fill_bins(feature, values, codes, edges, ranks.bins[index], ranks.lowest[index], ranks.highest[index])
    return True


@kernel
def _list_values(values: Array, codes: Array, slots: Array, found: Array) -> int:
    """Counts distinct ordered values in a hash table, but stops once `found` is full."""
    count = 0
    for row in range(len(values)):
        value = values[row] + 0.0
        slot = scrambled(np.uint64(ordered_bits(value))) >> np.uint64(64 - _SLOT_BITS)
        while slots[slot] != value and not np.isnan(slots[slot]):
            slot = (slot + np.uint64(1)) % np.uint64(_SLOTS)
        if slots[slot] != value and code_of(value, True, codes) < 0:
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
        if code_of(ascending[i], True, codes) < 0:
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
def _fill_bins(
    feature: Any, values: Array, codes: Array, edges: Array, bins: Array, lowest: Array, highest: Array
) -> None:
    is_ordered, first, has_missing = feature["is_ordered"], len(codes), False
    for bin_ in range(first, MOST_COUNTED):
        lowest[bin_] = highest[bin_] = edges[bin_ - first]
    for row in range(len(values)):
        value = values[row]
        code = code_of(value, is_ordered, codes)
        if code < 0:
            below = 0
            for step in (128, 64, 32, 16, 8, 4, 2, 1):
                below += step * (edges[np.uint64(below + step - 1)] < value)
            code = first + below
            lowest[np.uint64(code)] = min(lowest[np.uint64(code)], value)
        has_missing |= code == MISSING
        bins[row] = code
    feature["has_missing"] = has_missing
