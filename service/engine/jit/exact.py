"""Sum floats with no rounding, so that the result depends on neither their order nor how they are split."""

from fractions import Fraction

import numpy as np

from service.engine.jit.compile import Array, kernel

_FRACTION_BITS, _HALF, _EXPONENTS, _BIAS = 52, 26, 2_048, 1_075


def exact_sum(values: Array) -> Fraction:
    """The `values` are finite, and fewer than 2**36."""
    sums = np.zeros((_EXPONENTS, 2), np.int64)
    _sum_by_exponent(np.require(values, float, ["C", "W"]).view(np.int64), sums)
    used = np.flatnonzero(sums.any(axis=1))
    terms = zip(used.tolist(), sums[used].tolist(), strict=True)
    return Fraction(sum((high << _HALF) + low << exponent for exponent, (high, low) in terms), 1 << _BIAS)


@kernel
def _sum_by_exponent(floats: Array, sums: Array) -> None:
    """Add the two halves of each significand to `sums` (exponents, 2). `floats` (n,) has their bits."""
    for bits in floats:
        exponent, significand = bits >> _FRACTION_BITS & _EXPONENTS - 1, bits & (1 << _FRACTION_BITS) - 1
        significand = (significand + ((exponent > 0) << _FRACTION_BITS)) * (-1 if bits < 0 else 1)
        own = sums[np.uint64(max(exponent, 1))]
        own[0] += significand >> _HALF
        own[1] += significand & (1 << _HALF) - 1
