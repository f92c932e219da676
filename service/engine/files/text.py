"""A text file's bytes as UTF-8."""

import codecs

import charset_normalizer

from service.errors import Invalid

_CANDIDATES = ["utf_8", "utf_16", "gb18030", "cp1252"]


def to_utf8(data: bytes, encoding: str | None) -> tuple[bytes, str]:
    """The text without a byte-order mark, and the name of its encoding."""
    try:
        name = codecs.lookup(encoding or _detect(data)).name
        if encoding or name != "utf-8":
            data = data.decode(name).encode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        detail = (
            f"Line {line} is not {error.encoding} text. Set `encoding` to the one that the file was saved in."
        )
        raise Invalid("invalid_encoding", detail, field="encoding", line=line) from None
    except (LookupError, ValueError):
        detail = f"{encoding!r} is no `encoding` of this file. Try utf-8, utf-16, gbk or cp1252."
        raise Invalid("invalid_encoding", detail, field="encoding") from None
    if b"\0" in data:
        raise _not_text()
    return data.removeprefix(codecs.BOM_UTF8), name


def _detect(data: bytes) -> str:
    matches = charset_normalizer.from_bytes(data, cp_isolation=_CANDIDATES)
    best = matches.best()
    if best is None:
        raise _not_text()
    if best.encoding == "cp1252" and any(match.encoding == "gb18030" for match in matches):
        detail = (
            "The file can be read as Chinese (GBK, gb18030) or as Western text (Windows-1252, cp1252). "
            "Set `encoding` to gb18030 or cp1252, or save it as UTF-8."
        )
        raise Invalid("ambiguous_encoding", detail, field="encoding")
    return best.encoding


def _not_text() -> Invalid:
    detail = (
        "The file is not XLSX, Parquet, or text in UTF-8, UTF-16, GBK or Windows-1252. "
        "If it is text, set `encoding`, or save it as UTF-8."
    )
    return Invalid("unreadable_file", detail, field="encoding")
