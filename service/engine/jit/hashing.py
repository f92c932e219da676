"""SplitMix64, for kernels. Stored models redo their validation split with it, so it must never change."""

import numpy as np

from service.engine.jit.compile import inlined


@inlined
def scrambled(bits: np.uint64) -> np.uint64:
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inlined
def mixed(seed: np.uint64, number: int) -> np.uint64:
    """The value at this place in the seed's sequence."""
    return scrambled(seed + np.uint64(number + 1) * np.uint64(0x9E3779B97F4A7C15))
