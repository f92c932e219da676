"""A scorecard's bins as an answer shows them. A bin is known by its node among all the model's trees."""

from collections.abc import Iterator, Sequence

import numpy as np

from service.engine.data.column import Column
from service.engine.explain.rules import all_of, describe, subject
from service.engine.explain.templates import placeholder, to_json
from service.engine.jit import Array
from service.engine.tree.predictor import Predictor
from service.engine.tree.scorecard import PointsTable, Scorecard


def bin_texts(table: PointsTable, columns: Sequence[Column]) -> list[str]:
    return [describe({table.feature: condition}, columns) for condition in table.conditions]


def points_lost(predictor: Predictor) -> Array:
    """Return what each node loses against its table's best ordinary bin. Other models have no such list."""
    tables = predictor.scorecard.tables if predictor.scorecard else []
    lost = [np.maximum(table.max_points - table.tree.output[:, 0], 0) for table in tables]
    return np.concatenate([np.empty(0), *lost])


class PointsLines:
    def __init__(self, card: Scorecard, columns: Sequence[Column]) -> None:
        self._texts: list[str] = []
        self._lines: list[bytes] = []
        for table in card.tables:
            texts, shared = bin_texts(table, columns), subject(columns[table.feature])
            value = {"value": placeholder(table.feature)}
            self._texts += ["", *texts]  # The root is no bin.
            self._lines += [b""] + [
                to_json(
                    shared | value | {"bin": text, "points": own, "max_points": max(own, table.max_points)}
                )
                for text, own in zip(texts, table.points.tolist(), strict=True)
            ]

    def lines(self, bins: Array) -> Iterator[bytes]:
        """Yield the items of each row's `points`, as a template. `bins` is (rows, tables)."""
        line = self._lines.__getitem__
        return (b",".join(map(line, own)) for own in bins.tolist())

    def rules(self, bins: Array) -> Iterator[bytes]:
        """Yield each row's `rule` as JSON. Any record that it is true of has the same points."""
        text = self._texts.__getitem__
        return (to_json(all_of(map(text, own))) for own in bins.tolist())
