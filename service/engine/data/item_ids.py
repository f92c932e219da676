"""Give each of a column's items an id: whole numbers by value, and then other text by code point."""

import secrets
from typing import Any

import numpy as np
import polars as pl

from service.engine.files.dtypes import with_standard_dtype
from service.engine.files.item_cells import LONGEST_ITEM, WHOLE_FLOAT, CellFault, item_text
from service.engine.files.item_series import SPACES
from service.engine.jit import Array, kernel
from service.errors import TooLarge

MOST_DIFFERENT = 10_000_000  # items in a column
MOST_ENTRIES = 1_000_000_000  # items in all of a column's cells

BLANK, BAD = -1, -2  # in place of an id

_FEW_IDS = 1 << 16


def check_entries(name: str, n_entries: int) -> None:
    if n_entries > MOST_ENTRIES:
        raise _too_many(name, f"{MOST_ENTRIES:,} items in all its cells")


def _too_many(name: str, most: str) -> TooLarge:
    detail = f"`{name}` has over {most}, which is the limit. Drop the rarest items, or some rows."
    return TooLarge("too_many_items", detail, field=name)


def can_be_ids(n_numbers: int, n_entries: int) -> bool:
    """Whether the numbers from 0 are few enough for arrays that have a place for each."""
    return n_numbers <= min(max(n_entries, _FEW_IDS), MOST_DIFFERENT)


def numbered(name: str, items: pl.Series) -> tuple[Array, Array, pl.Series]:
    """Return a code for each entry's spelling, the id of each code, and the name of each id."""
    if items.dtype.is_integer() and len(items) and not items.null_count():
        numbers = items.to_numpy() if items.dtype not in (pl.Int128, pl.UInt128) else np.array([-1])
        if numbers.min() >= 0 and can_be_ids(n_ids := int(numbers.max()) + 1, len(items)):
            return numbers, np.arange(n_ids), pl.Series(np.arange(n_ids))
    codes, texts = _spellings(name, with_standard_dtype(items))
    is_bad = (texts.is_null() | (texts.str.len_chars() > LONGEST_ITEM)).to_numpy()
    ids = np.where(is_bad, BAD, BLANK)
    spellings = pl.DataFrame({"text": texts, "number": _whole_numbers(texts)}).with_row_index("code")
    spellings = spellings.filter((texts != "") & pl.Series(~is_bad)).sort("number", "text", nulls_last=True)
    is_first = spellings["text"].ne_missing(spellings["text"].shift())
    ids[spellings["code"].to_numpy()] = np.cumsum(is_first.to_numpy()) - 1
    return codes, ids, spellings["text"].filter(is_first)


def _spellings(name: str, items: pl.Series) -> tuple[Array, pl.Series]:
    """Return a code for each entry, and each code's `item_text`, or a null if it has none.

    Entries are told apart by 64 bits of hash, which is several times as fast as by text. The seed is secret,
    so that nobody can make up an item that passes for another.
    """
    hashes = np.require(items.hash(secrets.randbits(63)).to_numpy().view(np.int64), None, ["C", "W"])
    codes, size = np.empty(len(items), np.int32), 1 << 12
    while True:
        firsts = np.empty(min(size // 2, MOST_DIFFERENT), np.int64)
        if (n_codes := _factorize(hashes, np.zeros((size, 2), np.int64), codes, firsts)) >= 0:
            break
        if len(firsts) == MOST_DIFFERENT:
            raise _too_many(name, f"{MOST_DIFFERENT:,} different items")
        size *= 8 if size < 1 << 18 else 4
    distinct = items.gather(firsts[:n_codes])
    if distinct.dtype not in (pl.String, pl.Int64):
        return codes, pl.Series(map(_text_or_none, distinct), dtype=pl.String)
    return codes, distinct.cast(pl.String).fill_null("").str.strip_chars(SPACES).str.replace(
        WHOLE_FLOAT, "$1"
    )


def _text_or_none(value: Any) -> str | None:
    try:
        return item_text(value)
    except CellFault:
        return None


def _whole_numbers(texts: pl.Series) -> pl.Series:
    """Return a null for text that a whole number is not written as, such as 07."""
    numbers = texts.cast(pl.Int64, strict=False)
    return numbers.set((numbers.cast(pl.String) != texts).fill_null(True), None)


def positions(wanted: pl.Series, names: pl.Series) -> Array:
    """Find items among the names, or give -1. Either may be text or integers."""
    if wanted.is_empty():
        return np.empty(0, np.int64)
    if wanted.dtype != names.dtype:
        wanted = _whole_numbers(wanted) if wanted.dtype == pl.String else wanted.cast(pl.String)
    places = names.to_frame("item").with_row_index("id")
    found = wanted.to_frame("item").join(places, on="item", how="left", maintain_order="left")
    return found["id"].cast(pl.Int64).fill_null(BLANK).to_numpy()


@kernel
def _factorize(hashes: Array, slots: Array, codes: Array, firsts: Array) -> int:
    """Fill `codes` (entries,), and `firsts` with each code's first entry. Return the number of codes.

    `slots` (2**k, 2) is a hash table of each hash and its code plus 1. Return -1 if `firsts` is too short.
    """
    n_codes, mask = 0, len(slots) - 1
    for entry in range(len(hashes)):
        slot = hashes[entry] & mask
        while slots[slot, 1] and slots[slot, 0] != hashes[entry]:
            slot = (slot + 1) & mask
        if not slots[slot, 1]:
            if n_codes == len(firsts):
                return -1
            slots[slot, 0], slots[slot, 1], firsts[n_codes] = hashes[entry], n_codes + 1, entry
            n_codes += 1
        codes[entry] = slots[slot, 1] - 1
    return n_codes
