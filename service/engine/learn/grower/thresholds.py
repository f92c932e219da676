"""Where a cut falls between the two values on either side of it."""

import numpy as np

from service.engine.jit import Array, inlined, kernel, subroutine
from service.engine.learn.grower.keys import INDEX
from service.engine.learn.grower.many_way import SLACK

# Up to 1e22 these are exact, and so is a product or quotient of one with a whole number of 15 digits.
_POWERS_OF_TEN = np.array([float(f"1e{exponent}") for exponent in range(309)])


@inlined
def _scaled(value: float, exponent: int) -> float:
    power = _POWERS_OF_TEN[min(abs(exponent), 308)]
    return float(value * power if exponent >= 0 else value / power)


@kernel
def shortest_decimal(low: float, high: float) -> float:
    """The decimal in `[low, high)` with the fewest significant digits, and nearest the middle."""
    middle = low / 2 + high / 2
    if middle == 0:
        return 0.0 if low <= 0 < high else low
    if high - low == 1 and low == np.floor(low):  # Between 0 and 1, 0.5 has no more digits than 0.
        return low + 0.0
    leading = int(np.floor(np.log10(abs(middle))))
    for exponent in range(leading, leading - 16, -1):
        digits = np.floor(_scaled(middle, -exponent))
        below, above = _scaled(digits, exponent), _scaled(digits + 1, exponent)
        if low <= above < high and (below < low or _scaled(middle, -exponent) - digits > 0.5):
            return above + 0.0  # never -0.0
        if low <= below < high:
            return below
    return low


@subroutine
def training_value(low: float, high: float, values: Array, entries: Array, n_codes: int) -> float:
    """As C4.5 has it: the largest value of the whole training set that is not above the middle."""
    middle, first, last = low / 2 + high / 2 + SLACK, 0, len(entries)
    while first < last:
        probe = (first + last) // 2
        value = values[entries[probe] & INDEX]
        if entries[probe] >> 32 < n_codes or (value <= middle and value < high):
            first = probe + 1
        else:
            last = probe
    return float(values[entries[first - 1] & INDEX])
