"""Bin a column: a byte a row, which holds the rank of its value, or of its value's range."""

import numpy as np

from service.engine.jit import Array, inlined, kernel
from service.engine.jit.hashing import scrambled
from service.engine.learn.grower.sorting import ordered_bits

MISSING = 0  # the code of a null
MOST_BINS = 256
LOWEST, HIGHEST = range(2)  # the rows of a column's bounds

_SLOT_BITS = 12
_SLOTS = 2**_SLOT_BITS


@inlined
def code_of(value: float, is_ordered: bool, codes: Array) -> int:
    """The rank of a null, a level or a special value; -1 for an ordered value. `codes` are the values."""
    if not is_ordered:
        return MISSING if np.isnan(value) else int(value) + 1
    for code in range(1, len(codes)):
        if codes[code] == value:
            return code
    return MISSING if np.isnan(value) else -1


def find_edges(values: Array, codes: Array, max_bins: int | None) -> Array:
    """The highest ordered value of each bin. With no `max_bins`, each value has a bin, up to MOST_BINS."""
    edges = np.empty(MOST_BINS)
    if max_bins:
        return edges[: quantile_edges(np.sort(values), codes, min(max_bins, MOST_BINS - len(codes)), edges)]
    return np.sort(edges[: _distinct_values(values, codes, np.full(_SLOTS, np.nan), edges)])


@kernel
def _distinct_values(values: Array, codes: Array, slots: Array, found: Array) -> int:
    """List ordered `values` (rows,) in `found` until it is full. `slots` (_SLOTS,) is an empty hash table."""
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
def quantile_edges(ascending: Array, codes: Array, most: int, edges: Array) -> int:
    """Bins of `ascending` (rows,) that never part equal values. Each takes its share of the rows left."""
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
def fill_bins(
    values: Array, is_ordered: bool, codes: Array, edges: Array, bins: Array, bounds: Array
) -> bool:
    """Fill `bins` (rows,), and `bounds` (2, MOST_BINS) with the values that each ordered bin spans.
    Returns whether any of the `values` (rows,) is missing."""
    lowest, highest, has_missing = bounds[LOWEST], bounds[HIGHEST], False
    for at in range(MOST_BINS):
        lowest[at] = highest[at] = edges[at] if at < len(edges) else np.inf
    for row in range(len(values)):
        value = values[row]
        code = code_of(value, is_ordered, codes)
        if code < 0:
            below = 0
            for step in (128, 64, 32, 16, 8, 4, 2, 1):
                below += step * (highest[np.uint64(below + step - 1)] < value)
            code = len(codes) + below
            lowest[np.uint64(below)] = min(lowest[np.uint64(below)], value)
        has_missing |= code == MISSING
        bins[row] = code
    return has_missing
