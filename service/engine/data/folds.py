"""Which rows are held out. Stored models redo their split, so these results must never change.

With `groups`, a group is drawn as one row would be, and has the class of its first row.
"""

import numpy as np

from service.engine.jit import Array, inlined, kernel
from service.engine.jit.hashing import mixed


def assign_folds(y: Array, is_classes: bool, k: int, seed: int, groups: Array | None = None) -> Array:
    """Each row's fold. Folds differ by at most one row in size, and in the size of each class."""
    if groups is not None:
        _, firsts, places = np.unique(groups, return_index=True, return_inverse=True)
        return np.asarray(assign_folds(y[firsts], is_classes, k, seed)[places])
    return np.asarray(_places(y, is_classes, seed) % k)


def hold_out(y: Array, is_classes: bool, fraction: float, seed: int, groups: Array | None = None) -> Array:
    """Marks that share of each class, to the nearest row, but never the whole of one."""
    if groups is not None:
        _, firsts, places = np.unique(groups, return_index=True, return_inverse=True)
        return np.asarray(hold_out(y[firsts], is_classes, fraction, seed)[places])
    strata = _strata(y, is_classes)
    sizes = np.bincount(strata)
    wanted = np.minimum(np.floor(sizes * fraction + 0.5).astype(np.int64), np.maximum(sizes - 1, 0))
    held = np.empty(len(y), np.bool_)
    _draw(strata, sizes, wanted, np.uint64(seed % 2**64), held)
    return held


def _strata(y: Array, is_classes: bool) -> Array:
    return y.astype(np.int64) if is_classes else np.zeros(len(y), np.int64)


def _places(y: Array, is_classes: bool, seed: int) -> Array:
    """Each row's place when the classes are laid end to end, each one shuffled."""
    strata = _strata(y, is_classes)
    sizes = np.bincount(strata)
    rows, places = np.empty(len(y), np.int64), np.empty(len(y), np.int64)
    _shuffle(strata, np.cumsum(sizes) - sizes, np.zeros_like(sizes), np.uint64(seed % 2**64), rows)
    places[rows] = np.arange(len(y))
    return places


@inlined
def _below(bound: int, seed: np.uint64, row: int) -> int:
    """A number in `[0, bound)` from SplitMix64's hash of the row."""
    bits = mixed(seed * np.uint64(0xD1342543DE82EF95), row)
    return int(np.int64(((bits >> np.uint64(32)) * np.uint64(bound)) >> np.uint64(32)))


@kernel
def _shuffle(strata: Array, firsts: Array, filled: Array, seed: np.uint64, rows: Array) -> None:
    """Fisher-Yates, inside out, within each stratum."""
    for row in range(len(strata)):
        first, count = firsts[strata[row]], filled[strata[row]]
        swap = first + _below(count + 1, seed, row)
        rows[first + count] = rows[swap]
        rows[swap] = row
        filled[strata[row]] += 1


@kernel
def _draw(strata: Array, left: Array, wanted: Array, seed: np.uint64, held: Array) -> None:
    """Selection sampling (Knuth's Algorithm S) within each stratum."""
    for row in range(len(strata)):
        stratum = strata[row]
        held[row] = _below(left[stratum], seed, row) < wanted[stratum]
        wanted[stratum] -= held[row]
        left[stratum] -= 1
