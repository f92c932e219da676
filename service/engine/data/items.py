"""A table's column of items as compressed rows, in which each item has an id."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from service.engine.data.item_ids import BAD, can_be_ids, check_entries, numbered, positions
from service.engine.data.sparse import ItemCells
from service.engine.files.cells import UNREADABLE
from service.engine.files.dtypes import widened, with_standard_dtype
from service.engine.files.inference import infer_text_column
from service.engine.files.item_cells import MOST_IN_CELL
from service.engine.files.item_series import Entries, entries_in, items_series, split_texts
from service.engine.jit import Array, kernel
from service.errors import Invalid


@dataclass(frozen=True, eq=False)
class Items:
    """Ids follow the items' order: whole numbers by value, and then other text by code point."""

    cells: ItemCells
    sizes: Array  # (rows,) different items in each cell: NaN for a null, and infinite if it is unreadable
    names: pl.Series  # (ids,) text or integers. Some may be in no cell.

    def take(self, rows: Array) -> "Items":
        """Select ascending `rows`."""
        if len(rows) == len(self.sizes):
            return self
        return replace(self, cells=self.cells.take(rows), sizes=self.sizes[rows])

    def texts(self, ids: Array) -> list[str]:
        return self.names.gather(ids).cast(pl.String).to_list()

    def ids_of(self, texts: Sequence[str]) -> Array:
        """Return each item's id, or -1 if it has none."""
        return positions(pl.Series(texts, dtype=pl.String), self.names)

    def numbered_as(self, other: "Items") -> "Items":
        """Give the items the ids that they have in `other`, and drop those that it lacks."""
        spans, ids, counts = self.cells
        new_ids, is_null = positions(self.names, other.names), np.isnan(self.sizes)
        cells, _ = _compressed(spans, is_null, ids, counts, new_ids, len(other.names))
        return Items(cells, self.sizes, other.names)


def read_items(name: str, cells: pl.Series, separator: str | None) -> Items:
    if not cells.dtype.is_nested():
        _check_not_merged(name, cells, separator)
    if separator and cells.dtype == pl.String and (lists := split_texts(cells, separator)) is not None:
        cells = lists
    entries, faults = entries_in(cells) if cells.dtype.is_nested() else None, []
    if entries is None or (entries.counts is not None and entries.counts.dtype == pl.String):
        entries = entries_in(items_series(cells, separator, lambda row, _: faults.append(row)))
    lengths, is_null, items, given = entries
    check_entries(name, len(items))
    counts = np.empty(0) if given is None else _doubles(with_standard_dtype(given).fill_null(0).to_numpy())
    ends = np.cumsum(lengths)
    found = _items(name, np.column_stack([ends - lengths, ends]), is_null, items, counts)
    found.sizes[faults] = UNREADABLE
    return found


def _check_not_merged(name: str, cells: pl.Series, separator: str | None) -> None:
    """A file's reader takes 101,205 for one number, and gives it as 101205.0 or 101,2050."""
    if separator not in (",", "，", ".") or not cells.count():
        return
    is_padded = cells.dtype == pl.String and cells.str.contains(r"^\d{1,3}[,，.]\d{3}0$").any()
    if (is_padded and infer_text_column(cells).type == "numeric") or (
        cells.dtype == pl.Float64 and cells.fill_nan(None).count()
    ):
        detail = (
            f"`{name}` was read as numbers, since its `separator` is also a sign within a number. "
            "Write its cells as JSON lists, or part the items with another sign, such as `|`."
        )
        raise Invalid("invalid_items", detail, field=name)


def is_sparse_matrix(cells: Any) -> bool:
    return hasattr(cells, "tocsr")


def matrix_items(name: str, matrix: Any) -> Items:
    """Read a SciPy matrix. One that is already in the form of `ItemCells` is shared, and never written to."""
    check_entries(name, matrix.nnz)
    matrix = matrix.tocsr()
    spans = np.column_stack([matrix.indptr[:-1], matrix.indptr[1:]]).astype(np.int64)
    ids, counts = matrix.indices[: matrix.nnz], _counts(matrix.data[: matrix.nnz])
    if can_be_ids(matrix.shape[1], len(ids)):
        cells = ItemCells(spans, np.require(ids, np.int32, ["C", "W"]), counts)
        if _is_canonical(cells, matrix.shape[1]):
            return Items(cells, np.diff(matrix.indptr).astype(float), pl.Series(np.arange(matrix.shape[1])))
    return _items(name, spans, np.zeros(len(spans), bool), pl.Series(ids), _doubles(counts))


