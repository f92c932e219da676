"""A folder of Parquet files as one table, which is read a batch at a time."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from hashlib import sha256
from os.path import realpath
from pathlib import PurePath
from typing import Any

import polars as pl

from service.engine.data import partitions
from service.engine.data.frames import as_frame, require_columns
from service.engine.data.notice import Notice
from service.engine.files.dtypes import unsupported, with_standard_dtype
from service.engine.files.settings import Limits
from service.engine.folders.listing import File, list_files, partition_columns
from service.engine.folders.locations import (
    Roots,
    checked,
    is_inside,
    is_local,
    require_extra,
    storage_errors,
)
from service.engine.folders.parquet import Reader, changed
from service.engine.sampling import systematic_sample
from service.errors import Invalid

_FEWEST_ROWS, _MOST_ROWS = 2**13, 2**17  # of a batch
_SAMPLE_RUNS = 50
_SAMPLE_DOWNLOAD = 1 << 30  # bytes
_TYPING_ROWS = 1000


def open_folder(
    location: str, roots: Roots = None, identity: str | None = None, limits: Limits | None = None
) -> "Folder":
    """List a folder and read its files' footers. With an `identity`, refuse one that has changed since."""
    location = checked(location, roots)
    require_extra()
    with storage_errors(location):
        files = list_files(location, roots)
    if identity not in (None, _identity(files)):
        raise changed(location, "A file has been added, removed or rewritten")
    folder = Folder(location, files)
    (limits or Limits()).check_columns(len(folder.names))
    return folder


def _identity(files: Sequence[File]) -> str:
    return sha256(ascii([(file.name, file.size, file.stamp) for file in files]).encode()).hexdigest()


@dataclass(frozen=True)
class _Unreadable:
    """Stands in for a column's cells, and raises only if they are used."""

    error: Invalid
    rows: int
    is_nested: bool

    def __len__(self) -> int:
        return self.rows

    def __iter__(self) -> Iterator[Any]:
        if self.is_nested:  # A model notes that a column holds lists, by its first cell alone.
            yield []
        raise self.error


