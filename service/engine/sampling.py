"""A sample of rows that is the same on every run, with no seed."""

from functools import lru_cache

import numpy as np

from service.engine.jit import Array


@lru_cache(maxsize=16)
def systematic_sample(length: int, most: int) -> Array:
    """Pick up to `most` rows, one from each equal stretch, at offsets that follow no period in the data."""
    if length <= most:
        return np.arange(length)
    bounds = np.arange(most + 1) * length // most
    return np.asarray(bounds[:-1] + (np.arange(most) * 0.6180339887 % 1 * np.diff(bounds)).astype(np.int64))
