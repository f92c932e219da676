"""When two values are the same level of a category, and how that level is written."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import date
from decimal import Decimal
from types import NoneType
from typing import Any

import numpy as np

from service.engine.data.notice import Notice, listed
from service.engine.files.cells import BLANKS, half_width, is_marker
from service.engine.files.inference import LARGEST_EXACT

FULL_STOPS = ".。"

_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?")
_BOOLEANS = [("false", "true"), ("no", "yes"), ("n", "y"), ("f", "t"), ("0", "1"), ("否", "是")]
_CODES = [("f", "t"), ("0", "1")]


def canonical_text(value: Any) -> str | None:
    """Return a value as a level's text, or None if blank. 1, 1.0 and "1.0" give "1", but "01" stays."""
    if type(value) is int:
        return str(value)
    if isinstance(value, str):
        text = value.strip()
        if text in BLANKS:
            return None
        if not _NUMBER.fullmatch(number := half_width(text)):
            return text
        number = number.rstrip("0").rstrip(".") if "." in number else number
        return "0" if number == "-0" else number
    if value is None or value != value:
        return None
    if isinstance(value, float):
        is_whole = value.is_integer() and abs(value) < LARGEST_EXACT
        return str(int(value)) if is_whole else np.format_float_positional(value, trim="-")
    if isinstance(value, bool):
        return str(value).lower()
    return value.isoformat()[:10] if isinstance(value, date) else canonical_text(str(value))


def key_of(text: str, case_sensitive: bool) -> str:
    return text if case_sensitive else text.lower()


def normalized_key(text: str, case_sensitive: bool) -> str:
    """Return a key that ignores letter case, character width, spacing and a final full stop."""
    if text.isascii() and text.isalnum():  # This is the usual case, and needs no normalising.
        return key_of(text, case_sensitive)
    text = unicodedata.normalize("NFC", text)
    return text if case_sensitive else " ".join(half_width(text).lower().split()).rstrip(FULL_STOPS) or text


def are_numbers(levels: Iterable[str]) -> bool:
    return all(map(_NUMBER.fullmatch, levels))


def markers_are_missing(levels: Iterable[str]) -> bool:
    """Among numbers or booleans `NA` is a missing value. Among words it is one more word."""
    others = [level for level in levels if not is_marker(level)]
    return bool(others) and (are_numbers(others) or {level.lower() for level in others} <= set(_BOOLEANS[0]))


def is_flag(levels: Iterable[str]) -> bool:
    """Whether the levels have a yes and its no. Among other levels, `0` and `1` or `F` and `T` are codes."""
    keys = {level.lower() for level in levels}
    return any(keys == set(pair) if pair in _CODES else keys >= set(pair) for pair in _BOOLEANS)


def with_both_answers(levels: list[str]) -> list[str]:
    """Turn levels that all say yes or no into a pair that knows every spelling of both.

    A digit or an `F` is as likely to be a branch, a grade or a sex, and so says neither.
    """
    keys = {level.lower() for level in levels}
    if not keys or keys <= {"0", "1", "f"} or not keys <= {name for pair in _BOOLEANS for name in pair}:
        return levels
    return list(_BOOLEANS[0] if keys <= set(_BOOLEANS[0]) else _BOOLEANS[1])


def level_codes(levels: list[str], case_sensitive: bool) -> dict[str, float]:
    """Map each level's key to its index. True and false also match yes and no, and the like."""
    codes = {key_of(level, case_sensitive): float(index) for index, level in enumerate(levels)}
    for no, yes in _BOOLEANS[:2]:
        if codes.keys() == {no, yes} and not case_sensitive:
            return {name: codes[own] for pair in _BOOLEANS for name, own in zip(pair, (no, yes), strict=True)}
    return codes


def count_levels(
    name: str, values: Sequence[Any], counts: Sequence[int], case_sensitive: bool
) -> tuple[Counter[str], list[Notice]]:
    """Count the rows of each level, in sorted order. Merged variants take their commonest text."""
    if set(map(type, values)) <= {int, NoneType}:  # A whole number has only one spelling.
        pairs = sorted(pair for pair in zip(values, counts, strict=True) if pair[0] is not None and pair[1])
        return Counter({str(value): count for value, count in pairs}), []
    texts = {at: text for at, value in enumerate(values) if counts[at] and (text := canonical_text(value))}
    keys = [normalized_key(text, case_sensitive) for text in texts.values()]
    n_alike, totals, groups, merged = Counter(keys), {}, defaultdict(list), {}
    for key, (at, text) in zip(keys, texts.items(), strict=True):
        if n_alike[key] == 1:
            totals[text] = counts[at]
        else:
            groups[key].append(at)
    for group in groups.values():
        spellings: Counter[str] = Counter()
        for at in group:
            spellings[texts[at]] += counts[at]
        level = max(sorted(spellings), key=spellings.__getitem__)
        totals[level], merged[level] = spellings.total(), sorted(values[at] for at in group)
    if any(map(is_marker, totals)) and markers_are_missing(totals):
        totals = {level: count for level, count in totals.items() if not is_marker(level)}
    levels = sorted(totals, key=Decimal if are_numbers(totals) else str)
    told = [(level, merged[level]) for level in levels if level in merged]
    return Counter({level: totals[level] for level in levels}), [_merge_notice(name, told)] if told else []


def _merge_notice(name: str, merged: list[tuple[str, list[Any]]]) -> Notice:
    groups = "; ".join(f"{listed(values)} as {level!r}" for level, values in merged[:10])
    more = f"; and {len(merged) - 10} more" if len(merged) > 10 else ""
    detail = f"Spellings in `{name}` were merged: {groups}{more}. `case_sensitive` keeps letter cases apart."
    return Notice(code="merged_levels", feature=name, detail=detail)
