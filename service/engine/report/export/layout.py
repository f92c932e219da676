"""Where boxes and lines of text go, with no font to measure. Trees grow rightward, so labels have room."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from functools import lru_cache

_WORDS = re.compile(r"[!-~]+ ?|. ?", re.DOTALL)  # Chinese may break between any two characters.


def width_of(text: str) -> float:
    """In ems, and no less than in the usual sans-serif fonts, of which DejaVu Sans is the widest."""
    return sum(map(_width_of_char, text))


@lru_cache(maxsize=4096)
def _width_of_char(char: str) -> float:
    if not char.isascii():
        is_pictogram = unicodedata.category(char) == "So"
        return 1.3 if is_pictogram else 1.0 if unicodedata.east_asian_width(char) in "WF" else 0.9
    if char in " .,:;'|ijl!()[]ftrI/\\-":
        return 0.41
    return 1.0 if char in "MWmw@%" else 0.84 if char.isupper() or char in "<=>+#&~^" else 0.64


def wrapped(text: str, ems: float, most: int) -> list[str]:
    """At most so many lines. What does not fit gives way to an ellipsis."""
    if width_of(text) <= ems:
        return [text]
    lines = [""]
    for word in _WORDS.finditer(text):
        for piece in [word[0]] if width_of(word[0]) <= ems else word[0]:
            if width_of(lines[-1] + piece.rstrip()) > ems:
                if len(lines) == most:
                    while width_of(lines[-1]) > ems - 1:
                        lines[-1] = lines[-1][:-1]
                    return [*lines[:-1], lines[-1].rstrip() + "…"]
                lines.append("")
            lines[-1] += piece
    return lines


def tops(
    nodes: Sequence[int], children: Mapping[int, range], heights: Mapping[int, int], gap: int
) -> dict[int, int]:
    """Each box's top. `nodes` lists parents first. A subtree has a band to itself, so nothing can overlap."""
    band: dict[int, int] = {}  # a subtree's height
    own: dict[int, int] = {}  # the top of the box, within its band
    first: dict[int, int] = {}  # the top of its first child's band, within its own
    for node in reversed(nodes):
        stacked, middles = 0, []
        for child in children[node]:
            middles.append(stacked + own[child] + heights[child] // 2)
            stacked += band[child] + gap
        top = (middles[0] + middles[-1] - heights[node]) // 2 if middles else 0
        own[node], first[node] = max(top, 0), max(-top, 0)
        band[node] = max(own[node] + heights[node], first[node] + stacked - gap)
    starts = {nodes[0]: 0}
    for node in nodes:
        start = starts[node] + first[node]
        for child in children[node]:
            starts[child], start = start, start + band[child] + gap
    return {node: starts[node] + own[node] for node in nodes}
