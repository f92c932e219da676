"""One face on polars and pandas frames, dicts of arrays and lists of records."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from service.engine.compiled import Array, Item, Result, in_threads
from service.engine.data.notice import listed, near_spelling
from service.engine.files.cells import columns_of, normalized, series_of
from service.errors import Invalid

# NumPy's numbers stay as they are, since polars would copy a strided view.
Cells: TypeAlias = "pl.Series | Array"


class Table:
    """Converts a column only when it is asked for, so an ignored one costs nothing and can hold anything."""

    def __init__(self, frame: Any) -> None:
        pairs = [(str(name), cells) for name, cells in _columns(frame)]
        self._columns = dict(pairs)
        self.names = list(self._columns)
        if len(self.names) < len(pairs):
            name = Counter(name for name, _ in pairs).most_common(1)[0][0]
            raise Invalid("duplicate_column", f"Two columns are named `{name}`. Rename one.", field=name)
        lengths = {_length(name, cells) for name, cells in pairs}
        if len(lengths) > 1:
            raise Invalid("invalid_table", f"The columns differ in length: {listed(sorted(lengths))}.")
        self.height = max(lengths, default=0)

    def __getitem__(self, name: str) -> Cells:
        if name not in self._columns:
            raise no_such_column(name, self.names)
        return _converted(name, self._columns[name])


def as_frame(frame: Any) -> pl.DataFrame:
    table = Table(frame)
    return pl.DataFrame({name: as_series(table[name]) for name in table.names})


def as_series(cells: Cells) -> pl.Series:
    return cells if isinstance(cells, pl.Series) else normalized(pl.Series(cells))


def take(cells: Cells, rows: Array) -> Cells:
    """`rows` ascend, so as many as there are cells means all of them."""
    return cells if len(rows) == len(cells) else cells[rows]


def each(function: Callable[[Item], Result], columns: Iterable[Item], height: int) -> list[Result]:
    """`map` over columns, in threads where they are long enough to repay it."""
    return in_threads(function, columns) if height > 20_000 else list(map(function, columns))


def no_such_column(
    name: str, names: Sequence[str], field: str | None = None, inputs: Container[str] = ()
) -> Invalid:
    """One of a model's `inputs` is no misspelling of another."""
    near = near_spelling(name, (other for other in names if other not in inputs))
    hint = f"Did you mean `{near}`?" if near else f"Its columns are {listed(names, 20)}."
    asker = f", which `{field}` names" if field else ""
    return Invalid("unknown_column", f"The table has no column `{name}`{asker}. {hint}", field=field or name)


def _columns(frame: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(frame, pl.DataFrame):
        return frame.to_dict().items()
    if isinstance(frame, list | tuple):
        return columns_of(frame).items()
    if isinstance(frame, Mapping) or (hasattr(frame, "columns") and hasattr(frame, "items")):
        return frame.items()  # type: ignore[no-any-return]
    detail = f"A table is a DataFrame, a dict of arrays or a list of records, not {type(frame).__name__}."
    raise Invalid("invalid_table", detail)


def _length(name: str, cells: Any) -> int:
    if (
        isinstance(cells, str | bytes | Mapping)
        or not hasattr(cells, "__len__")
        or getattr(cells, "ndim", 1) != 1
    ):
        raise Invalid("invalid_table", f"`{name}` must be a list or a one-dimensional array.", field=name)
    return len(cells)


def _converted(name: str, cells: Any) -> Cells:
    if isinstance(cells, pl.Series):
        return normalized(cells.alias(name))
    if hasattr(cells, "isna"):
        return _from_pandas(name, cells)
    if not isinstance(cells, np.ndarray):
        return series_of(name, list(cells))
    if isinstance(cells, np.ma.MaskedArray):
        return series_of(name, cells.tolist())
    if cells.dtype.kind in "fi":
        return cells
    if cells.dtype.kind == "M":
        return pl.Series(cells.astype("datetime64[D]"))
    if cells.dtype.kind == "m":
        return np.asarray(cells / np.timedelta64(1, "D"))
    return normalized(pl.Series(name, cells)) if cells.dtype.kind in "ub" else series_of(name, cells.tolist())


def _from_pandas(name: str, cells: Any) -> Cells:
    if isinstance(cells.dtype, np.dtype):
        return _converted(name, cells.to_numpy())
    if getattr(cells.dtype, "storage", None) == "pyarrow":
        return normalized(pl.Series(name, cells.array.__arrow_array__()))
    return series_of(name, cells.astype(object).tolist())
