"""Where a large node's rows go in a two-way split, in two bits a row, so that it stays in the cache.

Each 32 rows have two words: their sides, and how many rows before them went right.
"""

import numpy as np

from service.engine.jit import Array, inlined, subroutine
from service.engine.learn.grower.keys import INDEX
from service.engine.learn.grower.machine import count_ones

PACKED_FROM = 1_500_000  # rows; fewer are as quick to look up whole


@subroutine
def pack_moves(sides: Array, words: Array) -> None:
    n_right = 0
    for pair in range((len(sides) + 31) // 32):
        own, bits = sides[32 * pair :][:32], 0
        for i in range(len(own)):
            bits |= own[i] << i
        words[2 * pair], words[2 * pair + 1] = bits, n_right
        n_right += count_ones(bits)


@inlined
def packed_move(words: Array, old: int, start: int, middle: int) -> int:
    """A row's new position. The right child begins at `middle`."""
    pair, shift = (old - start >> 5) * 2 & INDEX, old - start & 31
    bits = int(np.int64(words[pair]))
    n_right = words[pair + 1] + count_ones(bits & (1 << shift) - 1)
    left = old - n_right
    return int(left + (middle + n_right - left & -(bits >> shift & 1)))
