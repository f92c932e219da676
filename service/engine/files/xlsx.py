"""What only an XLSX file's XML tells: how far a sheet reaches, and which formulas were never computed."""

import io
import re
import string
import zipfile
from collections.abc import Iterator
from typing import IO
from xml.etree import ElementTree

from service.engine.files.settings import Limits
from service.errors import Invalid

_CELL_BYTES = 32  # in the reader, which loads a sheet as a full rectangle however few its values are
_DIGITS, _LETTERS = string.digits.encode(), string.ascii_letters.encode()
_REFERENCE = rb"""\sr\s*=\s*["']"""
_FILLED = re.compile(rb"""r\s*=\s*["']([A-Za-z]{1,7}+[0-9]{1,10}+)["'][^<>]*+(?<!/)>""")
_BARE = re.compile(rb"<(?:\w+:)?c(?=[\s>/])(?![^<>]*" + _REFERENCE + rb")")
_ROW = re.compile(rb"<(?:\w+:)?row\b(?:[^<>]*" + _REFERENCE + rb"([0-9]{1,10}))?")
_FORMULA = re.compile(
    rb"<(?:\w+:)?c(\s[^<>]*)>\s*<(?:\w+:)?f\b[^<>]*(?:/>|>[^<]*</[\w:]+>)\s*(?:<(?:\w+:)?v>([^<]*))?"
)
_HAS_FORMULA = re.compile(rb"f(?<=[<:]f)[\s>/]")


def check_archive(data: bytes, limits: Limits) -> None:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        parts = archive.infolist()
        if not any(part.filename.startswith("xl/") for part in parts):
            detail = "This is a ZIP archive, but no XLSX workbook. Send the table itself, plain or as gzip."
            raise Invalid("unsupported_format", detail)
        limits.check_size(sum(part.file_size for part in parts), "The unpacked workbook")
        for part in parts:
            with archive.open(part) as content:  # fails if the part is longer than it claims
                rows, columns = _extent(content)
            limits.check_size(
                rows * columns * _CELL_BYTES, f"A sheet that reaches row {rows:,} and column {columns:,}"
            )


def _extent(content: IO[bytes]) -> tuple[int, int]:
    """At least as far as a sheet's values reach. A cell without a reference follows the one before it."""
    rows, names, bare, row = 0, {b"A"}, 0, 0
    for block in _blocks(content):
        if cells := b" ".join(_FILLED.findall(block)).upper():
            names.update(cells.translate(None, _DIGITS).split())
            rows = max(rows, *map(int, set(cells.translate(None, _LETTERS).split())))
        stretches = _ROW.split(block)
        is_usual = block.count(b"<c") == block.count(b'<c r="') and b":c" not in block
        has_bare = not is_usual and _BARE.search(block)
        for number, text in zip(stretches[1::2], stretches[2::2], strict=True):
            row = int(number or row + 1)
            if has_bare and (count := len(_BARE.findall(text))):
                rows, bare = max(rows, row), max(bare, count)
    widest = max(names, key=lambda name: (len(name), name))
    return rows, bare + sum((letter - 64) * 26**place for place, letter in enumerate(reversed(widest)))


def _blocks(content: IO[bytes]) -> Iterator[bytes]:
    """Whole rows."""
    pieces: list[bytes] = []
    while block := content.read(1 << 20):
        rows, end, rest = block.rpartition(b"row>")
        if end:
            yield b"".join([*pieces, rows, end])
            pieces = []
        pieces.append(rest)
    yield b"".join(pieces)


def uncomputed_cells(data: bytes, sheet: str) -> list[tuple[int, str]]:
    """The row and the reference of each formula that a program wrote and no spreadsheet has computed.

    Such a program saves no value; or it saves 0 for every formula, and asks that all be computed on loading.
    """
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            return []
        book = archive.read("xl/workbook.xml")
        with archive.open(_part_of(sheet, book, archive)) as content:
            blocks = filter(_HAS_FORMULA.search, _blocks(content))
            formulas = [found for block in blocks for found in _FORMULA.findall(block)]
    are_zeros = b'fullCalcOnLoad="1"' in book and all(value == b"0" for _, value in formulas)
    tags = (tag for tag, value in formulas if are_zeros or not (value or b'"str"' in tag))
    places = filter(None, (_FILLED.search(tag + b">") for tag in tags))
    return [(int(place[1].lstrip(_LETTERS)), place[1].decode()) for place in places]


def _part_of(sheet: str, book: bytes, archive: zipfile.ZipFile) -> str:
    entry = next(
        each for each in ElementTree.fromstring(book).iterfind(".//{*}sheet") if each.get("name") == sheet
    )
    id = next(value for key, value in entry.items() if key.endswith("}id"))
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = next(link.attrib["Target"] for link in links if link.get("Id") == id)
    return next(name for name in archive.namelist() if f"/{name}".lower().endswith(target.lower()))
