"""Move a sum of trees as near to its new values as it can go, while no censored row's risk falls.

This is least squares with lower bounds, by coordinate descent: each tree's leaves take a step in turn, cut
short by the censored row with the least to spare. A higher value is riskier here, and the last tree is one
leaf: the base. "Values" are a list with an array for each tree, of its nodes' outputs.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from service.engine.jit import Array

_PASSES = 8
_DAMPING = 3.0  # of a leaf's weight, so that one with few rows moves little
_HELD_OUT = 3  # One censored row in this many is held out from the descent.


@dataclass(frozen=True, eq=False)
class Floor:
    ends: Callable[[int], Array]  # each row's leaf in a tree
    project: Callable[[int, Array], Array]  # the nearest values that a tree may have
    least: Array  # (rows,) of each row's sum; minus infinity unless it was censored
    weight: Array  # (rows,) of its squared distance from the sum that it should have

    def held(self, old: Sequence[Array], new: Sequence[Array]) -> list[Array]:
        """Return the values that are nearest to the `new`, among those that keep every floor.

        A descent slips between the rows that it sees, and so lowers later applicants. The base must rise to
        cover the held-out rows too, which makes such a fit lose to a smoother one.
        """
        wanted, censored = self._sums(new), np.flatnonzero(np.isfinite(self.least))
        if (wanted >= self.least).all():
            return list(new)
        scaled, seen = self._scaled(old, wanted, censored), np.delete(censored, np.s_[1::_HELD_OUT])
        fits = [scaled, *(self._descend(start, wanted, seen) for start in (scaled, new))]
        lifted = [self._lifted(own, censored) for own in fits]
        return min(lifted, key=lambda own: self._loss(wanted, own[1]))[0]

    def _sums(self, values: Sequence[Array]) -> Array:
        return np.asarray(sum(own[self.ends(at)] for at, own in enumerate(values)))

    def _loss(self, wanted: Array, sums: Array) -> float:
        return float((self.weight * (wanted - sums) ** 2).sum())

    def _lifted(self, values: Sequence[Array], rows: Array) -> tuple[list[Array], Array]:
        """Raise the base until these rows reach their floors. Return the values, and all the rows' sums."""
        sums = self._sums(values)
        lift = max((self.least - sums)[rows].max(), 0)
        return [*values[:-1], values[-1] + lift], sums + lift

    def _scaled(self, old: Sequence[Array], wanted: Array, censored: Array) -> list[Array]:
        """Scale the old sums up about the lowest floor, which lowers the rows beneath it and no others."""
        sums, pivot = self._sums(old), self.least[censored].min()
        pull = self.weight * (sums - pivot)
        scale = max((pull * (wanted - sums)).sum() / ((pull * (sums - pivot)).sum() + _DAMPING), 0)
        values = [(1 + scale) * own for own in old]
        values[-1] -= scale * pivot
        return [self.project(at, own) for at, own in enumerate(values)]

    def _descend(self, start: Sequence[Array], wanted: Array, rows: Array) -> list[Array]:
        """The floors of these `rows` hold after every step."""
        values, sums = self._lifted(start, rows)
        loss = self._loss(wanted, sums)
        for _ in range(_PASSES):
            before = loss
            for at, own in enumerate(values):
                ends, lowest = self.ends(at), np.full(len(own), -np.inf)
                np.maximum.at(lowest, ends[rows], (self.least - sums)[rows])
                pull, sizes = (
                    np.bincount(ends, part, len(own)) for part in (self.weight * (wanted - sums), self.weight)
                )
                moved = self.project(at, own + np.maximum(pull / (sizes + _DAMPING), lowest))
                moved = moved + max((lowest - (moved - own)).max(), 0)
                trial = sums + (moved - own)[ends]
                if (found := self._loss(wanted, trial)) < loss:
                    values[at], sums, loss = moved, trial, found
            if loss > 0.98 * before:
                break
        return values
