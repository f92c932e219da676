"""Detect a text file's encoding, and convert its bytes to UTF-8."""

import codecs
from itertools import filterfalse, islice, pairwise
from mmap import mmap
from typing import TypeAlias

import chardet
import nanoarrow
import numpy as np
import polars as pl

from service.engine.files.dtypes import as_text
from service.errors import Invalid

Buffer: TypeAlias = bytes | mmap

_CANDIDATES = ["utf-8", "utf-8-sig", "utf-16", "gb18030", "big5hkscs", "cp949", "cp932", "cp1252", "cp1251"]
_CLOSE = 0.9  # of the best encoding's confidence
_BLOCK = 1 << 16
_SPACED = bytes.maketrans(b'\0\1",;', b"     ")


def to_utf8(data: Buffer, encoding: str | None) -> tuple[Buffer, str]:
    """Return the text without a byte-order mark, and the name of its encoding."""
    try:
        name = codecs.lookup(encoding or _detect(data)).name.removesuffix("-sig")
        if name != "utf-8" or not _is_utf8(data):
            data = str(data, name).encode()
    except UnicodeDecodeError as error:
        line = line_at(data, error.start)
        detail = (
            f"Line {line} is not {error.encoding} text. Set `encoding` to the one that the file was saved in."
        )
        raise Invalid("invalid_encoding", detail, field="encoding", line=line) from None
    except (LookupError, ValueError):
        detail = f"{encoding!r} is no `encoding` of this file. Try utf-8, utf-16, gbk or cp1252."
        raise Invalid("invalid_encoding", detail, field="encoding") from None
    if (nul := data.find(b"\0")) >= 0:
        line = line_at(data, nul)
        detail = (
            f"Line {line} has a NUL byte, which text does not. Remove it, or set `encoding` (utf-16-le, say)."
        )
        raise Invalid("unreadable_file", detail, field="encoding", line=line)
    return data[3:] if data[:3] == codecs.BOM_UTF8 else data, name


def line_at(data: Buffer, offset: int) -> int:
    """Return the number, from 1, of the line that holds a byte."""
    before = data[:offset]
    return before.count(b"\n") + before.count(b"\r") - before.count(b"\r\n") + 1


def _detect(data: Buffer) -> str:
    """Give chardet only the words that are not ASCII, since a table's digits would drown them."""
    blocks = filterfalse(bytes.isascii, (data[start:stop] for start, stop in pairwise(_cuts(data))))
    words = filterfalse(bytes.isascii, b"".join(islice(blocks, 2)).translate(_SPACED).split())
    sample = b" ".join(dict.fromkeys(words))
    best, *others = chardet.detect_all(
        sample and sample + b"\n", ignore_threshold=True, include_encodings=_CANDIDATES, compat_names=False
    )
    if others and others[0]["confidence"] >= _CLOSE * best["confidence"]:
        detail = (
            f"The file can be read as {best['encoding']} or as {others[0]['encoding']}. "
            "Set `encoding` to the one that it was saved in, or save it as UTF-8."
        )
        raise Invalid("ambiguous_encoding", detail, field="encoding")
    if not best["encoding"]:
        detail = "The file is in no format that is read. If it is text, set `encoding`, or save it as UTF-8."
        raise Invalid("unreadable_file", detail, field="encoding")
    return best["encoding"]


def _cuts(data: Buffer) -> list[int]:
    """Return the bounds of blocks of whole lines, which therefore cut no character in two."""
    cuts = [0]
    while cuts[-1] < len(data):
        cuts.append(data.find(b"\n", cuts[-1] + _BLOCK) + 1 or len(data))
    return cuts


def _is_utf8(data: Buffer) -> bool:
    """polars checks the bytes where they lie, ten times as fast as Python decodes them."""
    cuts = np.array(_cuts(data), np.int64)
    blocks = nanoarrow.c_array_from_buffers(
        nanoarrow.large_binary(), len(cuts) - 1, [None, cuts, np.frombuffer(data, np.uint8)]
    )
    return as_text(pl.Series(blocks)) is not None