class Folder:
    """A `PartitionedTable`. Columns are matched by name, and are null in the rows of a file that lacks them.

    A column of a type that cannot be read raises only when it is asked for, so it can be ignored.
    """

    def __init__(self, location: str, files: Sequence[File]) -> None:
        self.location, self.identity, self._reader = location, _identity(files), Reader(location)
        self.size, self.n_files = sum(file.size for file in files), len(files)
        self._files: list[File] = []
        self._starts, schemas = [0], dict[tuple[tuple[str, Any], ...], File]()
        with ThreadPoolExecutor(16) as threads:
            for file, (rows, schema) in zip(files, threads.map(self._reader.shape, files), strict=True):
                if rows:
                    self._files.append(file)
                    self._starts.append(self._starts[-1] + rows)
                    schemas.setdefault(tuple(schema.items()), file)
        if not schemas:
            detail = "The folder does not exist, or has no Parquet file with rows."
            raise Invalid("no_rows", detail, field="location")
        self.height = self._starts[-1]
        self._partitions = partition_columns(self._files)
        self._nested = {name for own in schemas for name, dtype in own if dtype.is_nested()}
        self.unreadable: dict[str, Invalid] = {}
        self._dtypes, self._partial = self._union({file: dict(own) for own, file in schemas.items()})
        self.names = list(self._dtypes)

    def batches(self, names: Sequence[str], start: int, stop: int) -> Iterator[dict[str, Any]]:
        size = min(max(partitions.BATCH_CELLS // len(names), _FEWEST_ROWS), _MOST_ROWS)
        for first in range(start, stop, size):
            yield self.columns(names, first, min(first + size, stop))

    def columns(self, names: Sequence[str], start: int, stop: int) -> dict[str, Any]:
        """Return the rows from `start` to `stop`, which must be one at least, as `Table` takes them."""
        require_columns([(None, name) for name in names], self.names)
        pieces, found = [], dict[str, Any]()
        for at in range(bisect_right(self._starts, start) - 1, bisect_left(self._starts, stop)):
            first, last = max(start, self._starts[at]), min(stop, self._starts[at + 1])
            own = [name for name in names if name not in self.unreadable]
            stored = self._reader.columns(self._files[at], own, first - self._starts[at], last - first)
            pieces.append((stored, at, last - first))
        for name in names:
            try:
                found[name] = pl.concat([self._cells(name, *piece) for piece in pieces], rechunk=True)
            except Invalid as error:
                found[name] = _Unreadable(error, stop - start, name in self._nested)
        return found

    def read(self, names: Sequence[str], start: int, stop: int) -> pl.DataFrame:
        return as_frame(self.columns(names, start, stop))

    def sample(self, rows: int, names: Sequence[str] = ()) -> pl.DataFrame:
        """Return up to so many rows, in runs spread over the table. By default, of the readable columns."""
        names = names or [name for name in self.names if name not in self.unreadable] or self.names
        if self.height <= rows:
            return self.read(names, 0, self.height)
        runs = min(_SAMPLE_RUNS, rows)
        if not is_local(self.location) and self.size > _SAMPLE_DOWNLOAD:  # A run downloads its whole file.
            runs = min(runs, max(_SAMPLE_DOWNLOAD * self.n_files // self.size, 2))
        length = rows // runs
        starts = systematic_sample(self.height // length, runs) * length
        return pl.concat([self.read(names, start, start + length) for start in starts.tolist()], rechunk=True)

    def contains(self, location: str) -> bool:
        """Whether a resolved location is in the folder, or in one that it links to."""
        if not is_local(self.location):
            return is_inside(location, self.location)
        inner = {parent for file in self._files for parent in PurePath(file.name).parents}
        return any(is_inside(location, realpath(self.location / own)) for own in inner)

    @property
    def notices(self) -> list[Notice]:
        """Tell of the columns that cannot be read, and of those that some files lack."""
        found = [
            Notice(code=own.code, feature=name, detail=own.detail) for name, own in self.unreadable.items()
        ]
        for name, file in self._partial.items():
            detail = f"`{name}` is not in every file. It is null in the rows of {file!r}, for one."
            found.append(Notice(code="partial_column", feature=name, detail=detail, facts={"file": file}))
        return found

    def _cells(self, name: str, stored: dict[str, pl.Series], at: int, rows: int) -> pl.Series:
        if name in self.unreadable:
            raise self.unreadable[name].with_traceback(None)
        dtype = self._dtypes[name]
        if name not in stored:
            cell = self._partitions[name].slice(at, 1) if name in self._partitions else pl.Series([None])
            return cell.cast(dtype).new_from_index(0, rows)
        cells = with_standard_dtype(stored[name])
        if cells.dtype == pl.String != dtype and cells.count():
            raise unsupported(name, "has a few whole numbers of over 18 digits. Write the column as text.")
        return cells.cast(dtype)

    def _union(self, schemas: dict[File, dict[str, Any]]) -> tuple[dict[str, Any], dict[str, str]]:
        """Return each column's type, and for one that is not in every file, a file that lacks it."""
        found: dict[str, dict[Any, str]] = {}
        for file, schema in schemas.items():
            for name, dtype in schema.items():
                found.setdefault(name, {}).setdefault(self._standard_dtype(file, name, dtype), file.name)
        lacking = {name: file.name for file, own in schemas.items() for name in found if name not in own}
        for name, cells in self._partitions.items():
            if name not in found or name in lacking:
                lacking.pop(name, None)
                found.setdefault(name, {}).setdefault(cells.dtype, f"{name}=")
        return {name: _common_dtype(name, dtypes) for name, dtypes in found.items()}, lacking

    def _standard_dtype(self, file: File, name: str, dtype: Any) -> Any:
        """Where the values settle the type, as they do for ids that may pass 64 bits, the first ones do."""
        cells = pl.Series(name, dtype=dtype)
        is_wide = dtype in (pl.UInt64, pl.Int128) or (dtype == pl.Decimal and not dtype.scale)
        if is_wide or dtype == pl.Binary or dtype.is_nested():
            cells = self._reader.columns(file, [name], 0, _TYPING_ROWS)[name]
        try:
            return pl.Null if dtype == pl.Null else with_standard_dtype(cells).dtype
        except Invalid as error:
            self.unreadable[name] = error
            return pl.Null


def _common_dtype(name: str, files: dict[Any, str]) -> Any:
    """Whole numbers may join fractions, and a column of nulls anything. `files` has one of each type."""
    dtypes = [dtype for dtype in files if dtype != pl.Null] or [pl.String]
    if set(dtypes) == {pl.Int64, pl.Float64}:
        return pl.Float64
    if len(dtypes) > 1:
        one, other = (f"{dtype} in {files[dtype]!r}" for dtype in dtypes[:2])
        detail = f"`{name}` is {one}, but {other}. Write it with one type in every file."
        raise Invalid("schema_mismatch", detail, field=name)
    return dtypes[0]
