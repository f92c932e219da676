"""When two values are the same category, and how that category is spelled."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import date
from decimal import Decimal
from typing import Any

import numpy as np

from service.engine.data.notice import Notice, listed
from service.engine.files.cells import BLANKS, is_marker, narrow
from service.engine.files.kinds import LARGEST_EXACT

FULL_STOPS = ".。"

_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?")
_BOOLEANS = [("false", "true"), ("no", "yes"), ("n", "y"), ("f", "t"), ("0", "1"), ("否", "是")]


def spelling(value: Any) -> str | None:
    """A value as a level's text, or None if it is blank. 1, 1.0 and "1.0" are all "1", but "01" is not."""
    if isinstance(value, str):
        text = value.strip()
        if text in BLANKS:
            return None
        if not _NUMBER.fullmatch(number := narrow(text)):
            return text
        number = number.rstrip("0").rstrip(".") if "." in number else number
        return "0" if number == "-0" else number
    if value is None or value != value:
        return None
    if isinstance(value, float):
        is_whole = value.is_integer() and abs(value) < LARGEST_EXACT
        return str(int(value)) if is_whole else np.format_float_positional(value, trim="-")
    if isinstance(value, int):
        return str(value).lower()
    return value.isoformat()[:10] if isinstance(value, date) else spelling(str(value))


def key_of(text: str, case_sensitive: bool) -> str:
    return text if case_sensitive else text.lower()


def likeness(text: str, case_sensitive: bool) -> str:
    """Shared by spellings that a reader would not tell apart: by case, width, spacing or a full stop."""
    if text.isascii() and text.isalnum():  # as most are
        return key_of(text, case_sensitive)
    text = unicodedata.normalize("NFC", text)
    return text if case_sensitive else " ".join(narrow(text).lower().split()).rstrip(FULL_STOPS) or text


def are_numbers(levels: Iterable[str]) -> bool:
    return all(map(_NUMBER.fullmatch, levels))


def markers_are_missing(levels: Iterable[str]) -> bool:
    """Among numbers or booleans `NA` is a missing value. Among words it is one more word."""
    others = [level for level in levels if not is_marker(level)]
    return bool(others) and (are_numbers(others) or {level.lower() for level in others} <= set(_BOOLEANS[0]))


def level_codes(levels: list[str], case_sensitive: bool) -> dict[str, float]:
    """Each level's index by its key. True and false answer to their other names too."""
    codes = {key_of(level, case_sensitive): float(index) for index, level in enumerate(levels)}
    for no, yes in _BOOLEANS[:2]:
        if codes.keys() == {no, yes} and not case_sensitive:
            return {name: codes[own] for pair in _BOOLEANS for name, own in zip(pair, (no, yes), strict=True)}
    return codes


def count_levels(
    name: str, counts: Iterable[tuple[Any, int]], case_sensitive: bool
) -> tuple[Counter[str], list[Notice]]:
    """The rows of each level, in sorted order, and each under its most common spelling."""
    groups: defaultdict[str, list[tuple[str, Any, int]]] = defaultdict(list)
    for value, count in counts:
        if count and (text := spelling(value)) is not None:
            groups[likeness(text, case_sensitive)].append((text, value, count))
    named = {_commonest(group): group for group in groups.values()}
    if any(map(is_marker, named)) and markers_are_missing(named):
        named = {level: group for level, group in named.items() if not is_marker(level)}
    levels = sorted(named, key=Decimal if are_numbers(named) else str)
    totals, merged = Counter({level: named[level][0][2] for level in levels}), []
    for level in levels:
        if len(group := named[level]) > 1:
            totals[level] = sum(count for _, _, count in group)
            merged.append((level, sorted(value for _, value, _ in group)))
    return totals, [_merge_notice(name, merged)] if merged else []


def _commonest(group: list[tuple[str, Any, int]]) -> str:
    if len(group) == 1:
        return group[0][0]
    counts: Counter[str] = Counter()
    for text, _, count in group:
        counts[text] += count
    return max(sorted(counts), key=counts.__getitem__)


def _merge_notice(name: str, merged: list[tuple[str, list[Any]]]) -> Notice:
    groups = "; ".join(f"{listed(values)} as {level!r}" for level, values in merged[:10])
    more = f"; and {len(merged) - 10} more" if len(merged) > 10 else ""
    detail = f"Spellings in `{name}` were merged: {groups}{more}. `case_sensitive` keeps letter cases apart."
    return Notice(code="merged_levels", feature=name, detail=detail)
