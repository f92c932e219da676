"""Count the items that rows read from their stored entries, and tell a real difference from luck."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from service.engine.data.sparse import UNREAD, ItemColumn, SparseRows
from service.engine.jit import Array
from service.engine.tree.nodes import spans

_BLOCK_ENTRIES = 1 << 18
_FALSE_ALARMS = 0.001  # the chance that luck sets any of a column's items apart
_LUCK_OF_MEAN = 44  # the 99.9% point of chi-squared, times 4 for cells that differ widely in size


class Entries(NamedTuple):
    rows: Array
    features: Array


def entries_of(column: ItemColumn) -> Iterator[Entries]:
    """Yield the entries above 0 of the items that are read, for a block of rows at a time."""
    firsts, stops = column.cells.spans.T
    sizes = stops - firsts
    breaks = np.flatnonzero(np.diff(sizes.cumsum() // _BLOCK_ENTRIES)) + 1
    for block in np.split(np.arange(len(sizes)), breaks):
        rows, places = block.repeat(sizes[block]), spans(firsts[block], sizes[block])
        features = column.features[column.cells.ids[places]]
        read = np.flatnonzero((features != UNREAD) & (column.cells.counts[places] > 0))
        yield Entries(rows[read], features[read])


def item_histograms(values: SparseRows) -> dict[int, list[int]]:
    """Return each item's rows in its bins (up to 0, above 0, null), by its feature."""
    found = {}
    for own in values.items:
        above = np.zeros(values.width, np.int64)
        for block in entries_of(own):
            above += np.bincount(block.features, minlength=values.width)
        n_null = int(np.isnan(values.dense[:, own.source]).sum())
        for at in own.features[own.features != UNREAD].tolist():
            found[at] = [len(values) - n_null - int(above[at]), int(above[at]), n_null]
    return found


def is_beyond_luck(first: Array, second: Array, n_tries: int) -> Array:
    """Whether two samples' counts (..., 2) differ by more than the luckiest of so many pairs would.

    This is a G-test with Chernoff's bound on its tail, which holds for rare items too.
    """
    surprise = _entropy(first + second) - _entropy(first) - _entropy(second)
    return np.asarray(surprise > np.log(2 * n_tries / _FALSE_ALARMS))


def psi_of_mean(was: float, now: float, cells: Array) -> float:
    """Measure a change in the tested items of an average cell, or return 0 if so few `cells` (2,) explain it.

    Thousands of rare items can all vanish, as when they are renamed, while none has a high PSI of its own.
    """
    if not was:
        return 0.0
    ratio = max(now, min(0.5 / cells[1], was)) / was
    psi = float((ratio - 1) * np.log(ratio))
    return psi if min(was, 1) * psi > _LUCK_OF_MEAN * (1 / cells).sum() else 0.0


def _entropy(counts: Array) -> Array:
    shares = (counts + 1e-300) / (counts.sum(axis=-1, keepdims=True) + 1e-300)
    return np.asarray(-(counts * np.log(shares)).sum(axis=-1))
