"""What the pictures share: the page, and text that is fitted with no font to measure.

A picture has no styles or script, so a page under a strict content policy can hold it.
"""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

from service.engine.report.export.markup import block, element, text_of

SIZE, LINE, MARGIN = 12, 16, 16
INK, FAINT, EDGE = "#1c2430", "#566171", "#a9b3c1"
# Okabe and Ito's colours, which people with colour blindness can tell apart.
COLOURS = ["#d55e00", "#56b4e9", "#009e73", "#e69f00", "#0072b2", "#cc79a7", "#f0e442", "#000000"]

_FONTS = (
    "'Noto Sans', 'Helvetica Neue', Arial, 'Noto Sans CJK SC', 'PingFang SC', 'Microsoft YaHei', sans-serif"
)
_WORDS = re.compile(r"[!-~]+ ?|. ?", re.DOTALL)  # Chinese may break between any two characters.


def page(title: str, width: int, height: int, *parts: str) -> str:
    """Write a picture whose parts fit in this width and height, with a margin around them."""
    size = {"width": width + 2 * MARGIN, "height": height + 2 * MARGIN}
    return block(
        "svg",
        element("title", text_of(title)),
        element("rect", fill="#fff", **size),
        block("g", *parts, transform=f"translate({MARGIN} {MARGIN})"),
        xmlns="http://www.w3.org/2000/svg",
        viewBox=f"0 0 {size['width']} {size['height']}",
        font_family=_FONTS,
        font_size=SIZE,
        fill=INK,
        **size,
    )


def paragraphs(texts: Iterable[str], width: int) -> list[str]:
    """Draw texts from the top down, as one element for each line."""
    lines = [line for text in texts for line in wrapped(text, width / SIZE, 4)]
    return [text_at(line, 0, row * LINE, INK) for row, line in enumerate(lines)]


def text_at(line: str, x: int, top: int, colour: str, **attributes: str) -> str:
    return element("text", text_of(line), x=x, y=top + SIZE, fill=colour, **attributes)


def width_of(text: str) -> float:
    """Estimate a width in ems, with no font to measure. It allows for DejaVu Sans, the widest usual font."""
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
    """Wrap text into at most `most` lines. What does not fit gives way to an ellipsis."""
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
