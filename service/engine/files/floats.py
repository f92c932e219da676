"""32-bit floats as the decimals that they print as.

Widened bit for bit, a 32-bit 0.2 would exceed a request's 0.2, and could take another branch.
"""

import numpy as np
import polars as pl

from service.engine.jit import Array, kernel

_TENS = 10.0 ** np.arange(23)  # those that a double holds exactly
# By a float's biased exponent: the decimal places that give it at most six digits, which always survive.
_PLACES = 5 - np.floor((np.arange(256) - 126) * np.log10(2)).astype(np.int64)


def widened(singles: Array) -> Array:
    """As doubles. The kernel is ten times as quick as printing, which is left for the rare extremes."""
    singles = np.require(singles, np.float32, ["C", "W"])
    doubles = np.empty(len(singles))
    if _widen(singles, singles.view(np.uint32), doubles):
        rows = np.flatnonzero(np.isnan(doubles))
        doubles[rows] = pl.Series(singles[rows]).cast(pl.String).cast(pl.Float64).to_numpy()
    return doubles


@kernel
def _widen(singles: Array, bits: Array, doubles: Array) -> int:
    """Return how many are left as NaN, for want of an exact power of ten."""
    left = 0
    for row in range(len(singles)):
        single, places = singles[row], _PLACES[bits[row] >> 23 & 255]
        double = np.float64(single)
        if 0 <= places < len(_TENS) - 4:
            for more in range(4, -1, -1):  # The shortest decimal that rounds to the float is written last.
                rounded = np.rint(single * _TENS[places + more]) / _TENS[places + more]
                double = rounded if np.float32(rounded) == single else double
        elif np.isfinite(single) and not (abs(single) < 2**24 and single == np.rint(single)):
            double, left = np.float64(np.nan), left + 1
        doubles[row] = double
    return left
