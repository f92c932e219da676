"""What the rows show of their items: the columns of those that a model tests, and which cells are equal."""

from collections.abc import Sequence

import numpy as np

from service.engine.data.column import Column
from service.engine.data.names import written_name
from service.engine.data.sparse import UNREAD, ItemCells, Rows, SparseRows
from service.engine.data.statistics import MOST_DECIMALS
from service.engine.jit import Array, kernel
from service.engine.jit.hashing import mixed, scrambled

_TENS = 10.0 ** np.arange(MOST_DECIMALS + 1)
_LOW, _HIGH, _DECIMALS, _PRESENT, _POSITIVE = range(5)


def describe_items(columns: Sequence[Column], rows: SparseRows, texts: Sequence[str]) -> list[Column]:
    """Describe the items that `rows` read, whose `texts` are given. `columns` begin with the dense ones.

    An item's bins are up to 0, above 0, and missing. It has no percentiles, which keeps a model small.
    """
    found = np.tile([np.inf, -np.inf, 0, 0, 0], (rows.width, 1))
    nulls = {own.source: int(np.isnan(rows.dense[:, own.source]).sum()) for own in rows.items}
    for own in rows.items:
        _summarise(own.cells, own.features, found)
    described = []
    summaries = found[rows.dense.shape[1] :].tolist()
    for source, text, summary in zip(rows.read_items()[0].tolist(), texts, summaries, strict=True):
        (low, high, decimals, present, positive), missing = summary, nulls[source]
        if present < len(rows) - missing or not present:
            low, high = min(low, 0.0), max(high, 0.0)
        column = Column(
            name=written_name(columns[source].name, text),
            type="numeric",
            source=columns[source].name,
            item=text,
            low=low,
            high=high,
            decimals=int(decimals) if decimals <= MOST_DECIMALS else None,
            missing_rate=missing / len(rows),
            edges=[0.0],
            counts=[len(rows) - missing - int(positive), int(positive), missing],
        )
        described.append(column)
    return described


def cell_hashes(cells: ItemCells, sizes: Array) -> Array:
    """Return a number for each cell, equal for cells with the same ids and counts, and NaN for a null."""
    hashes = np.empty(len(sizes))
    _hash(cells, hashes)
    hashes[np.isnan(sizes)] = np.nan
    return hashes


def row_keys(values: Rows) -> list[Array]:
    """Return arrays in all of which two rows are equal only if they are copies, with all their items."""
    if not isinstance(values, SparseRows):
        return list(values.T)
    places = range(values.dense.shape[1]) if values.places is None else values.places.tolist()
    keys = dict(zip(places, values.dense.T, strict=True))
    return [*(keys | {own.source: cell_hashes(own.cells, keys[own.source]) for own in values.items}).values()]


@kernel
def _summarise(cells: ItemCells, features: Array, found: Array) -> None:
    """Add each entry that is read to its feature's row of `found` (width, 5)."""
    for row in range(len(cells.spans)):
        for entry in range(np.uint64(cells.spans[row, 0]), np.uint64(cells.spans[row, 1])):
            at = features[np.uint32(cells.ids[entry])]
            if at != UNREAD:
                count = np.float64(cells.counts[entry])
                found[at, _LOW], found[at, _HIGH] = min(found[at, _LOW], count), max(found[at, _HIGH], count)
                found[at, _PRESENT] += 1
                found[at, _POSITIVE] += count > 0
                while count != np.rint(count) and found[at, _DECIMALS] <= MOST_DECIMALS:
                    scale = _TENS[int(found[at, _DECIMALS])]
                    if np.rint(count * scale) / scale == count:
                        break
                    found[at, _DECIMALS] += 1


@kernel
def _hash(cells: ItemCells, hashes: Array) -> None:
    """Fill `hashes` (rows,). A sum does not depend on the items' order."""
    for row in range(len(hashes)):
        total = np.uint64(0)
        for entry in range(np.uint64(cells.spans[row, 0]), np.uint64(cells.spans[row, 1])):
            total += mixed(np.float64(cells.counts[entry]).view(np.uint64), cells.ids[entry])
        hashes[row] = scrambled(total) >> np.uint64(11)
