"""Read any supported file as a table. The content tells the format; a file's name plays no part."""

import gzip
import io
import mmap
import re
import zlib
from pathlib import Path

import polars as pl

from service.engine.files.ambiguity import resolve_ambiguities
from service.engine.files.delimited import read_delimited
from service.engine.files.layout import named_frame
from service.engine.files.libsvm import is_libsvm, read_libsvm
from service.engine.files.markers import markers_met, with_nulls
from service.engine.files.settings import Format, Limits, Reading, ReadOptions, Verbatim, damaged, no_rows
from service.engine.files.text import Buffer, to_utf8
from service.engine.files.typed_formats import read_parquet, read_records, read_sas
from service.engine.files.workbook import read_workbook
from service.errors import Invalid

__all__ = ["Limits", "ReadOptions", "Reading", "read_table"]

_HEAD_BYTES = 1 << 16
_MOST_UNMEASURED = 256 << 20
_APPLIES_TO = {
    "encoding": ("csv", "json", "jsonl", "sas7bdat", "libsvm"),
    "delimiter": ("csv",),
    "header_line": ("csv", "xlsx", "xls"),
    "sheet": ("xlsx", "xls"),
}

_BINARY: dict[Format, bytes] = {
    "xlsx": b"PK\x03\x04",
    "xls": b"\xd0\xcf\x11\xe0",
    "parquet": b"PAR1",
    "sas7bdat": bytes(12) + b"\xc2\xea\x81\x60",
}
_SAVE, _UNPACK = "Save the table as CSV, XLSX or Parquet.", "Unpack it, and send it plain or as gzip."
_OTHERS = [
    (rb"(?:\s*%[^\r\n]*[\r\n])*+\s*(?i:@relation)\s", "Weka's ARFF", _SAVE),
    (rb"\s*<(?:\?xml|!(?i:doctype)|(?i:html|table|meta|head)[\s>])", "HTML or XML", _SAVE),
    (rb"%PDF-", "PDF", _SAVE),
    (rb"\$FL[23]@", "SPSS's SAV", _SAVE),
    (rb"<stata_dta>|[\x6e-\x73][\x01\x02]\x01\0", "Stata's DTA", _SAVE),
    (rb"HEADER RECORD\*{7}LIB", "SAS's XPORT", _SAVE),
    (rb"RD[XAB][23]\n|X\n\0\0\0", "R's RData or RDS", _SAVE),
    (rb"ARROW1\0|FEA1\0", "Arrow or Feather", _SAVE),
    (rb"ORC[^ -~]", "ORC", _SAVE),
    (rb"Obj\x01.\x14?.?avro", "Avro", _SAVE),
    (rb"\x89HDF", "HDF5", _SAVE),
    (rb"\x80[\x02-\x05]", "a Python pickle", _SAVE),
    (rb"SQLite format 3\0", "a SQLite database", _SAVE),
    (rb"BZh[1-9]1AY", "packed with bzip2", _UNPACK),
    (rb"\xfd7zXZ", "packed with xz", _UNPACK),
    (rb"\x28\xb5\x2f\xfd", "packed with zstd", _UNPACK),
    (rb"7z\xbc\xaf|Rar!\x1a|.{257}ustar[\0 ]", "a 7z, RAR or tar archive", _UNPACK),
]
_ROWS = re.compile(rb"\s*\[\s*(?:[\[{\]]|/[/*])")
_OBJECT = re.compile(rb'\s*\{\s*(?:["}]|/[/*])')
_WHOLE_LINE = re.compile(rb"\s*\{[^\r\n]*\}[ \t]*[\r\n]\s*\S")
# Comments, a Markdown fence, or a few lines of any kind above a list of objects.
_PREAMBLE = re.compile(
    rb'(?:[^\r\n\[{]*+[\r\n]++){1,5}(?=\[\s*\{\s*")|(?:\s*+(?:(?://|#|```)[^\r\n]*+|/\*(?s:.*?)\*/))*+'
)


