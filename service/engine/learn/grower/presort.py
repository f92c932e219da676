"""Presort a column into entries, each `rank << 32 | label bit | row`, in order of rank.

With two classes, the label bit is the row's class. Summing entries is then counting bits in order, where it
would be a look-up of each row far away in memory.

A value that many rows share, such as 0 or a null, is the column's default, and has no entries. So a node's
entries may not fill its span of positions, and the span's last place then holds `~count`.
"""

from typing import Any

import numpy as np

from service.engine.jit import Array, array_view, inlined, kernel, subroutine
from service.engine.jit.intrinsics import AHEAD, prefetch
from service.engine.learn.grower.binning import MISSING, code_of
from service.engine.learn.grower.sorting import INDEX, ordered_bits, sort_keys

LABEL_BIT = INDEX + 1
NO_DEFAULT = -1

_SAMPLE, _CANDIDATES = 251, 23  # rows
_LEAST_SHARE = 0.15  # of the rows, that a default has
_LOWEST_KEY = -(2**63)  # Codes sort below the ordered bits of every finite number.
_FIRST_NUMBER = _LOWEST_KEY + 2**52


@array_view
def listed(span: Array) -> Array:
    """The entries in a span of positions."""
    return span[: ~span[-1] if span[-1] < 0 else len(span)]


@inlined
def end_list(span: Array, count: int) -> None:
    if count < len(span):
        span[-1] = ~count


@inlined
def prefetch_ahead(by_position: Array, entries: Array, i: int) -> None:
    """Entries name their positions in no order, so a loop asks early for what a later entry will read."""
    prefetch(by_position, entries[min(i + AHEAD, len(entries) - 1) & INDEX] & INDEX)


@inlined
def count_below(entries: Array, rank: int) -> int:
    first, last = 0, len(entries)
    while first < last:
        probe = (first + last) // 2
        first, last = (probe + 1, last) if entries[probe] >> 32 < rank else (first, probe)
    return first


@inlined
def _are_same(value: float, other: float) -> bool:
    return bool((value == other) | (np.isnan(value) & np.isnan(other)))


@kernel
def find_default(values: Array) -> int:
    """A row that holds the commonest value of a sample, if that is common. A wrong guess only costs time."""
    sample = range(0, len(values), len(values) // _SAMPLE + 1)
    leader, most = NO_DEFAULT, len(sample) * _LEAST_SHARE
    for candidate in range(0, len(values), len(values) // _CANDIDATES + 1):
        count = 0
        for row in sample:
            count += _are_same(values[row], values[candidate])
        if count > most:
            leader, most = candidate, count
    return leader


def presort(feature: Any, values: Array, codes: Array, labels: Array, entries: Array) -> None:
    """Fill `entries` (rows,). NumPy sorts integers several times as fast as it argsorts, so the key that it
    sorts is a value's high bits, then its row, and last its label."""
    low_mask = (2 << len(values).bit_length()) - 1
    count, lost_bits = _make_keys(feature, values, labels, codes, low_mask, entries)
    entries[:count].sort()
    feature["listed_share"] = count / len(values)
    _keys_to_entries(feature, values, low_mask, lost_bits, entries[:count])
    if feature["default_row"] != NO_DEFAULT:  # That one row has been sorted, to find the default's rank.
        at = (entries[:count] & INDEX == feature["default_row"]).argmax()
        feature["default_rank"] = entries[at] >> 32
        entries[at : count - 1] = entries[at + 1 : count]
        end_list(entries, count - 1)


def presort_together(features: Array, values: Array, codes: Array, labels: Array, entries: Array) -> None:
    """Presort all the columns of a small table, where the calls would cost more than the work.

    `values` and `entries` are (features, rows). No column gets a default.
    """
    low_mask = (2 << values.shape[1].bit_length()) - 1
    _make_all_keys(features, values, labels, codes, low_mask, entries)
    entries.sort()
    _all_keys_to_entries(features, values, low_mask, entries)


@kernel
def _make_all_keys(
    features: Array, values: Array, labels: Array, codes: Array, low_mask: int, keys: Array
) -> None:
    for at, feature in enumerate(features):
        own = codes[feature.first_code : feature.first_code + feature.n_codes]
        _make_keys(feature, values[at], labels, own, low_mask, keys[at])


@kernel
def _all_keys_to_entries(features: Array, values: Array, low_mask: int, keys: Array) -> None:
    for at, feature in enumerate(features):
        _keys_to_entries(feature, values[at], low_mask, True, keys[at])


@kernel
def _make_keys(
    feature: Any, values: Array, labels: Array, codes: Array, low_mask: int, keys: Array
) -> tuple[int, bool]:
    """`values`, `keys` and any `labels` are (rows,). Returns how many keys, and whether any lost bits."""
    is_ordered, default_row, count, lost = feature.is_ordered, feature.default_row, len(values), 0
    if default_row != NO_DEFAULT:
        count, default = 0, values[default_row]
        for row in range(len(values)):  # The next row overwrites a default's, which spares a branch.
            keys[count & INDEX] = row
            count += 1 - (_are_same(values[row], default) & (row != default_row))
    for i in range(count):
        row = i if default_row == NO_DEFAULT else keys[i] & INDEX
        code = code_of(values[row], is_ordered, codes)
        key = ordered_bits(values[row]) if code < 0 else _LOWEST_KEY + code * (low_mask + 1)
        lost |= key & low_mask
        keys[i] = key & ~low_mask | row << 1 | (labels[row] if len(labels) else 0)
    return count, lost != 0


@inlined
def _label_and_row(key: int, low_mask: int) -> int:
    return (key & 1) * LABEL_BIT | (key & low_mask) >> 1


@kernel
def _keys_to_entries(feature: Any, values: Array, low_mask: int, lost_bits: bool, keys: Array) -> None:
    """Replace the sorted `keys` (listed rows,) with entries."""
    start, rank = 0, feature.n_codes - 1
    while start < len(keys) and keys[start] < _FIRST_NUMBER:
        code = (keys[start] - _LOWEST_KEY) // (low_mask + 1)
        keys[start] = code << 32 | _label_and_row(keys[start], low_mask)
        start += 1
    feature.has_missing = start > 0 and keys[0] >> 32 == MISSING
    keys, start = keys[start:], 0
    while start < len(keys):
        end, high_bits = start + 1, keys[start & INDEX] | low_mask
        while end < len(keys) and keys[end & INDEX] <= high_bits:
            prefetch(values, keys[min(end + AHEAD, len(keys) - 1) & INDEX] >> 1 & low_mask >> 1)
            end += 1
        if end == start + 1:
            rank += 1
            keys[start & INDEX] = rank << 32 | _label_and_row(keys[start & INDEX], low_mask)
        else:
            rank = _rank_run(keys[start:end], values, low_mask, lost_bits, rank)
        start = end


@subroutine
def _rank_run(run: Array, values: Array, low_mask: int, lost_bits: bool, rank: int) -> int:
    """Values that tie in their high bits may differ in those that the row displaced."""
    is_mixed, last = False, -1
    for i in range(len(run)):
        row = _label_and_row(run[i], low_mask)
        run[i] = (ordered_bits(values[row & INDEX]) & low_mask if lost_bits else 0) << 32 | row
        is_mixed |= run[i] >> 32 != run[0] >> 32
    if is_mixed:
        sort_keys(run)
    for i in range(len(run)):
        rank += run[i] >> 32 != last
        last = run[i] >> 32
        run[i] = rank << 32 | run[i] & (LABEL_BIT | INDEX)
    return rank
