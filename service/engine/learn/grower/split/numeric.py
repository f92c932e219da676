"""The best threshold among a column's ordered values, with its codes on whichever sides suit it."""

from collections.abc import Callable
from typing import Any, NamedTuple

from service.engine.jit import Array, inlined, subroutine
from service.engine.learn.grower.binning import HIGHEST, LOWEST
from service.engine.learn.grower.criteria import (
    Scan,
    add,
    copy,
    fill,
    is_allowed,
    mse_beats,
    mse_purity,
    purity_of,
    record_split,
    try_split,
)
from service.engine.learn.grower.histogram import Codes
from service.engine.learn.grower.sorting import INDEX
from service.engine.learn.grower.split.categorical import Placement, order_codes
from service.engine.learn.grower.state import MSE, NO_GAIN, NO_THRESHOLD, ROWS, SUMS, WEIGHT

_NEAR = 8  # tolerances. A split this near an earlier feature's is still found, so ties fall as without it.


class Bins(NamedTuple):
    """A node's rows among a binned column's ordered values."""

    sums: Array  # (ordered bins, sums)
    shift: float  # The sums are measured from a pivot that is lower than the node's by this.
    bounds: Array  # (2, MOST_BINS) as in `Dataset`


@inlined
def gain_to_beat(scan: Scan) -> float:
    return float(scan.best.to_beat - _NEAR * scan.node.tolerance)


@inlined
def find_threshold(
    scan: Scan,
    codes: Codes,
    placement: Placement,
    scan_ordered: Callable[..., None],
    ordered: Any,
    classes: Array | None,
) -> None:
    """Call `scan_ordered(scan, ordered, classes)` once for each way to place the codes. In order of their
    means, the codes that go left are the first few or the last few."""
    best, order, n_codes = scan.best, placement.order, len(codes.ranks)
    best.gain = bar = gain_to_beat(scan)
    if n_codes:
        order_codes(scan.total, codes.sums, 0.0, order, classes)
    for way in range(max(2 * n_codes, 1)):
        first, last, before = max(way - n_codes, 0), min(way, n_codes), best.gain
        fill(scan.left, 0.0)
        for i in range(first, last):
            add(scan.left, codes.sums[order[i] & INDEX], 1.0)
        scan_ordered(scan, ordered, classes)
        if last - first < n_codes:  # The other codes may stand alone, against every ordered value.
            copy(scan.left, scan.total)
            for i in range(n_codes):
                if not first <= i < last:
                    add(scan.left, codes.sums[order[i] & INDEX], -1.0)
            if try_split(scan, 0.0, -1, purity_of(scan.params, scan.total, scan.xlogx)):
                best.rank = NO_THRESHOLD
        for i in range(n_codes if best.gain > before else 0):
            placement.sides[codes.ranks[order[i] & INDEX]] = not first <= i < last
    best.gain = best.score = best.gain if best.gain > bar else NO_GAIN


@subroutine
def scan_bins(scan: Scan, bins: Bins, classes: Array | None) -> None:
    """Try each threshold between two bins that have rows."""
    sums, best, before, last = bins.sums, scan.best, scan.best.gain, len(bins.sums) - 1
    while last > 0 and not sums[last, ROWS]:
        last -= 1
    whole = purity_of(scan.params, scan.total, scan.xlogx)
    if classes is not None and scan.params.criterion != MSE:
        for i in range(last):
            if sums[i, ROWS]:
                add(scan.left, sums[i], 1.0)
                try_split(scan, scan.feature.sign, i, whole)
    else:
        _scan_by_mse(scan, sums[: max(last, 0)], bins.shift, whole)
    if best.gain > before:
        following = best.at + 1
        while not sums[following, ROWS]:
            following += 1
        best.rank = scan.feature.n_codes + best.at
        best.low, best.high = bins.bounds[HIGHEST, best.at], bins.bounds[LOWEST, following]


@inlined
def _scan_by_mse(scan: Scan, sums: Array, shift: float, whole: float) -> None:
    l2, tolerance = scan.params.l2, scan.node.tolerance
    whole_amount, whole_weight = scan.total[SUMS], scan.total[WEIGHT] + 2 * l2
    rows, weight, amount = scan.left[ROWS], scan.left[WEIGHT] + l2, scan.left[SUMS]
    bar = whole + scan.best.gain + tolerance
    for i in range(len(sums)):
        rows, weight = rows + sums[i, ROWS], weight + sums[i, WEIGHT]
        amount += sums[i, SUMS] - shift * sums[i, WEIGHT]
        if (
            mse_beats(bar, amount, weight, whole_amount - amount, whole_weight - weight)
            and sums[i, ROWS]
            and is_allowed(scan, scan.feature.sign, rows, weight - l2, amount)
        ):
            gain = mse_purity(amount, weight, whole_amount, whole_weight) - whole
            record_split(scan, gain, i, weight - l2)
            bar = whole + gain + tolerance
