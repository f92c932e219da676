"""How a model is named: `credit`, `credit:3` or `credit@challenger`."""

import re
from functools import lru_cache
from typing import NamedTuple

from service.errors import Invalid

LIVE = "live"
_NAME = r"\w[\w.-]{0,99}"
_REF = re.compile(rf"({_NAME})(?::([0-9]{{1,9}})|@({_NAME}))?")


class Version(NamedTuple):
    name: str
    number: int

    def __str__(self) -> str:
        return f"{self.name}:{self.number}"


class Alias(NamedTuple):
    name: str
    alias: str

    def __str__(self) -> str:
        return f"{self.name}@{self.alias}"


Ref = Version | Alias


@lru_cache(maxsize=4096)
def parse_ref(text: str, field: str = "model") -> Ref:
    if not (match := _REF.fullmatch(text)):
        detail = f"`{field}` must look like credit, credit:3 or credit@challenger."
        raise Invalid("bad_name", detail, field=field)
    name, number, alias = match.groups()
    return Version(name, int(number)) if number else Alias(name, alias or LIVE)


def check_name(text: str, field: str = "name") -> str:
    if not re.fullmatch(_NAME, text):
        detail = (
            f"`{field}` must be 1 to 100 letters (of any script), digits, `_`, `-` or `.`, "
            "and start with neither of the last two."
        )
        raise Invalid("bad_name", detail, field=field)
    return text


def parse_scope(text: str) -> Ref | str:
    """As a filter, a bare name stands for all its versions and aliases, and stays a string."""
    ref = parse_ref(text)
    return text if ref.name == text else ref
