"""The data files of a folder that Spark or Hive wrote, in order, and the columns that their paths hold."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import polars as pl

from service.engine.files.inference import with_plain_type
from service.engine.folders.locations import Roots, file_system, is_local, require_inside
from service.errors import Invalid, TooLarge

MOST_FILES = 200_000

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_STAMPS = ("ETag", "etag", "generation", "mtime", "LastModified", "last_modified", "created")
# These formats keep replaced files beside the present ones, and only their logs tell which are which.
_TABLE_FORMATS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}


class File(NamedTuple):
    name: str  # within the folder
    size: int
    stamp: str  # the time of its last change, or its ETag
    path: str  # in its file system, with links resolved


def list_files(location: str, roots: Roots) -> list[File]:
    """Return the files that are neither hidden nor empty, in natural order."""
    files = []
    for file in _local_files(location, roots) if is_local(location) else _stored_files(location):
        _check_encoding(file.name)
        files += [file] if file.size else []
        if len(files) > MOST_FILES:
            detail = f"The folder has over {MOST_FILES:,} files. Write it as fewer, or use a part of it."
            raise TooLarge("too_many_files", detail, field="location")
    return sorted(files, key=lambda file: list(map(_natural, file.name.split("/"))))


def _check_encoding(name: str) -> None:
    """Partitions that were named in GBK, say, would be read as one and the same value."""
    try:
        name.encode(), unquote(name.rpartition("/")[0], errors="strict")
    except UnicodeError:
        detail = f"The path {name!r} is not in UTF-8. Rename it."
        raise Invalid("invalid_location", detail, field="location") from None


def _natural(name: str) -> tuple[list[Any], str]:
    """Compare runs of digits as numbers, so that month=2 comes before month=10."""
    return [int(run) if at % 2 else run for at, run in enumerate(re.split("([0-9]+)", unquote(name)))], name


def _is_data(name: str) -> bool:
    """As in Spark, a name that starts with `_` is hidden unless it is a partition's."""
    if name in _TABLE_FORMATS:
        detail = (
            f"The folder holds a {_TABLE_FORMATS[name]} table, whose files include deleted rows. "
            "Write its present rows as plain Parquet."
        )
        raise Invalid("unsupported_format", detail, field="location")
    is_hidden = name.startswith(".") or (name.startswith("_") and "=" not in name)
    return not is_hidden and not name.endswith((".crc", "._COPYING_"))


def _local_files(location: str, roots: Roots) -> Iterator[File]:
    top, seen = Path(location), set()
    pending = [(top.name if top.is_file() else "", top)] if top.exists() else []
    while pending:
        name, path = pending.pop()
        if path.is_symlink():
            path = Path(os.path.realpath(path))
            require_inside(str(path), roots, f"The link {name!r}")
        if path in seen or not path.exists():
            detail = (
                f"A link makes {name!r} lead nowhere, or to what the folder already has. Remove the link."
            )
            raise Invalid("invalid_location", detail, field="location")
        seen.add(path)
        if path.is_dir():
            inner = filter(lambda own: _is_data(own.name), path.iterdir())
            pending += [(f"{name}/{own.name}".lstrip("/"), own) for own in inner]
        else:
            yield File(name, *local_version(path.stat()), str(path))


def _stored_files(location: str) -> Iterator[File]:
    system, top = file_system(location)
    with suppress(FileNotFoundError):
        for path, about in system.find(top, detail=True).items():
            name = path.removeprefix(top).lstrip("/") or top.rpartition("/")[2]
            if all(map(_is_data, name.split("/"))):
                yield File(name, *stored_version(about), path)


def local_version(status: os.stat_result) -> tuple[int, str]:
    return status.st_size, str(status.st_mtime_ns)


def stored_version(about: Mapping[str, Any]) -> tuple[int, str]:
    return about["size"], next((str(about[key]) for key in _STAMPS if about.get(key)), "")


def partition_columns(files: Sequence[File]) -> dict[str, pl.Series]:
    """Return each `key=value` of the files' folders as a column, with a cell for each file."""
    found = [dict(map(_key_and_value, re.findall(r"([^/=]+)=([^/]*)/", file.name))) for file in files]
    keys = dict.fromkeys(key for own in found for key in own)
    return {key: _typed(pl.Series([own.get(key) for own in found], dtype=pl.String)) for key in keys}


def _key_and_value(pair: tuple[str, str]) -> tuple[str, str | None]:
    return unquote(pair[0]), None if pair[1] in (_NULL_PARTITION, "") else unquote(pair[1])


def _typed(texts: pl.Series) -> pl.Series:
    """Read whole numbers, booleans and ISO dates. A code such as 007 stays text."""
    days = texts.str.to_date("%Y-%m-%d", strict=False)
    return days if texts.count() and days.cast(pl.String).equals(texts) else with_plain_type(texts)
