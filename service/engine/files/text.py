"""A text file's bytes as UTF-8."""

import codecs

import charset_normalizer

from service.errors import Invalid

_UNICODE = ["utf_8", "utf_16"]
# GB2312 is GB18030's everyday part. Unlike the whole, it never reads `ür` as one Chinese character.
_CANDIDATES = [*_UNICODE, "gb18030", "gb2312", "cp1252"]
_MOST_CHAOS = 0.2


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
    if (nul := data.find(b"\0")) >= 0:
        line = data.count(b"\n", 0, nul) + 1
        detail = (
            f"Line {line} has a NUL byte, which text does not. Remove it, or set `encoding` (utf-16-le, say)."
        )
        raise Invalid("unreadable_file", detail, field="encoding", line=line)
    return data.removeprefix(codecs.BOM_UTF8), name


def _detect(data: bytes) -> str:
    # The default threshold drops UTF-8 as too messy when every amount has a € sign, so it is applied here.
    matches = charset_normalizer.from_bytes(
        data, cp_isolation=_CANDIDATES, threshold=10, preemptive_behaviour=False
    )
    chaos = {
        name: match.chaos
        for match in matches
        for name in match.could_be_from_charset
        if match.chaos < _MOST_CHAOS or name in _UNICODE
    }
    if not chaos:
        detail = (
            "The file is not XLSX, Parquet, or text in UTF-8, UTF-16, GBK or Windows-1252. "
            "If it is text, set `encoding`, or save it as UTF-8."
        )
        raise Invalid("unreadable_file", detail, field="encoding")
    best = next(name for name in _CANDIDATES if name in chaos)
    if best == "gb18030" and "cp1252" in chaos:
        lead = chaos["cp1252"] - chaos[best]
        if lead < 0 or (lead == 0 and "gb2312" not in chaos):
            detail = (
                "The file can be read as Chinese (GBK, gb18030) or as Western text (Windows-1252, cp1252). "
                "Set `encoding` to gb18030 or cp1252, or save it as UTF-8."
            )
            raise Invalid("ambiguous_encoding", detail, field="encoding")
    return best
