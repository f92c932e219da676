"""Find equal rows by their hashes. Stored models find their groups again, so no hash may ever change."""

from collections.abc import Sequence

import numpy as np

from service.engine.data.frames import Cells
from service.engine.jit import Array, in_threads, kernel
from service.engine.jit.hashing import scrambled
from service.engine.jit.intrinsics import AHEAD, prefetch

_BLOCK = 32_768  # rows that are hashed together, in the processor's cache


def first_copies(columns: Sequence[Array]) -> Array:
    """Return the first row that equals each row. Once a row is unique, its other columns are skipped."""
    firsts = np.arange(len(columns[0]))
    rows, equal, hashes, start = firsts, firsts, np.zeros(len(firsts), np.uint64), 0
    while start < len(columns) and len(rows):
        _mix_rows(columns[start : 2 * start + 2], rows, hashes)
        equal, start = first_equal(hashes), 2 * start + 2
        is_repeated = equal != np.arange(len(equal))
        is_repeated[equal[is_repeated]] = True
        repeated = np.flatnonzero(is_repeated)
        rows, hashes, equal = rows[repeated], hashes[repeated], rows[equal[repeated]]
    firsts[rows] = equal
    return firsts


def _mix_rows(columns: Sequence[Array], rows: Array, hashes: Array) -> None:
    def mix_block(start: int) -> None:
        block = slice(start, start + _BLOCK)
        for values in columns:
            mix(number_bits(values[block if len(values) == len(rows) else rows[block]]), hashes[block])

    in_threads(mix_block, range(0, len(rows), _BLOCK))


def number_bits(values: Cells) -> Array:
    """Nulls and zeros each get one bit pattern."""
    return np.asarray((np.fmin(values, np.inf, dtype=float) + 0.0).view(np.uint64))


def first_equal(hashes: Array) -> Array:
    firsts = np.empty(len(hashes), np.int64)
    _look_up(
        np.require(hashes, None, ["C", "W"]), np.full(2 << len(hashes).bit_length(), -1, np.int32), firsts
    )
    return firsts


@kernel
def mix(bits: Array, hashes: Array) -> None:
    """Mix a column's `bits` into the rows' `hashes`. Both are (n_rows,)."""
    for row in range(len(bits)):
        hashes[row] = scrambled(hashes[row] ^ bits[row])


@kernel
def _look_up(hashes: Array, slots: Array, firsts: Array) -> None:
    """Fill `firsts` (n_rows,) with the first row of each hash. `slots` (2**k,) is an empty hash table."""
    for row in range(len(hashes)):
        prefetch(slots, np.int64(hashes[min(row + AHEAD, len(hashes) - 1)]) & (len(slots) - 1))
        slot = np.int64(hashes[row]) & (len(slots) - 1)
        while slots[slot] >= 0 and hashes[slots[slot]] != hashes[row]:
            slot = (slot + 1) & (len(slots) - 1)
        if slots[slot] < 0:
            slots[slot] = row
        firsts[row] = slots[slot]
