"""Encoded rows that have items. Only a block of them at a time is ever dense."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from service.engine.jit import Array, kernel

UNREAD = -1  # the feature of an item that no column of the matrix holds

_BLOCK_CELLS = 1 << 21


class ItemCells(NamedTuple):
    """A column's cells as compressed rows. A selection of rows shares its entries with the whole."""

    spans: Array  # (rows, 2) int64: where each row's entries start and end. A null cell has none.
    ids: Array  # (entries,) int32, distinct within a row
    counts: Array  # (entries,) finite and not 0: float64, or float32 if all are whole numbers

    def take(self, rows: Array | slice) -> "ItemCells":
        return self._replace(spans=np.ascontiguousarray(self.spans[rows]))


class ItemColumn(NamedTuple):
    source: int  # the dense column that has each cell's number of items, or NaN for a null
    cells: ItemCells
    features: Array  # (ids,) int32: the column of the matrix that each item is, or UNREAD


@dataclass(frozen=True, eq=False)
class SparseRows:
    """A matrix (rows, width): the `dense` columns, and then one for each item that is read. An absent item is
    0, and every item of a null cell is NaN."""

    dense: Array  # (rows, inputs), in Fortran order
    items: tuple[ItemColumn, ...]
    width: int
    places: Array | None = None  # the column of the matrix that each dense one is, if they are not the first

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.dense), self.width

    def __len__(self) -> int:
        return len(self.dense)

    def __getitem__(self, rows: Array | slice) -> "SparseRows":
        items = tuple(own._replace(cells=own.cells.take(rows)) for own in self.items)
        return replace(self, dense=np.asfortranarray(self.dense[rows]), items=items)

    def __array__(self, *_: object, **__: object) -> Array:
        raise TypeError(
            "Rows with items are read by `blocks` or `narrowed`, so that they are never all dense."
        )

    def reading(self, sources: Array, ids: Array) -> "SparseRows":
        """Return the rows whose columns after the dense ones are these items, each an id of its source."""
        n_dense, items = self.dense.shape[1], []
        for own in self.items:
            features, places = (
                np.full(len(own.features), UNREAD, np.int32),
                np.flatnonzero(sources == own.source),
            )
            features[ids[places]] = n_dense + places
            items.append(own._replace(features=features))
        return SparseRows(self.dense, tuple(items), n_dense + len(ids))

    def reading_all(self) -> "SparseRows":
        width, items = self.dense.shape[1], []
        for own in self.items:
            items.append(own._replace(features=np.arange(width, width + len(own.features), dtype=np.int32)))
            width += len(own.features)
        return SparseRows(self.dense, tuple(items), width)

    def read_items(self) -> tuple[Array, Array]:
        """Return the source and the id of each column after the dense ones."""
        sources, ids = np.empty((2, self.width), np.int64)
        for own in self.items:
            read = np.flatnonzero(own.features != UNREAD)
            sources[own.features[read]], ids[own.features[read]] = own.source, read
        return sources[self.dense.shape[1] :], ids[self.dense.shape[1] :]

    def narrowed(self, features: Array) -> "SparseRows":
        """Keep the dense columns, and of the others only these, in this order."""
        sources, ids = self.read_items()
        return self.reading(sources[features - self.dense.shape[1]], ids[features - self.dense.shape[1]])

    def blocks(self) -> Iterator[tuple[slice, Array]]:
        """Yield each block's place and its dense rows, which the next block overwrites."""
        size, n_dense = max(_BLOCK_CELLS // self.width, 1), self.dense.shape[1]
        block = np.zeros((min(size, len(self)), self.width))
        read = [own.features[own.features != UNREAD] for own in self.items]
        for start in range(0, len(self), size):
            rows = slice(start, min(start + size, len(self)))
            dense = block[: rows.stop - start]
            dense[:, slice(n_dense) if self.places is None else self.places] = self.dense[rows]
            for own, features in zip(self.items, read, strict=True):
                _scatter(own, features, start, dense, True)
            yield rows, dense
            for own, features in zip(self.items, read, strict=True):
                _scatter(own, features, start, dense, False)

    def to_dense(self, columns: Array | slice = slice(None)) -> Array:
        """Return these columns of the matrix, in Fortran order. It is for few rows, or few columns."""
        matrix = np.empty((len(self), len(np.arange(self.width)[columns])), order="F")
        for rows, block in self.blocks():
            matrix[rows] = block[:, columns]
        return matrix


Rows: TypeAlias = Array | SparseRows


def blocks(values: Rows) -> Iterator[tuple[slice, Array]]:
    """A dense matrix is one block."""
    return values.blocks() if isinstance(values, SparseRows) else iter([(slice(0, len(values)), values)])


def dense_part(values: Rows) -> Array:
    return values.dense if isinstance(values, SparseRows) else values


@kernel
def _scatter(column: ItemColumn, read: Array, first: int, block: Array, is_writing: bool) -> None:
    """Write the items of the rows from `first` on into `block` (rows, width), or else put back its zeros."""
    spans, ids, counts = column.cells
    for i in range(len(block)):
        if np.isnan(block[i, column.source]):
            for feature in read:
                block[i, feature] = np.nan if is_writing else 0.0
        for entry in range(spans[first + i, 0], spans[first + i, 1]):
            feature = column.features[ids[entry]]
            if feature != UNREAD:
                block[i, feature] = counts[entry] * is_writing
