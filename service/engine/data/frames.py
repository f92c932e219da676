"""One interface to polars and pandas frames, dicts of arrays and lists of records."""

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import count
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import polars as pl

from service.engine.data.items import Items, is_sparse_matrix, matrix_items, matrix_series, read_items
from service.engine.data.notice import listed, near_spelling
from service.engine.files.cells import columns_of, is_null, series_of
from service.engine.files.dtypes import widened, with_standard_dtype
from service.engine.files.item_cells import COLLECTIONS
from service.engine.files.item_series import column_of
from service.engine.jit import Array, in_threads
from service.engine.jit.threads import Item, Result
from service.errors import Invalid

# NumPy's numbers stay as they are, since polars would copy a strided view.
Cells: TypeAlias = "pl.Series | Array"

MATRIX_NAME = "items"  # of the one column of a table that is a SciPy matrix

_FEW_ROWS = 64
_DOUBLES = {np.dtype(np.float64)}
_BLOCK = 8192  # rows
_MOST_TASKS = 128  # A thread's task costs microseconds, so those of a wide table take several columns.


class Dictionary(NamedTuple):
    """A column in dictionary encoding: its cells are `values[codes]`. Some values may occur in no cell."""

    values: pl.Series
    codes: Array


class Table:
    """A column is converted only when asked for, so an ignored one is free and may hold anything."""

    def __init__(self, frame: Any) -> None:
        pairs = [(str(name), cells) for name, cells in named_columns(frame)]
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
            raise _no_such_column(name, self.names, None, ())
        return _converted(name, self._columns[name])

    def __contains__(self, name: str) -> bool:
        return name in self._columns

    def numbers(self, name: str) -> Array | None:
        """Return a column of a numeric type as an array, with NaN for a null. Any other gives None."""
        cells = self._columns[name]
        if type(cells) is np.ndarray and cells.dtype == np.float64:
            return cells
        is_numeric = cells.dtype.is_numeric() if isinstance(cells, pl.Series) else _kind(cells) in "fiu"
        if not is_numeric:
            return None
        if isinstance(cells := self[name], np.ndarray):
            return cells
        return cells.to_numpy() if cells.dtype.is_numeric() else None

    def dictionary(self, name: str) -> Dictionary | None:
        """Return a column's dictionary encoding, if that is quicker to get and parse than the column."""
        cells = self._columns.get(name)
        coded = _text_dictionary(name, np.asarray(cells)) if _has_strings(cells) else _dictionary(name, cells)
        return coded if coded and len(coded.values) <= self.height else None

    def is_sparse(self, name: str) -> bool:
        """Whether the column is a SciPy matrix, which only `items` reads without a copy."""
        return is_sparse_matrix(self._columns.get(name))

    def has_lists(self, name: str) -> bool:
        """Whether there is such a column, and it starts with lists or objects. It is not converted."""
        cells = self._columns.get(name, ())
        if isinstance(cells, pl.Series) and cells.dtype != pl.Object:
            return cells.dtype.is_nested()
        return self.is_sparse(name) or (_kind(cells) == "O" and isinstance(_first_value(cells), COLLECTIONS))

    def items(self, name: str, separator: str | None = None, missing: Sequence[str] = ()) -> Items:
        if self.is_sparse(name):
            return matrix_items(name, self._columns[name])
        if (cells := as_series(self[name])).dtype == pl.String and missing:
            cells = cells.set(cells.str.strip_chars().is_in(missing).fill_null(False), None)
        return read_items(name, cells, separator)


def _kind(cells: Any) -> str:
    """Return NumPy's letter for the cells' type, which is "O" for Python's objects."""
    return getattr(getattr(cells, "dtype", None), "kind", "O")


def _has_strings(cells: Any) -> bool:
    """Whether the cells are an array or a pandas column of Python's objects, and start with text."""
    if type(cells) is not np.ndarray and not hasattr(cells, "isna"):
        return False
    is_objects = cells.dtype == np.dtype(object) or getattr(cells.dtype, "storage", None) == "python"
    return is_objects and type(_first_value(cells)) is str


def _first_value(cells: Iterable[Any]) -> Any:
    return next((cell for cell in cells if not is_null(cell)), None)


def few_records(frame: Any, names: Sequence[str]) -> Sequence[Mapping[str, Any]] | None:
    """Return a short, plain table as records, which encode faster than its columns would."""
    if isinstance(frame, pl.DataFrame):
        if frame.height > _FEW_ROWS or not set(frame.columns).issuperset(names):
            return None
        columns = [frame.get_column(name) for name in names]
        if any(cells.dtype in (pl.Float32, pl.Float16) or cells.dtype.is_nested() for cells in columns):
            return None
        rows = zip(*[cells.to_list() for cells in columns], strict=True)
    elif type(frame) is dict:
        if not all(map(_is_short_and_plain, frame.values())) or len(set(map(len, frame.values()))) > 1:
            return None
        names = list(frame)
        rows = zip(
            *[cells if type(cells) is list else cells.tolist() for cells in frame.values()], strict=True
        )
    elif hasattr(frame, "iloc") and frame.ndim == 2 and len(frame) <= _FEW_ROWS and frame.columns.is_unique:
        if not all(map(_keeps_its_value, frame.dtypes)):
            return None
        names, rows = frame.columns.tolist(), frame.to_numpy(object).tolist()
    else:
        return None
    return [dict(zip(names, row, strict=True)) for row in rows]


