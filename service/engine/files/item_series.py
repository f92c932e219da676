"""A column of items in polars: lists, maps of counts, or text. Absent items take no room."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import nanoarrow
import numpy as np
import polars as pl

from service.engine.files.cells import BLANKS, nested, series_of
from service.engine.files.item_cells import BRACKETED, COLLECTIONS, CellFault, entries_of
from service.engine.jit import Array
from service.engine.sampling import systematic_sample

SPACES = "".join(filter(str.isspace, map(chr, range(0x3001))))  # those that `str.strip` removes

_BATCH = 2048  # cells whose items are Python's strings at one time
_SAMPLE = 64
_MOST_RANGES = 50


class Entries(NamedTuple):
    """All the cells' items, end to end, as they were written."""

    lengths: Array  # (rows,) int64; 0 for a null
    is_null: Array  # (rows,)
    items: pl.Series
    counts: pl.Series | None  # None for lists, whose every entry counts once

    def series(self) -> pl.Series:
        """Return lists or maps. polars cannot make them from offsets, so Arrow's interface does."""
        flat = self.items
        if self.counts is not None:
            flat = pl.DataFrame({"key": self.items, "value": self.counts}).to_struct()
        if len(flat):
            child = next(iter(nanoarrow.c_array_stream(flat.rechunk())))
            buffers = [np.packbits(~self.is_null, bitorder="little"), np.append(0, np.cumsum(self.lengths))]
            kind = nanoarrow.large_list(child.schema)
            lists = pl.Series(
                nanoarrow.c_array_from_buffers(kind, len(self.lengths), buffers, children=[child])
            )
        else:
            lists = pl.Series([[], None], dtype=pl.List(flat.dtype)).gather(self.is_null.astype(np.uint32))
        return lists if self.counts is None else lists.cast(pl.Map(self.items.dtype, self.counts.dtype))


def entries_in(cells: pl.Series) -> Entries:
    """Take lists or maps apart."""
    lists = cells.map.entries() if cells.dtype == pl.Map else cells
    flat = lists.explode(empty_as_null=False, keep_nulls=False).alias("")
    lengths = lists.list.len().fill_null(0).to_numpy().astype(np.int64)
    items, counts = (flat.struct["key"], flat.struct["value"]) if flat.dtype == pl.Struct else (flat, None)
    return Entries(lengths, cells.is_null().to_numpy(), items, counts)


def column_of(name: str, values: Sequence[Any]) -> pl.Series:
    """Make a series of Python values, as `series_of` does, but of items if any is a list or an object."""
    kinds = set(map(type, values))
    if not any(issubclass(kind, COLLECTIONS) for kind in kinds):
        return series_of(name, values, kinds)
    first = next(row for row, value in enumerate(values) if isinstance(value, COLLECTIONS))

    def refuse(row: int, fault: CellFault) -> None:
        raise nested(name, first + 1) if row < first else fault.at(name, row + 1)

    return items_series(values, None, refuse)


def items_series(
    values: Sequence[Any] | pl.Series, separator: str | None, on_fault: Callable[[int, CellFault], object]
) -> pl.Series:
    """Parse cells one by one. An unreadable one is passed to `on_fault` with its position, and is null."""

    def read(row: int, value: Any) -> list[str] | dict[str, float] | None:
        try:
            return entries_of(value, separator)
        except CellFault as fault:
            on_fault(row, fault)
            return None

    parts = []
    for start in range(0, max(len(values), 1), _BATCH):
        cells = [read(row, value) for row, value in enumerate(values[start : start + _BATCH], start)]
        parts.append(_packed(cells))
    return joined_items(parts)


def _packed(cells: list[Any]) -> pl.Series:
    is_null, counts = np.array([cell is None for cell in cells], bool), None
    if dict in map(type, cells):
        cells = [cell if type(cell) is dict else Counter(cell) for cell in cells]
        counts = pl.Series(np.fromiter(chain.from_iterable(map(dict.values, cells)), float))
    lengths = np.array([len(cell or ()) for cell in cells], np.int64)
    items = pl.Series(list(chain.from_iterable(filter(None, cells))), dtype=pl.String)
    return Entries(lengths, is_null, items, counts).series()


def joined_items(parts: list[pl.Series]) -> pl.Series:
    """Put together what `items_series` made. Beside maps, lists are counted."""
    if len({part.dtype for part in parts}) > 1:
        parts = [part if part.dtype == pl.Map else _counted(part) for part in parts]
    return pl.concat(parts, rechunk=True)


def _counted(lists: pl.Series) -> pl.Series:
    pairs = lists.list.eval(pl.element().alias("key").value_counts(name="value"))
    return pairs.cast(pl.List(pl.Struct({"key": pl.String, "value": pl.Float64}))).cast(
        pl.Map(pl.String, pl.Float64)
    )


def json_texts(cells: pl.Series) -> pl.Series:
    """Write lists or maps as JSON text, which a CSV file or a workbook can hold."""
    wrapped = cells.to_frame("c").to_struct().struct.json_encode()
    return wrapped.str.slice(len('{"c":')).str.head(-1).set(cells.is_null(), None)


def split_texts(texts: pl.Series, separator: str) -> pl.Series | None:
    """Split all the cells at once, as `entries_of` would. Return None if any cell may be JSON."""
    texts = texts.str.strip_chars(SPACES)
    if texts.str.contains(BRACKETED).any():
        return None
    return texts.set(texts.is_in(BLANKS).fill_null(False), None).str.split(separator)


def are_json_items(texts: pl.Series) -> bool:
    """Whether most of a sample is JSON lists or counts. The other cells are then faults, to be reported."""
    sample = _filled_sample(texts)
    if len(sample) < 8 and len(texts) > _SAMPLE:
        sample = _filled_sample(texts.filter(~texts.is_in(BLANKS)))
    if not any(text.lstrip()[:1] in ("[", "{") for text in sample):
        return False
    faults: list[int] = []
    cells = items_series(sample, None, lambda row, _: faults.append(row)).drop_nulls()
    return len(cells) > len(faults) and not (_are_ranges(cells) and texts.n_unique() <= _MOST_RANGES)


def _filled_sample(texts: pl.Series) -> list[str]:
    sample = texts.gather(systematic_sample(len(texts), _SAMPLE)).to_list()
    return [text for text in sample if text is not None and text not in BLANKS]


def _are_ranges(cells: pl.Series) -> bool:
    """Whether the cells are like `[18, 25]`, which is more likely a band of ages than two items."""
    if cells.dtype != pl.List or not (cells.list.len() == 2).all():
        return False
    ends = entries_in(cells).items.cast(pl.Float64, strict=False).to_numpy()
    return bool((ends[::2] <= ends[1::2]).all())