def matrix_series(matrix: Any) -> pl.Series:
    """Return a map for each row of a SciPy matrix."""
    matrix = matrix.tocsr(copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    entries = pl.Series(matrix.indices, dtype=pl.Int64), pl.Series(_doubles(matrix.data))
    return Entries(
        np.diff(matrix.indptr).astype(np.int64), np.zeros(matrix.shape[0], bool), *entries
    ).series()


def _counts(given: Array) -> Array:
    """Whole numbers stay in 32 bits, which spares a matrix of those a copy of twice its size."""
    if given.dtype == np.float32:
        given = np.require(given, None, ["C", "W"])
        return given if _are_whole(given) else widened(given)
    return np.require(
        given, np.float32 if given.itemsize < 4 and given.dtype.kind != "f" else np.float64, ["C", "W"]
    )


def _doubles(given: Array) -> Array:
    return np.asarray(_counts(given), np.float64)


def _items(name: str, spans: Array, is_null: Array, items: pl.Series, counts: Array) -> Items:
    codes, ids, names = numbered(name, items)
    return Items(*_compressed(spans, is_null, codes, counts, ids, len(names)), names)


def _compressed(
    spans: Array, is_null: Array, codes: Array, counts: Array, ids: Array, n_ids: int
) -> tuple[ItemCells, Array]:
    given = ItemCells(spans, np.require(codes, np.int32, ["C", "W"]), counts)
    cells = ItemCells(np.empty_like(spans), np.empty(len(codes), np.int32), np.empty(len(codes)))
    sizes = np.empty(len(spans))
    used = _sum_repeats(given, ids.astype(np.int32), np.full(n_ids, -1, np.int32), cells, sizes)
    sizes[is_null] = np.nan
    return ItemCells(cells.spans, cells.ids[:used], cells.counts[:used]), sizes


@kernel
def _sum_repeats(given: ItemCells, ids: Array, places: Array, cells: ItemCells, sizes: Array) -> int:
    """Fill `cells` and `sizes` (rows,), and return the number of entries. An unreadable cell gets none.

    `given` has codes, which `ids` turns into ids, and no counts if each is 1. `places` (ids,) starts as -1,
    and holds where each item is among the row's new entries.
    """
    end = 0
    for row in range(len(sizes)):
        first, last, start = given.spans[row, 0], given.spans[row, 1], end
        is_bad = last - first > MOST_IN_CELL
        for entry in range(first, last):
            id, count = ids[given.ids[entry]], given.counts[entry] if len(given.counts) else 1.0
            if id < 0:
                is_bad |= id == BAD
            elif places[id] < 0:
                places[id], cells.ids[end], cells.counts[end] = end - start, id, count
                end += 1
            else:
                cells.counts[start + places[id]] += count
        summed, end = end, start
        for entry in range(start, summed):
            id, count = cells.ids[entry], cells.counts[entry]
            places[id], cells.ids[end], cells.counts[end] = -1, id, count
            is_bad |= not np.isfinite(count)
            end += count != 0
        end = start if is_bad else end
        cells.spans[row, 0], cells.spans[row, 1] = start, end
        sizes[row] = UNREADABLE if is_bad else end - start
    return end


@kernel
def _are_whole(counts: Array) -> bool:
    """Whether each is a whole number that a 32-bit float prints exactly, which spares `widened`."""
    others = 0
    for entry in range(len(counts)):
        others += (counts[entry] != np.rint(counts[entry])) | (abs(counts[entry]) > 2**24)
    return others == 0


@kernel
def _is_canonical(cells: ItemCells, n_ids: int) -> bool:
    """Whether each row's ids ascend and are in range, and the counts are finite and not 0."""
    faults = 0
    for row in range(len(cells.spans)):
        first, last = cells.spans[row, 0], cells.spans[row, 1]
        ids = cells.ids[first:last]
        if len(ids):
            faults += (len(ids) > MOST_IN_CELL) | (ids[0] < 0) | (ids[-1] >= n_ids)
        for at in range(len(ids) - 1):
            faults += ids[at] >= ids[at + 1]
    for entry in range(len(cells.counts)):
        faults += (cells.counts[entry] == 0) | (not abs(cells.counts[entry]) < np.inf)
    return faults == 0