def _is_short_and_plain(cells: Any) -> bool:
    is_plain_array = type(cells) is np.ndarray and cells.ndim == 1 and cells.dtype.kind in "fiubUO"
    is_plain = type(cells) is list or (is_plain_array and _keeps_its_value(cells.dtype))
    return is_plain and len(cells) <= _FEW_ROWS


def _keeps_its_value(dtype: Any) -> bool:
    """Whether `tolist` is safe. A 32-bit float, widened, is no longer the decimal that it prints as."""
    is_nested = hasattr(dtype, "pyarrow_dtype") and dtype.pyarrow_dtype.num_fields
    return not is_nested and bool(dtype.kind != "f" or dtype.itemsize >= 8)


def positional_names(n_columns: int) -> list[str]:
    """Name the columns of a 2-D array, as scikit-learn does."""
    return list(_positional_names(n_columns))


@lru_cache(16)
def _positional_names(n_columns: int) -> tuple[str, ...]:
    return tuple(f"x{at}" for at in range(n_columns))


def is_matrix(frame: Any) -> bool:
    return type(frame) is np.ndarray and frame.ndim == 2 and frame.dtype in (np.float64, np.float32)


def map_rows(function: Callable[[Array], Array], matrix: Array) -> Array:
    """Apply a function to a matrix as doubles. Singles are widened by blocks, which stay in cache."""
    if matrix.dtype == np.float64:
        return function(matrix)
    blocks = np.split(matrix, range(_BLOCK, len(matrix), _BLOCK))
    return np.concatenate(in_threads(lambda own: function(widened(own.ravel()).reshape(own.shape)), blocks))


def as_frame(frame: Any) -> pl.DataFrame:
    table = Table(frame)
    return pl.DataFrame({name: as_series(table[name]) for name in table.names})


def as_series(cells: Cells) -> pl.Series:
    return cells if isinstance(cells, pl.Series) else with_standard_dtype(pl.Series(cells))


def is_nested(cells: Cells) -> bool:
    return isinstance(cells, pl.Series) and cells.dtype.is_nested()


def take(cells: Cells, rows: Array) -> Cells:
    """Select ascending `rows`. As many rows as cells must be all of them, which needs no copy."""
    return cells if len(rows) == len(cells) else cells[rows]


def map_columns(function: Callable[[Item], Result], columns: Sequence[Item], height: int) -> list[Result]:
    """Apply a function to each column, in threads if the columns are long enough to repay it."""
    size = len(columns) // _MOST_TASKS + 1 if height > 20_000 else len(columns) + 1
    tasks = (columns[start : start + size] for start in range(0, len(columns), size))
    return [result for done in in_threads(lambda task: list(map(function, task)), tasks) for result in done]


def require_columns(
    needed: Iterable[tuple[str | None, str | None]], names: Sequence[str], inputs: Container[str] = ()
) -> None:
    """Raise unless `names` has every column. `needed` pairs the option that names one, if any, with it."""
    present = set(names)
    for field, name in needed:
        if name is not None and name not in present:
            raise _no_such_column(name, names, field, () if field else inputs)


def _no_such_column(name: str, names: Sequence[str], field: str | None, inputs: Container[str]) -> Invalid:
    """Suggest a similar name, but none of a model's other `inputs`, since those are no misspellings."""
    near = near_spelling(name, (other for other in names if other not in inputs))
    hint = f"Did you mean `{near}`?" if near else f"Its columns are {listed(names, 20)}."
    asker = f", which `{field}` names" if field else ""
    return Invalid("unknown_column", f"The table has no column `{name}`{asker}. {hint}", field=field or name)


