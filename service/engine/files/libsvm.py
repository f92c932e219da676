"""Read libsvm's and SVMlight's text: on each line a label, and then `index:value` for each item."""

import re

import numpy as np
import polars as pl

from service.engine.files.cells import quoted
from service.engine.files.inference import with_whole_type
from service.engine.files.item_series import Entries
from service.engine.files.settings import Limits, no_rows
from service.engine.files.text import Buffer, line_at
from service.engine.jit import in_threads
from service.errors import Invalid

_BLOCK_BYTES = 1 << 22
_LINE_END = re.compile(rb"[\r\n]|\Z")
_NUMBER = rb"[-+.0-9eE]++"
# Comments and labels that stand alone, and then a label with items.
_START = re.compile(
    rb"(?:\s*+(?:#[^\r\n]*+|%b[ \t]*+(?=[\r\n#])))*+\s*+%b(?:[ \t]++(?:qid|\d++):%b)++[ \t]*+(?:[\r\n#]|\Z)"
    % (_NUMBER, _NUMBER, _NUMBER)
)


def is_libsvm(text: Buffer) -> bool:
    return bool(_START.match(text))


def read_libsvm(text: Buffer, limits: Limits) -> pl.DataFrame:
    """Return `label` and `items`, whose indexes stay as written. Any `qid` becomes `query_id`."""
    cuts = [0]
    while cuts[-1] < len(text):
        cuts.append(_LINE_END.search(text, cuts[-1] + _BLOCK_BYTES).start())  # type: ignore[union-attr]
    blocks = in_threads(lambda at: _block(text, cuts[at], cuts[at + 1]), range(len(cuts) - 1))
    if not sum(map(len, blocks)):
        raise no_rows()
    frame = pl.concat(blocks)
    limits.check_size(int(frame.estimated_size()), "The unpacked table")
    frame = frame.with_columns(with_whole_type(frame["label"]))
    return frame if frame["query_id"].count() else frame.drop("query_id")


def _block(text: Buffer, start: int, stop: int) -> pl.DataFrame:
    block = text[start:stop].replace(b"\r\n", b"\n").replace(b"\r", b"\n").replace(b"\t", b" ")
    lines = pl.Series(block.decode().split("\n")).str.splitn("#", 2).struct[0].str.strip_chars()
    places, lines = np.flatnonzero(lines != ""), lines.filter(lines != "")

    def check(is_bad: pl.Series, words: pl.Series, fault: str, ends: np.ndarray | None = None) -> None:
        """`ends` has where each line's words end, if it has several."""
        for at in is_bad.fill_null(True).arg_true()[:1]:
            line = line_at(text, start) + int(places[at if ends is None else ends.searchsorted(at, "right")])
            detail = f"Line {line} has {quoted(words[at])}, {fault}. A line is like `1 3:1 17:0.5`."
            raise Invalid("invalid_libsvm", detail, line=line)

    label, rest = lines.str.splitn(" ", 2).struct.unnest()
    labels = label.cast(pl.Float64, strict=False)
    check(~labels.is_finite(), label, "but must start with a label that is one finite number")
    rest = rest.fill_null("").str.strip_chars_start()
    query = rest.str.extract(r"^qid:([0-9]{1,18})\b").cast(pl.Int64)
    if query.count():
        rest = rest.str.replace(r"^qid:[0-9]{1,18}\b", "")
    lists = rest.str.split(" ").list.filter(pl.element() != "")
    lengths, words = lists.list.len().to_numpy().astype(np.int64), lists.explode(empty_as_null=False)
    index, value = words.str.splitn(":", 2).struct.unnest()
    ids, counts = index.cast(pl.Int64, strict=False), value.cast(pl.Float64, strict=False)
    check((ids < 0) | ~counts.is_finite(), words, "which is no index and finite value", np.cumsum(lengths))
    cells = Entries(lengths, np.zeros(len(lines), bool), ids, counts).series()
    check(cells.map.len() < pl.Series(lengths), lines, "which gives an index twice")
    return pl.DataFrame({"label": labels, "query_id": query, "items": cells})
