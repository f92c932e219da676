"""Make a sorted column: its entries."""

from typing import Any

from service.engine.jit import Array, inlined, kernel, subroutine
from service.engine.learn.grower.bulk import NO_BULK, are_same, end_list
from service.engine.learn.grower.keys import FLAG, INDEX, ordered_bits, sort_keys
from service.engine.learn.grower.machine import AHEAD, prefetch
from service.engine.learn.grower.ranks import MISSING, Ranks, code_of

# Codes sort below the ordered bits of every finite number.
_LOWEST_KEY = -(2**63)
_FIRST_NUMBER = _LOWEST_KEY + 2**52


def sort_column(ranks: Ranks, index: int, codes: Array, bulk_row: int) -> None:
    """NumPy sorts integers several times as fast as it argsorts, so a key is a value's high bits,
    then its row, and last its flag."""
    feature, values, entries = ranks.features[index], ranks.values[index], ranks.entries[index]
    low_mask = (2 << len(values).bit_length()) - 1
    count, lost_bits = _make_keys(feature, values, ranks.flags, codes, low_mask, bulk_row, entries)
    entries[:count].sort()
    _keys_to_entries(feature, values, low_mask, lost_bits, entries[:count])
    if bulk_row != NO_BULK:  # One of its rows has been sorted, for its rank.
        at = (entries[:count] & INDEX == bulk_row).argmax()
        feature["bulk"], feature["bulk_row"] = entries[at] >> 32, bulk_row
        entries[at : count - 1] = entries[at + 1 : count]
        end_list(entries, count - 1)


@kernel
def _make_keys(
    feature: Any, values: Array, flags: Array, codes: Array, low_mask: int, bulk_row: int, keys: Array
) -> tuple[int, bool]:
    is_ordered, bulk, count, lost = feature["is_ordered"], values[bulk_row], 0, 0
    for row in range(len(values)):
        if bulk_row != NO_BULK and row != bulk_row and are_same(values[row], bulk):
            continue
        code = code_of(values[row], is_ordered, codes)
        key = ordered_bits(values[row]) if code < 0 else _LOWEST_KEY + code * (low_mask + 1)
        lost |= key & low_mask
        keys[count & INDEX] = key & ~low_mask | row << 1 | (flags[row] if len(flags) else 0)
        count += 1
    return count, lost != 0


@inlined
def _flag_and_row(key: int, low_mask: int) -> int:
    return (key & 1) * FLAG | (key & low_mask) >> 1


@kernel
def _keys_to_entries(feature: Any, values: Array, low_mask: int, lost_bits: bool, keys: Array) -> None:
    start, rank = 0, feature["n_codes"] - 1
    while start < len(keys) and keys[start] < _FIRST_NUMBER:
        code = (keys[start] - _LOWEST_KEY) // (low_mask + 1)
        keys[start] = code << 32 | _flag_and_row(keys[start], low_mask)
        start += 1
    feature["has_missing"] = start > 0 and keys[0] >> 32 == MISSING
    keys, start = keys[start:], 0
    while start < len(keys):
        end, high_bits = start + 1, keys[start & INDEX] | low_mask
        while end < len(keys) and keys[end & INDEX] <= high_bits:
            prefetch(values, keys[min(end + AHEAD, len(keys) - 1) & INDEX] >> 1 & low_mask >> 1)
            end += 1
        if end == start + 1:
            rank += 1
            keys[start & INDEX] = rank << 32 | _flag_and_row(keys[start & INDEX], low_mask)
        else:
            rank = _rank_run(keys[start:end], values, low_mask, lost_bits, rank)
        start = end


@subroutine
def _rank_run(run: Array, values: Array, low_mask: int, lost_bits: bool, rank: int) -> int:
    """Values that tie in their high bits may differ in those that the row displaced."""
    is_mixed, last = False, -1
    for i in range(len(run)):
        row = _flag_and_row(run[i], low_mask)
        run[i] = (ordered_bits(values[row & INDEX]) & low_mask if lost_bits else 0) << 32 | row
        is_mixed |= run[i] >> 32 != run[0] >> 32
    if is_mixed:
        sort_keys(run)
    for i in range(len(run)):
        rank += run[i] >> 32 != last
        last = run[i] >> 32
        run[i] = rank << 32 | run[i] & (FLAG | INDEX)
    return rank
