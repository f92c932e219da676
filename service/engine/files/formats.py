"""Which format a file's first bytes show, and the names of those that are not read."""

import re

from service.engine.files.settings import Format
from service.engine.files.text import Buffer
from service.errors import Invalid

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


def binary_format(head: bytes) -> Format | None:
    """None for text."""
    for pattern, name, advice in _OTHERS:
        if re.match(pattern, head.removeprefix(b"\xef\xbb\xbf"), re.DOTALL):
            raise Invalid("unsupported_format", f"This file is {name}, which is not read. {advice}")
    return next((form for form, start in _BINARY.items() if head.startswith(start)), None)


def text_format(text: Buffer) -> Format:
    """JSON below other text is still JSON, whose reader will name the fault."""
    start = preamble.end() if (preamble := _PREAMBLE.match(text)) else 0
    if _OBJECT.match(text, start):
        return "jsonl" if _WHOLE_LINE.match(text, start) else "json"
    return "json" if _ROWS.match(text, start) else "csv"