def named_columns(frame: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(frame, pl.DataFrame):
        return frame.to_dict().items()
    if is_sparse_matrix(frame):
        return [(MATRIX_NAME, frame)]
    if isinstance(frame, np.ndarray) and frame.ndim == 2:
        return zip(positional_names(frame.shape[1]), frame.T, strict=True)
    if hasattr(frame, "iloc") and frame.ndim == 2 and len(frame) <= _BLOCK and set(frame.dtypes) == _DOUBLES:
        # pandas is slow to make a Series of each column.
        return zip(frame.columns.tolist(), frame.to_numpy().T, strict=True)
    if isinstance(frame, list | tuple):
        return columns_of(frame).items()
    if isinstance(frame, Mapping) or (hasattr(frame, "columns") and hasattr(frame, "items")):
        return frame.items()  # type: ignore[no-any-return]
    kind = type(frame).__name__
    detail = f"A table is a DataFrame, a 2-D array, a dict of arrays or a list of records, not {kind}."
    raise Invalid("invalid_table", detail)


def _length(name: str, cells: Any) -> int:
    if isinstance(cells, pl.Series) or (type(cells) is np.ndarray and cells.ndim == 1):
        return len(cells)
    if is_sparse_matrix(cells):
        if cells.ndim != 2 or cells.dtype.kind not in "fiub":
            raise Invalid(
                "invalid_table", f"`{name}` must have two dimensions, and real numbers.", field=name
            )
        return int(cells.shape[0])
    is_sequence = hasattr(cells, "__len__") and not isinstance(cells, str | bytes | Mapping)
    if not is_sequence or getattr(cells, "ndim", 1) != 1:
        raise Invalid("invalid_table", f"`{name}` must be a list or a one-dimensional array.", field=name)
    return len(cells)


def _converted(name: str, cells: Any) -> Cells:
    if isinstance(cells, pl.Series):
        return with_standard_dtype(cells.alias(name))
    if is_sparse_matrix(cells):
        return matrix_series(cells)
    if coded := _dictionary(name, cells):
        return coded.values.gather(coded.codes)
    if hasattr(cells, "isna"):
        return _from_pandas(name, cells)
    if not isinstance(cells, np.ndarray):
        return column_of(name, list(cells))
    if isinstance(cells, np.ma.MaskedArray):
        return series_of(name, [None if cell is np.ma.masked else cell for cell in cells])
    if cells.dtype == np.float32:
        return widened(cells)
    if cells.dtype.kind in "fi" and cells.dtype != np.float16:
        return cells
    if cells.dtype.kind == "M":
        return pl.Series(cells.astype("datetime64[D]"))
    if cells.dtype.kind == "m":
        return np.asarray(cells / np.timedelta64(1, "D"))
    if cells.dtype.kind in "ubf":
        return with_standard_dtype(pl.Series(name, cells))
    return column_of(name, cells.tolist())


def _from_pandas(name: str, cells: Any) -> Cells:
    if _has_strings(cells):
        # Text with NaN or NA for a null would count as mixed, which is converted cell by cell.
        return column_of(name, cells.to_numpy(object, na_value=None).tolist())
    if isinstance(cells.dtype, np.dtype):
        return _converted(name, cells.to_numpy())
    if getattr(cells.dtype, "storage", None) == "pyarrow":
        return with_standard_dtype(pl.Series(name, _array_of(cells).__arrow_array__()))
    if cells.dtype.name.startswith("Sparse"):
        return _converted(name, _array_of(cells).to_dense())
    if cells.dtype.kind == "f":
        return _converted(name, cells.to_numpy(cells.dtype.numpy_dtype, na_value=np.nan))
    if cells.dtype.kind in "iu":
        whole = pl.Series(name, cells.to_numpy(cells.dtype.numpy_dtype, na_value=0))
        return with_standard_dtype(whole.set(pl.Series(np.asarray(cells.isna())), None))
    if cells.dtype.name.startswith("period"):
        return _from_pandas(name, _array_of(cells).start_time)
    return column_of(name, cells.astype(object).tolist())


def _array_of(cells: Any) -> Any:
    """Return the array in a pandas Series or Index. A dict's column may also be such an array itself."""
    return getattr(cells, "array", cells)


def _dictionary(name: str, cells: Any) -> Dictionary | None:
    """Return None unless the column has a categorical type of polars or pandas."""
    if isinstance(cells, pl.Series):
        return _polars_dictionary(cells) if cells.dtype in (pl.Categorical, pl.Enum) else None
    if hasattr(getattr(cells, "dtype", None), "categories"):
        values = as_series(_from_pandas(name, cells.dtype.categories.to_series()))
        return Dictionary(values.extend_constant(None, 1), _array_of(cells).codes)  # A null's code is -1.
    return None


def _polars_dictionary(cells: pl.Series) -> Dictionary:
    """Categorical columns share their categories, so each value is taken from a cell that has it."""
    codes = (cells.to_physical().cast(pl.Int64) + 1).fill_null(0).to_numpy()
    rows = np.zeros(codes.max(initial=-1) + 1, np.int64)
    rows[codes] = np.arange(len(codes))
    return Dictionary(cells.gather(rows).cast(pl.String).alias(""), codes)


def _text_dictionary(name: str, cells: Array) -> Dictionary | None:
    """Return None unless each cell is text or a null, since a dict takes 1, 1.0 and True for one value."""
    positions: dict[Any, int] = defaultdict(count().__next__)
    try:
        codes = np.fromiter(map(positions.__getitem__, cells), np.intp, len(cells))
    except TypeError:  # A list or a dict is among the cells.
        return None
    texts = [value if type(value) is str or not is_null(value) else None for value in positions]
    kinds = set(map(type, texts))
    return Dictionary(series_of(name, texts, kinds), codes) if kinds <= {str, type(None)} else None
