"""A sorted column's *bulk* is a value that most rows share, such as 0 or missing. It has no entries.

A node's entries come first in its span of positions. If they do not fill it, its last holds `~count`.
"""

import numpy as np

from service.engine.jit import Array, inlined, kernel

NO_BULK = -1
_PROBE = 251  # rows


@inlined
def n_listed(span: Array) -> int:
    return int(~span[-1]) if span[-1] < 0 else len(span)


@inlined
def end_list(span: Array, count: int) -> None:
    if count < len(span):
        span[-1] = ~count


@inlined
def are_same(value: float, other: float) -> bool:
    return bool((value == other) | (np.isnan(value) & np.isnan(other)))


@kernel
def find_bulk(values: Array) -> int:
    """A row that holds it, by the vote of a few (Boyer and Moore 1981). A wrong guess only costs time."""
    probe = range(0, len(values), len(values) // _PROBE + 1)
    leader = lead = 0
    for row in probe:
        leader = leader if lead else row
        lead += 1 if are_same(values[row], values[leader]) else -1
    lead = 0
    for row in probe:
        lead += 1 if are_same(values[row], values[leader]) else -1
    return leader if lead > 0 else NO_BULK
