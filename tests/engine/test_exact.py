from fractions import Fraction

import numpy as np

from service.engine.jit.exact import exact_sum


def test_a_sum_is_exact_at_every_magnitude():
    rng = np.random.default_rng(0)
    values = np.append(rng.normal(size=500) * 10.0 ** rng.integers(-320, 300, 500), [0.0, -0.0, 5e-324])
    assert exact_sum(values) == sum(map(Fraction, values.tolist()))
    assert exact_sum(np.array([1e100, 1, -1e100])) == 1
    assert exact_sum(np.empty(0)) == 0
