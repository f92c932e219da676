"""A model's inputs, as its card and its schema describe them."""

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from service.engine.data.column import Column, named_fields
from service.engine.data.encoding import decode
from service.engine.explain.rulebook import Rulebook
from service.engine.explain.schemas import Example
from service.engine.model.card import MOST_LISTED_ITEMS, Input
from service.engine.options import ColumnOptions, Direction
from service.engine.tree.predictor import Predictor

_MOST_IN_EXAMPLE = 3  # items


def described_inputs(
    predictor: Predictor, book: Rulebook, directions: Sequence[Direction | None]
) -> list[Input]:
    """Describe the inputs, each of which has one of `directions`, then the fields that only rules read."""
    tested = [*predictor.features.tolist(), *(test.feature for tests in book.tests for test in tests)]
    used, items = {book.fields[feature].field for feature in tested}, _ranked_items(predictor, book.fields)
    pairs = enumerate(zip_longest(named_fields(book.fields), directions))
    return [
        _input(column, column.name in used, direction, at >= len(directions), items.get(column.name))
        for at, (column, direction) in pairs
    ]


def _ranked_items(predictor: Predictor, fields: Sequence[Column]) -> dict[str, list[str]]:
    """Return each column's items, by the gain of their splits."""
    ranked: dict[str, list[str]] = {column.name: [] for column in fields if column.type == "items"}
    gains = np.zeros(len(fields))
    for tree in predictor.trees if ranked else ():
        splits = tree.nodes[~tree.is_leaf]
        np.add.at(gains, tree.tests["feature"][splits["first_test"]], splits["gain"] * splits["weight"])
    for column in map(fields.__getitem__, np.argsort(-gains, kind="stable").tolist()):
        if column.item is not None:
            ranked[column.field].append(column.item)
    return ranked


def _input(
    column: Column, used: bool, direction: Direction | None, rules_only: bool, items: list[str] | None
) -> Input:
    low, high = (None if bound is None else decode(column, bound) for bound in (column.low, column.high))
    return Input(
        **{name: getattr(column, name) for name in ColumnOptions.model_fields if name != "direction"},
        direction=direction,
        name=column.name,
        used=used,
        rules_only=rules_only,
        optional=column.optional,
        levels=column.levels if column.type == "categorical" else None,
        low=low,
        high=high,
        missing_rate=column.missing_rate,
        empty_rate=None if items is None else column.empty_rate,
        n_items=None if items is None else len(items),
        items=None if items is None else items[:MOST_LISTED_ITEMS],
    )


def example_of(columns: Sequence[Column]) -> dict[str, Example]:
    return {column.name: _typical_value(column, columns) for column in named_fields(columns)}


def _typical_value(column: Column, columns: Sequence[Column]) -> Example:
    """Return the commonest level, or the median, or the commonest of the items that are tested."""
    if column.type == "items":
        tested = sorted((own for own in columns if own.source == column.name), key=lambda own: own.counts[0])
        return [str(own.item) for own in tested[:_MOST_IN_EXAMPLE]] or ["item"]  # An empty cell may warn.
    if column.levels:
        return column.levels[np.argmax(column.counts[: len(column.levels)] or 0)]
    if not column.percentiles:
        return decode(column, column.special[0]) if column.special else None
    median = column.percentiles[len(column.percentiles) // 2]
    return decode(column, median if column.decimals is None else round(median, column.decimals))
