"""Sorts that kernels can use without allocating. A key is an integer with an index in its low half."""

import numpy as np

from service.engine.jit import Array, inlined, subroutine

INDEX_BITS = 31
INDEX = (1 << INDEX_BITS) - 1  # A masked index is known not to be negative, which spares numba a test.
_DIGIT_BITS = 10
MOST_DIGITS = 2**_DIGIT_BITS
_RADIX_FROM = 40  # keys
_MAGNITUDE = 2**63 - 1


@inlined
def ordered_bits(value: float) -> int:
    """An integer that sorts as the value does. Both zeros give 0, and round numbers have clear low bits."""
    bits = np.float64(value).view(np.int64)
    return int(-(bits & _MAGNITUDE) if bits < 0 else bits)


@inlined
def order_key(value: float, index: int) -> int:
    return (ordered_bits(value) >> 1) + 2**62 & ~INDEX | index


@inlined
def sort_order(order: Array, count: int) -> None:
    """Sort the first `count` keys of `order` (2 * count + MOST_DIGITS,), whose rest is working space."""
    radix_sort(order[:count], INDEX_BITS, order[count:], order[2 * count :])


@subroutine
def sort_keys(keys: Array) -> None:
    """Shell sort, which is quick on the usual few keys."""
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
def radix_sort(keys: Array, shift: int, spare: Array, counts: Array) -> None:
    """Sort `keys` (n,) by their bits from `shift` up, using `spare` (n,) and `counts` (MOST_DIGITS,)."""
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
    for pair in range(n_pairs):  # Passes come in pairs, so that the last ends in `keys`.
        _sort_by_digit(keys, shift + 2 * pair * bits, counts[: 1 << bits], spare)
        _sort_by_digit(spare[: len(keys)], shift + (2 * pair + 1) * bits, counts[: 1 << bits], keys)


@inlined
def _sort_by_digit(keys: Array, shift: int, counts: Array, ordered: Array) -> None:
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
