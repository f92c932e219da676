"""The walk of `lookup` for rows with items. A batch's items stay 0, and only its entries are written."""

import numpy as np

from service.engine.data.sparse import UNREAD, ItemCells, SparseRows
from service.engine.jit import Array, Bound, in_threads, kernel
from service.engine.tree.lookup import NULL, NUMBER, Batch, Lookup, new_batch, walk_batches
from service.engine.tree.packed import Packed

_TASK_BATCHES = 64  # A thread's task clears its own batch first, which takes as long as walking a few.


def predict_sparse(packed: Packed, lookup: Lookup, sources: Array, rows: SparseRows, outputs: Array) -> None:
    """Fill the zeroed `outputs` (rows, outputs). `sources` locate the dense ones of `lookup.features`."""
    positions = np.full(rows.width + 1, UNREAD)  # UNREAD indexes the last.
    positions[lookup.features] = np.arange(len(lookup.features))
    writers = []
    for column in rows.items:
        own = positions[column.features]
        if len(tested := own[own != UNREAD]):
            writers.append(Bound(_write, column.cells, own, tested, np.isnan(rows.dense[:, column.source])))
    walk, size = Bound(_walk, packed, lookup, sources), lookup.n_rows * _TASK_BATCHES

    def task(start: int) -> None:
        batch = new_batch(packed, lookup)
        batch.values[:], batch.codes[:] = 0.0, NUMBER
        for first in range(start, min(start + size, len(rows)), lookup.n_rows):
            for write in writers:
                write(first, batch, True)
            walk(first, outputs[first : first + lookup.n_rows], batch)
            for write in writers:
                write(first, batch, False)

    in_threads(task, range(0, len(rows), size))


@kernel
def _walk(packed: Packed, lookup: Lookup, sources: Array, first: int, outputs: Array, batch: Batch) -> None:
    walk_batches(packed, lookup, sources, first, outputs, batch)


@kernel
def _write(
    cells: ItemCells,
    positions: Array,
    tested: Array,
    is_null: Array,
    first: int,
    batch: Batch,
    is_writing: bool,
) -> None:
    """Write the items of the rows from `first` on into the batch, or else put back its zeros.

    `positions` (ids,) has each item's place in `Lookup.features`, and `tested` lists those that have one.
    """
    n_rows = len(batch.nodes)
    for i in range(min(n_rows, len(is_null) - first)):
        if is_null[first + i]:
            for position in tested:
                batch.values[position * n_rows + i] = np.nan if is_writing else 0.0
                batch.codes[position * n_rows + i] = NULL if is_writing else NUMBER
        for entry in range(cells.spans[first + i, 0], cells.spans[first + i, 1]):
            position = positions[cells.ids[entry]]
            if position != UNREAD:
                batch.values[position * n_rows + i] = cells.counts[entry] * is_writing
