"""What one cell of items holds. Files, frames and single records all agree with `counts_of`."""

import math
import re
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Annotated, Any

import msgspec
import numpy as np
import polars as pl
from pydantic_core import from_json

from service.engine.files.cells import BLANKS, is_marker, is_null, python_value, quoted
from service.errors import Invalid

MOST_IN_CELL = 100_000  # as written, so a repeat counts
LONGEST_ITEM = 1000  # characters

COLLECTIONS = (list, dict, tuple, set, frozenset, np.ndarray, pl.Series, Mapping)
WHOLE_FLOAT = r"^(0|-?[1-9][0-9]*)\.0$"  # as programs print one
# Such text is never split, or a list that was cut short would pass for items with brackets and quotes.
BRACKETED = r"""(?s)^[\[{](?:\s*["']|.*[\]}]$)"""

_WHOLE_FLOAT, _BRACKETED = re.compile(WHOLE_FLOAT), re.compile(BRACKETED)
_DIGITS = re.compile(r"-?[0-9]+(?:\.[0-9]+)?")
_TEXTS = list[Annotated[str, msgspec.Meta(max_length=LONGEST_ITEM)]]
_WHOLE_NUMBERS = list[Annotated[int, msgspec.Meta(gt=-(2**63), lt=2**63 - 1)]]
_SURROGATE = re.compile("[\ud800-\udfff]")


class CellFault(ValueError):
    """Its `fault` completes a sentence that starts with the cell's place."""

    def __init__(self, fault: str, code: str = "invalid_items") -> None:
        self.fault, self.code = fault, code

    def at(self, name: str, row: int | None = None) -> Invalid:
        place = f"`{name}`" + (f" in row {row}" if row else "")
        return Invalid(self.code, f"{place} {self.fault}", field=name, row=row)


def counts_of(cell: Any, separator: str | None = None) -> Mapping[str, float] | None:
    """Return each item's count, which is finite and not 0, or None for a null. Raise `CellFault`."""
    if (entries := entries_of(cell, separator)) is None:
        return None
    return Counter(entries) if isinstance(entries, list) else entries


def entries_of(cell: Any, separator: str | None = None) -> list[str] | dict[str, float] | None:
    """Return a list's items, with their repeats, or an object's counts."""
    if type(cell) is not list and type(cell) is not dict and (cell := _unpacked(cell, separator)) is None:
        return None
    if len(cell) > MOST_IN_CELL:
        fault = f"has over {MOST_IN_CELL:,} items, which is the limit. Send fewer, or send each with a count."
        raise CellFault(fault, "too_many_items")
    if isinstance(cell, dict):
        return _plain_counts(cell) or _summed(cell.items())
    if (texts := _plain_texts(cell)) is not None:
        return texts
    # pandas shows a Parquet map as pairs, and a list of structs as dicts.
    if all(type(entry) is tuple and len(entry) == 2 for entry in cell):
        return _summed(cell)
    if all(type(entry) is dict and entry.keys() == {"key", "value"} for entry in cell):
        return _summed([(entry["key"], entry["value"]) for entry in cell])
    return list(filter(None, map(item_text, cell)))


def item_text(item: Any) -> str:
    """7, 7.0, "7" and "7.0" are one item. Other text is exact, but for surrounding spaces. A null is ""."""
    if isinstance(item := python_value(item), bytes):  # as Hive saves text
        item = item.decode(errors="surrogateescape")
    if isinstance(item, str):
        text = _WHOLE_FLOAT.sub(r"\1", item.strip())
    elif is_null(item):
        return ""
    elif not _is_number(item):
        raise _misfit("an item", item, "text or a finite number")
    else:
        text = str(int(item)) if item == int(item) else repr(float(item))
    if len(text) > LONGEST_ITEM:
        raise CellFault(f"has an item of {len(text):,} characters, and the limit is {LONGEST_ITEM:,}.")
    if _SURROGATE.search(text):
        raise CellFault("has an item that is not valid Unicode.")
    return text


