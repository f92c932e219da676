"""Integers that sort as floats do, with an index in their low half."""

import numpy as np

from service.engine.jit import Array, inlined, subroutine

INDEX_BITS = 31
FLAG = 1 << INDEX_BITS
INDEX = FLAG - 1
_DIGIT_BITS = 10
MOST_DIGITS = 2**_DIGIT_BITS
_RADIX_FROM = 40  # keys
_MAGNITUDE = 2**63 - 1


@inlined
def ordered_bits(value: float) -> int:
    """Both zeros give 0, and a round number keeps its low bits clear whatever its sign."""
    bits = np.float64(value).view(np.int64)
    return int(-(bits & _MAGNITUDE) if bits < 0 else bits)


@inlined
def order_key(value: float, index: int) -> int:
    return (ordered_bits(value) >> 1) + 2**62 & ~INDEX | index


@inlined
def sort_order(order: Array, count: int) -> None:
    """Sort the first `count` keys, using the rest of the array as room."""
    _sort_by_high_bits(order[:count], INDEX_BITS, order[count:], order[2 * count :])


@inlined
def first_of_rank(entries: Array, rank: int) -> int:
    """How many entries have a lower one."""
    first, last = 0, len(entries)
    while first < last:
        probe = (first + last) // 2
        first, last = (probe + 1, last) if entries[probe] >> 32 < rank else (first, probe)
    return first


@subroutine
def sort_keys(keys: Array) -> None:
    """Shell sort: in place, so kernels can use it without allocating, and quick on the usual few keys."""
    gap = 1
    while gap * 4 < len(keys):
        gap = gap * 9 // 4 + 1
    while gap > 0:
        for i in range(gap, len(keys)):
            key, hole = keys[i], i
            while hole >= gap and keys[hole - gap] > key:
                keys[hole] = keys[hole - gap]
                hole -= gap
            keys[hole] = key
        gap = (gap * 4 - 1) // 9


@subroutine
def sort_by_rank(ranks: Array, ids: Array, start: int, entries: Array, spare: Array, counts: Array) -> None:
    """Make the entries of the rows in `ids`, whose positions begin at `start`."""
    for i in range(len(ids)):
        entries[i] = np.int64(ranks[ids[i]]) << 32 | (start + i)
    _sort_by_high_bits(entries, 32, spare, counts)


@subroutine
def _sort_by_high_bits(keys: Array, shift: int, spare: Array, counts: Array) -> None:
    """A radix sort. Its passes come in pairs, so that the last ends in `keys`."""
    if len(keys) < _RADIX_FROM:
        sort_keys(keys)
        return
    used, width = 0, 1
    for i in range(len(keys)):
        used |= keys[i] >> shift
    while used >> width:
        width += 1
    n_pairs = -(-width // (2 * _DIGIT_BITS))
    bits = -(-width // (2 * n_pairs))
    for pair in range(n_pairs):
        _spread(keys, shift + 2 * pair * bits, counts[: 1 << bits], spare)
        _spread(spare[: len(keys)], shift + (2 * pair + 1) * bits, counts[: 1 << bits], keys)


@inlined
def _spread(keys: Array, shift: int, counts: Array, ordered: Array) -> None:
    mask, total = (len(counts) - 1) & INDEX, 0
    for digit in range(len(counts)):
        counts[digit] = 0
    for i in range(len(keys)):
        counts[keys[i] >> shift & mask] += 1
    for digit in range(len(counts)):
        counts[digit], total = total, total + counts[digit]
    for i in range(len(keys)):
        digit = keys[i] >> shift & mask
        ordered[counts[digit] & INDEX] = keys[i]
        counts[digit] += 1
