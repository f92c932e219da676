"""Read one file of a folder, on a disk or a store, and make sure that it is the file that was listed."""

import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os.path import realpath
from pathlib import Path
from shutil import copyfileobj
from tempfile import TemporaryFile
from typing import IO, Any

import polars as pl

from service.engine.files.layout import clean_names
from service.engine.files.settings import damaged
from service.engine.files.typed_formats import scan_parquet
from service.engine.folders.listing import File, local_version, stored_version
from service.engine.folders.locations import file_system, is_local, storage_errors
from service.errors import Conflict, Invalid

_TAIL = 1 << 16  # bytes at a file's end, which hold most footers whole


def changed(location: str, what: str) -> Conflict:
    return Conflict("folder_changed", f"{what} in {location}. Register the folder again, once it is at rest.")


class _Download:
    """A stored file's copy on the local disk, since polars would read all of an open one into memory."""

    def __init__(self, location: str, file: File) -> None:
        self.file, self.copy = file, TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self.copy.close)
        with file_system(location)[0].open(file.path, cache_type="none") as source:
            copyfileobj(source, self.copy, 1 << 24)
        self.copy.seek(0)


class Reader:
    def __init__(self, location: str) -> None:
        self._location = location
        self._latest: _Download | None = None  # The next batch is likely to be of the same file.

    def __reduce__(self) -> tuple[Any, ...]:
        return Reader, (self._location,)

    def shape(self, file: File) -> tuple[int, dict[str, pl.DataType]]:
        """Return the number of rows and each column's stored type, from the footer alone."""
        with self._scanned(file, footer_only=True) as scan:
            return scan.select(pl.len()).collect().item(), _schema(scan)

    def columns(self, file: File, names: Sequence[str], offset: int, rows: int) -> dict[str, pl.Series]:
        """Return those of the columns that the file has, as they are stored."""
        with self._scanned(file) as scan:
            places = {name: place for place, name in enumerate(_schema(scan))}
            own = [name for name in names if name in places]
            frame = scan.select(pl.nth([places[name] for name in own])).slice(offset, rows).collect()
        return {name: cells.alias(name) for name, cells in zip(own, frame.get_columns(), strict=True)}

    @contextmanager
    def _scanned(self, file: File, footer_only: bool = False) -> Iterator[pl.LazyFrame]:
        with self._opened(file, footer_only) as source:
            try:
                yield scan_parquet(source)
            except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, Invalid) as error:
                fault = error if isinstance(error, Invalid) else damaged("Parquet", error)
                raise Invalid(fault.code, f"{file.name!r}: {fault.detail}", field="location") from None

    @contextmanager
    def _opened(self, file: File, footer_only: bool) -> Iterator[Any]:
        if is_local(self._location):
            with self._unchanged(file), Path(file.path).open("rb") as source:
                yield source
        else:
            yield self._footer(file) if footer_only else self._downloaded(file)

    def _footer(self, file: File) -> bytes:
        with storage_errors(self._location):
            system, _ = file_system(self._location)
            tail = system.cat_file(file.path, start=max(file.size - _TAIL, 0), end=file.size)
            length = int.from_bytes(tail[-8:-4], "little") + 8
            if tail.endswith(b"PAR1") and len(tail) < length < file.size:
                tail = system.cat_file(file.path, start=file.size - length, end=file.size)
        return b"PAR1" + bytes(tail)

    def _downloaded(self, file: File) -> IO[bytes]:
        if self._latest is None or self._latest.file != file:
            self._latest = None
            with self._unchanged(file):
                download = _Download(self._location, file)
            self._latest = download
        return self._latest.copy

    @contextmanager
    def _unchanged(self, file: File) -> Iterator[None]:
        """Check the file before and after. A change explains any other error, and so takes its place."""
        with storage_errors(self._location):
            self._check(file)
            try:
                yield
            finally:
                self._check(file)

    def _check(self, file: File) -> None:
        try:
            if is_local(self._location):
                found = local_version(Path(file.path).stat()) if realpath(file.path) == file.path else None
            else:
                found = stored_version(file_system(self._location)[0].info(file.path))
        except FileNotFoundError:
            detail = f"{file.name!r} has been removed, or cannot be seen by a worker,"
            raise changed(self._location, detail) from None
        if found != (file.size, file.stamp):
            raise changed(self._location, f"{file.name!r} has been rewritten")


def _schema(scan: pl.LazyFrame) -> dict[str, pl.DataType]:
    schema = scan.collect_schema()
    names = [name or f"column_{place}" for place, name in enumerate(clean_names(schema.names()), 1)]
    return dict(zip(names, schema.dtypes(), strict=True))