def _unpacked(cell: Any, separator: str | None) -> list[Any] | dict[Any, Any] | None:
    if isinstance(cell, str):
        return _from_text(cell.strip(), separator)
    if isinstance(cell, Mapping):
        return dict(cell)
    if isinstance(cell, pl.Series):
        return list(cell.to_numpy()) if cell.dtype.is_float() else cell.to_list()
    if isinstance(cell, np.ndarray) and cell.ndim == 1:
        return list(cell) if cell.dtype.kind in "fmM" else list(cell.tolist())
    if isinstance(cell, list | tuple | set | frozenset):
        return list(cell)
    if is_null(cell := python_value(cell)):
        return None
    if separator and _is_number(cell):  # A file's lone code was read as a number.
        return [cell]
    raise _not_items(cell)


def _from_text(text: str, separator: str | None) -> list[Any] | dict[Any, Any] | None:
    if _BRACKETED.match(text):
        try:
            return from_json(text)  # type: ignore[no-any-return]
        except (ValueError, TypeError) as error:
            cause = "JSON's quotes are double" if text[1:].lstrip()[0] == "'" else str(error)
            raise CellFault(f"is {_shown(text)}, which is not valid JSON: {cause}.") from None
    if text in BLANKS or (not separator and is_marker(text)):
        return None
    if not separator:
        raise _not_items(text)
    return text.split(separator, MOST_IN_CELL)


def _plain_texts(items: Collection[Any]) -> list[str] | None:
    """Do what `item_text` does for the usual items, with no Python step for each. Return None for others."""
    try:
        texts = msgspec.convert(list(filter(None, map(str.strip, items))), _TEXTS)
        return None if b".0\n" in "\n".join([*texts, ""]).encode() else texts
    except ValueError:  # An item is too long, or not valid Unicode.
        return None
    except TypeError:
        return _whole_texts(items)


def _whole_texts(items: Collection[Any]) -> list[str] | None:
    try:
        return msgspec.json.encode(msgspec.convert(list(items), _WHOLE_NUMBERS))[1:-1].decode().split(",")
    except ValueError:
        return None


def _plain_counts(cell: dict[Any, Any]) -> dict[str, float] | None:
    numbers = cell.values()
    with suppress(OverflowError):
        if set(map(type, numbers)) <= {int, float} and all(numbers) and math.isfinite(sum(numbers, 0.0)):
            texts = _plain_texts(cell) or []
            if texts == list(cell):
                return cell
            if len(set(texts)) == len(cell):
                return dict(zip(texts, numbers, strict=True))
    return None


def _summed(pairs: Collection[tuple[Any, Any]]) -> dict[str, float]:
    counts: dict[str, float] = {}
    for item, given in pairs:
        text, count = item_text(item), python_value(given)
        if isinstance(count, str) and _DIGITS.fullmatch(count):  # as in Hive's maps of text
            count = float(count)
        if text and count is not None:
            if not isinstance(count, bool) and not _is_number(count):
                raise _misfit(f"for {_shown(text)} a count", count, "a finite number")
            counts[text] = counts.get(text, 0.0) + float(count)
            if math.isinf(counts[text]):
                raise _misfit(f"for {_shown(text)} a count", counts[text], "a finite number")
    return {text: count for text, count in counts.items() if count}


def _is_number(value: Any) -> bool:
    is_real = isinstance(value, int | float | Decimal) and not isinstance(value, bool)
    return is_real and value == value and abs(value) <= 1.7976931348623157e308


def _misfit(what: str, value: Any, expected: str) -> CellFault:
    # Such a cell is seldom meant as items. It is more often a part of a nested record.
    is_nested = isinstance(value, (*COLLECTIONS, str, bytes))
    fault = f"has {what} that is {_shown(value)}, but must be {expected}."
    return CellFault(fault, "nested_value" if is_nested else "invalid_items")


def _not_items(cell: Any) -> CellFault:
    return CellFault(
        f'is {_shown(cell)}, but must be a list of items, an object of counts such as {{"a": 2}}, or null. '
        "Plain text needs the column to have a `separator`."
    )


def _shown(value: Any) -> str:
    if isinstance(value, COLLECTIONS):
        return "an object" if isinstance(value, Mapping) else "a list"
    return quoted(value)