def read_table(
    source: Path | bytes,
    options: ReadOptions | None = None,
    limits: Limits | None = None,
    verbatim: Verbatim = lambda name: False,
) -> tuple[pl.DataFrame, Reading]:
    """Read a file. Plain numbers and booleans come typed, and other cells as unambiguous text.

    A `verbatim` column keeps its text as it was written, and its times of day: an id 1.10 is not 1.1.
    """
    options, limits = options or ReadOptions(), limits or Limits()
    data = _mapped(source) if isinstance(source, Path) else source
    limits.check_size(len(data), "The file")
    is_packed = data[:2] == b"\x1f\x8b"
    frame, reading = _read(_unpacked(data[:], limits) if is_packed else data, options, limits, verbatim)
    if frame.is_empty():
        raise no_rows()
    for option, formats in _APPLIES_TO.items():
        if getattr(options, option) is not None and reading.format not in formats:
            detail = f"`{option}` does not apply to this file, which is {reading.format}. Leave it out."
            raise Invalid("invalid_option", detail, field=option)
    frame, met = _without_markers(frame, options.missing) if options.missing else (frame, {})
    told = {"compression": "gzip" if is_packed else None, "missing": options.missing, "missing_found": met}
    return resolve_ambiguities(frame, options, reading.model_copy(update=told), verbatim)


def _mapped(path: Path) -> Buffer:
    """Map the file, unless it is a pipe or empty. A copy would add a third to a CSV file's time."""
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if path.stat().st_size else file.read()


def _read(
    data: Buffer, options: ReadOptions, limits: Limits, verbatim: Verbatim
) -> tuple[pl.DataFrame, Reading]:
    form = options.format or _binary_format(data[:_HEAD_BYTES])
    if form in ("xlsx", "xls"):
        return read_workbook(data[:], options, limits)
    if form == "parquet":
        return read_parquet(data[:], limits, verbatim), Reading(format=form)
    if form == "sas7bdat":
        return read_sas(data[:], options.encoding, limits)
    data, encoding = to_utf8(data, options.encoding)
    is_delimited = options.delimiter or options.header_line is not None
    form = form or ("libsvm" if not is_delimited and is_libsvm(data) else _text_format(data))
    if form == "libsvm":
        return read_libsvm(data, limits), Reading(format=form, encoding=encoding)
    if form != "csv":
        return read_records(data[:], form, limits), Reading(format=form, encoding=encoding)
    frame, reading = read_delimited(data, options, limits, verbatim)
    return frame, reading.model_copy(update={"encoding": encoding})


def _without_markers(frame: pl.DataFrame, missing: list[str]) -> tuple[pl.DataFrame, dict[str, list[str]]]:
    """Return the table with nulls for the markers, and those that each column had."""
    markers = [marker.strip() for marker in missing]
    columns = [with_nulls(cells.alias(""), markers) for cells in frame]
    met = {old.name: markers_met(old, new, markers) for old, new in zip(frame, columns, strict=True)}
    return named_frame(frame.columns, columns), {name: own for name, own in met.items() if own}


def _unpacked(data: bytes, limits: Limits) -> bytes:
    """Unpack gzip. A large file is measured first, so that one past the limit never fills the memory."""
    blocks, size = [], 0
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as packed:
            while block := packed.read(1 << 20):
                size += len(block)
                limits.check_size(size, "The unpacked file")
                if size <= _MOST_UNMEASURED:
                    blocks.append(block)
            if size <= _MOST_UNMEASURED:
                return b"".join(blocks)
            packed.seek(0)
            return packed.read(size)
    except (OSError, EOFError, zlib.error) as error:
        raise damaged("gzip", error) from None


def _binary_format(head: bytes) -> Format | None:
    """Return the format that the first bytes show, or None for text. Raise for one that is not read."""
    for pattern, name, advice in _OTHERS:
        if re.match(pattern, head.removeprefix(b"\xef\xbb\xbf"), re.DOTALL):
            raise Invalid("unsupported_format", f"This file is {name}, which is not read. {advice}")
    return next((form for form, start in _BINARY.items() if head.startswith(start)), None)


def _text_format(text: Buffer) -> Format:
    """Tell JSON from CSV. JSON below other text counts as JSON, whose reader will name the fault."""
    start = preamble.end() if (preamble := _PREAMBLE.match(text)) else 0
    if _OBJECT.match(text, start):
        return "jsonl" if _WHOLE_LINE.match(text, start) else "json"
    return "json" if _ROWS.match(text, start) else "csv"
