"""Each column's order, found once and shared by every tree that is grown on the sample.

A value's rank is 0 if it is missing; then come the codes, which have no order (special values, or levels);
then the ordered values. A column with few ranks is *counted*: a byte a row, searched through histograms.
Any other is *sorted*: a list of entries, each `rank << 32 | flag << 31 | row`.
"""

from typing import NamedTuple

import numpy as np

from service.engine.jit import Array, inlined

MISSING = 0
MOST_COUNTED = 256

FEATURE = np.dtype(
    [
        ("is_counted", "?"),
        ("is_ordered", "?"),
        ("has_missing", "?"),
        ("null_is_code", "?"),  # C4.5 gives nulls a branch, to tell them from the column's special codes
        ("is_left_out", "?"),  # no split may use it
        ("least_gap", "f8"),  # between values that C4.5 cuts
        ("n_levels", "i8"),  # 0 in a numeric column
        ("n_codes", "i8"),  # missing included, so also the first ordered rank
        ("n_bins", "i8"),  # a counted column's ranks
        ("bulk", "i8"),  # the rank that a sorted column does not list, if there is one
        ("bulk_row", "i8"),  # one that has it
        ("first_code", "i8"),  # its place among all columns' codes
        ("first_bin", "i8"),  # and among their bins
    ],
    align=True,
)


class Ranks(NamedTuple):
    """All but `codes` and `flags` have a row for each column. Rows of the other kind are never touched."""

    features: Array
    values: Array
    codes: Array  # each code's value
    flags: Array  # each row's class, if the entries carry it
    entries: Array
    bins: Array
    lowest: Array  # the values that each bin spans
    highest: Array
    by_row: Array  # sorted columns' ranks, if each node is to sort the few that it tries


@inlined
def code_of(value: float, is_ordered: bool, codes: Array) -> int:
    """-1 for an ordered value."""
    if np.isnan(value):
        return MISSING
    if not is_ordered:
        return int(value) + 1
    for code in range(1, len(codes)):
        if codes[code] == value:
            return code
    return -1
