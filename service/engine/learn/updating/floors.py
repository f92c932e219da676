"""Move a sum of trees as near to its new values as it can go, while no picked row's risk falls.

Each tree's leaves take a least-squares step in turn, cut short by the picked row with the least to spare. So
the floor holds after every step. A higher value is riskier here, and the last tree is one leaf: the base.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from service.engine.jit import Array

_PASSES = 8
_DAMPING = 3.0  # of a leaf's weight, so that one with few rows moves little


@dataclass(frozen=True, eq=False)
class Floor:
    ends: Callable[[int], Array]  # each row's leaf in a tree
    legal: Callable[[int, Array], Array]  # the nearest values that a tree may have
    least: Array  # (rows,) of each row's sum; minus infinity unless it was picked
    weight: Array  # (rows,) of its squared distance from the sum that it should have

    def held(self, old: Sequence[Array], new: Sequence[Array]) -> list[Array]:
        """Each has the values of every tree's nodes. The better of the descents from both wins."""
        wanted = self._sums(new)
        if (wanted >= self.least).all():
            return list(new)
        return min((self._descend(list(start), wanted) for start in (old, new)), key=lambda end: end[0])[1]

    def _sums(self, values: Sequence[Array]) -> Array:
        return np.asarray(sum(own[self.ends(at)] for at, own in enumerate(values)))

    def _descend(self, values: list[Array], wanted: Array) -> tuple[float, list[Array]]:
        sums, picked = self._sums(values), np.flatnonzero(np.isfinite(self.least))
        lift = max((self.least - sums).max(), 0)
        values[-1], sums = values[-1] + lift, sums + lift
        loss = (self.weight * (wanted - sums) ** 2).sum()
        for _ in range(_PASSES):
            before = loss
            for at, own in enumerate(values):
                ends, needed, lowest = self.ends(at), (self.least - sums)[picked], np.full(len(own), -np.inf)
                np.maximum.at(lowest, ends[picked], needed)
                pull, sizes = (
                    np.bincount(ends, part, len(own)) for part in (self.weight * (wanted - sums), self.weight)
                )
                moved = self.legal(at, own + np.maximum(pull / (sizes + _DAMPING), lowest))
                moved = moved + max((lowest - (moved - own)).max(), 0)
                trial = sums + (moved - own)[ends]
                if (found := (self.weight * (wanted - trial) ** 2).sum()) < loss:
                    values[at], sums, loss = moved, trial, found
            if loss > 0.98 * before:
                break
        return float(loss), values
