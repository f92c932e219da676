"""The fenced blocks of the README and the manual."""

import re
from typing import NamedTuple

from tests.servers import ROOT

_HEADING_OR_BLOCK = re.compile(r"^#+ ([^\n]*)|^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


class Block(NamedTuple):
    heading: str
    language: str
    text: str


def blocks(page):
    found, heading = [], ""
    for title, language, text in _HEADING_OR_BLOCK.findall((ROOT / page).read_text("utf-8")):
        heading = title or heading
        found += [Block(heading, language, text)] * (not title)
    return found
