"""Categories whose levels are whole numbers, such as branch codes. Their cells are encoded by indexing."""

from typing import NamedTuple

import numpy as np

from service.engine.data.categories import are_numbers
from service.engine.data.column import Column
from service.engine.data.parsing import UNSEEN, parse_distinct
from service.engine.jit import Array

_WIDEST_RANGE, _LARGEST = 1 << 16, 1e9


class NumberedLevels(NamedTuple):
    first: int
    levels: Array  # what `parse` gives each whole number from `first` on, then any other number, then a null


def numbered_levels(column: Column) -> NumberedLevels | None:
    """Return None unless the numbers that a category knows are whole, and lie close together."""
    if column.type != "categorical" or (column.required and column.missing):
        return None  # A required column must refuse a `missing` marker, and only parsing finds that.
    texts = {*column.codes, *column.codes_by_normalized_key, *column.missing_texts}
    numbers = np.array([float(text) for text in texts if are_numbers([text])])
    if not len(numbers) or np.abs(numbers).max() > _LARGEST or np.ptp(numbers) > _WIDEST_RANGE:
        return None
    if not np.array_equal(numbers, whole := numbers.astype(np.int64)):
        return None
    levels = np.append(np.full(np.ptp(whole) + 2, UNSEEN), np.nan)
    levels[whole - whole.min()] = parse_distinct(whole.tolist(), np.arange(len(whole)), column)
    return NumberedLevels(int(whole.min()), levels)
