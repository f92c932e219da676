"""Seeded streams of twelve periods, in which the causes of default change suddenly, gradually or never."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from tests import reference

PERIODS = 12
# The share of each period's rows that follow the later concept.
CHANGES = {
    "none": np.zeros(PERIODS),
    "sudden": (np.arange(PERIODS) >= 6).astype(float),
    "gradual": np.clip((np.arange(PERIODS) - 2) / 8, 0, 1),
}


def additive(rng, x, later):
    """Smooth effects. The strongest input gives way to one that was noise."""
    x = rng.normal(size=x)
    strongest = np.where(later, x[:, 6], x[:, 0])
    return dict(enumerate(x.T)), strongest + x[:, 1:6] @ [0.7, -0.5, 0.4, 0.3, -0.2] - 1.8


def segments(rng, x, later):
    """Steps, as a tree has them. Only one segment changes."""
    x = rng.uniform(size=x)
    young = np.where(later, 2.2 * (x[:, 4] > 0.6), 2.2 * (x[:, 1] < 0.4))
    old = 1.5 * (x[:, 2] > 0.8) + (x[:, 3] > 0.5) * (x[:, 1] < 0.5)
    return dict(enumerate(x.T)), np.where(x[:, 0] < 0.45, young - 2.2, old - 2.8)


def mixed(rng, x, later):
    """Skewed and correlated numbers, nulls, categories and products. Several effects change."""
    x = rng.normal(size=x) + 0.6 * rng.normal(size=(x[0], 1))
    channel, region = rng.integers(0, 5, len(x)), rng.integers(0, 12, len(x))
    is_null = rng.random(len(x)) < 0.15
    by_channel = np.where(
        later, np.array([0.8, -0.6, 0, 0.3, -0.5])[channel], np.linspace(-0.7, 0.7, 5)[channel]
    )
    turning = np.where(later, 0.8 * np.abs(x[:, 4]) - 0.7 * x[:, 5] - 0.3, 0.7 * x[:, 1])
    steady = np.where(is_null, 0.6, -0.8 * x[:, 0]) + 0.4 * x[:, 2] * x[:, 3] + 0.3 * np.sin(region)
    columns = dict(enumerate(x.T[:8])) | {0: np.where(is_null, np.nan, np.exp(x[:, 0])), 2: x[:, 2].round(1)}
    columns |= {8: np.char.add("c", channel.astype(str)), 9: np.char.add("r", region.astype(str))}
    return columns, steady + turning + by_channel - 2.2


GENERATORS = {generator.__name__: generator for generator in (additive, segments, mixed)}
# In a real table the later concept is made by shuffling one strong input and moving it to a new column.
TABLES = {"adult": "relationship", "lending_club": "int_rate"}


@dataclass(frozen=True)
class Stream:
    source: str
    change: str
    rows: int = 0  # of a period; a real table has a twelfth of its rows
    seed: int = 0

    def __str__(self):
        return f"{self.source}, {self.rows:,} a period" if self.rows else self.source

    def periods(self):
        """Each period's table, whose target `y` is 1 for the rarer outcome."""
        rng = np.random.default_rng([self.seed, self.rows, *self.source.encode()])
        if self.source in TABLES:
            return list(self._real(rng))
        return [self._made(rng, share) for share in CHANGES[self.change]]

    def _made(self, rng, share):
        columns, log_odds = GENERATORS[self.source](rng, (self.rows, 10), rng.random(self.rows) < share)
        y = (log_odds + rng.logistic(size=self.rows) > 0).astype(int)
        return pl.DataFrame({f"x{at}": cells for at, cells in columns.items()} | {"y": y}).fill_nan(None)

    def _real(self, rng):
        frame, options = reference.dataset(self.source)
        target, moved = frame[options["target"]], TABLES[self.source]
        frame = frame.drop("fold", target.name).with_columns(y=(target != target.mode()[0]).cast(int))
        for rows, share in zip(
            np.array_split(rng.permutation(len(frame)), PERIODS), CHANGES[self.change], strict=True
        ):
            period, later = frame[rows], pl.Series(rng.random(len(rows)) < share)
            true, shuffled = period[moved], period[moved][rng.permutation(len(rows))]
            yield period.with_columns(
                shuffled.zip_with(later, true).alias(moved), moved=true.zip_with(later, shuffled)
            )
