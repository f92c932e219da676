"""The inputs after an update: their new levels, and statistics that mix the earlier rows with the new."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from service.engine.data.categories import count_levels, key_of, markers_are_missing
from service.engine.data.column import Column
from service.engine.data.encoding import decode
from service.engine.data.frames import Cells
from service.engine.data.notice import Notice, listed, quoted
from service.engine.data.parsing import UNSEEN, distinct_cells, parse_cells, parse_distinct
from service.engine.data.sample import Sample, weights_of
from service.engine.data.statistics import bin_counts, describe_numbers
from service.engine.jit import Array
from service.engine.model import Model
from service.engine.model.card import ModelChange
from service.engine.report.drift import input_counts

_FEWEST_ROWS = 10  # of a new level
_MOST_LEVELS = 2_000
_CROWDED = 2.5  # The bins move once the fullest has this many times the rows that it need have.
_UNDERRATED = 1.2  # times the mean risk
_PERCENTS = np.linspace(0, 1, 101)
_PERCENTILE_SHARES = np.convolve(np.full(100, 0.01), [0.5, 0.5])  # of the rows, that each stands for


def with_new_levels(column: Column, learned: Cells, unlabelled: Cells) -> Column:
    """Append the levels that enough labelled rows have. Any other stays unseen, and so goes on warning."""
    if column.order is not None:
        return column
    distinct, codes = distinct_cells(learned)
    is_new = parse_distinct(distinct, np.arange(len(distinct)), column) == UNSEEN
    counts = np.bincount(codes, minlength=len(distinct)) * is_new
    found, _ = count_levels(column.name, distinct, counts.tolist(), column.case_sensitive)
    levels = [level for level, rows in found.most_common() if rows >= _FEWEST_ROWS]
    declined = bin_counts(own := _with_levels(column, levels), parse_cells(unlabelled, own))
    levels = [level for at, level in enumerate(levels, len(column.levels)) if found[level] >= declined[at]]
    # A word among numbers would turn `NA` from a null into an unseen level.
    levels = [
        own for own in levels if markers_are_missing([*column.levels, own]) == column.markers_are_missing
    ]
    return _with_levels(column, levels[: max(_MOST_LEVELS - len(column.levels), 0)])


def _with_levels(column: Column, levels: list[str]) -> Column:
    """Every spelling that found a level still does, such as `true` for `yes` among two."""
    keys = [key_of(level, column.case_sensitive) for level in column.levels]
    variants = {key: keys[int(code)] for key, code in column.codes.items() if key != keys[int(code)]}
    counts = _with_room(column.counts, len(levels))
    fields = {"levels": [*column.levels, *levels], "variants": variants, "counts": counts}
    return _changed(column, fields) if levels else column


def _with_room(counts: list[int], n_levels: int) -> list[int]:
    return [*counts[:-2], *[0] * n_levels, *counts[-2:]]


def _changed(column: Column, fields: dict[str, Any]) -> Column:
    """`model_copy` would keep the cached properties."""
    return Column.model_construct(**{name: getattr(column, name) for name in Column.model_fields} | fields)


def updated_statistics(
    model: Model, columns: Sequence[Column], learned: Sample, population: Sample, keep: float
) -> tuple[list[Column], list[list[int]] | None]:
    """Return the columns, and their `weighted_counts`.

    Warnings ask what the model has learned, and so read the labelled rows. Drift asks who applies, and so
    reads the whole `population`, with its weights and its declined rows.
    """
    n_old = keep * sum(model.columns[0].counts)
    updated = [
        _updated(column, learned.values[:, at], population.values[:, at], keep)
        for at, column in enumerate(columns)
    ]
    stored = model.evaluation.weighted_counts if model.evaluation else None
    if stored is None and population.weight is None:
        return updated, None
    before = stored or [column.counts for column in model.columns]
    old = map(_rebinned, before, model.columns, updated)
    pairs = zip(old, map(np.array, input_counts(updated, population)), strict=True)
    # Only their shares matter. In hundredths of a row, those of a few rows survive the rounding.
    mixed = (was / was.sum() * n_old + now / now.sum() * len(learned) for was, now in pairs)
    return updated, [_whole(100 * own) for own in mixed]


def _updated(column: Column, values: Array, population: Array, keep: float) -> Column:
    updated = column if column.type == "categorical" else _with_numbers(column, values, population, keep)
    old = _rebinned(column.counts, column, updated)
    # What the model once learned stays known to it, however little weight is left to those rows.
    counts = _whole(np.maximum(keep * old + bin_counts(updated, values), old > 0))
    return _changed(updated, {"counts": counts, "missing_rate": counts[-1] / sum(counts)})


def _with_numbers(column: Column, values: Array, population: Array, keep: float) -> Column:
    found = describe_numbers(values, column.special)
    if "low" not in found:
        return column
    if column.low is None or column.high is None:
        return _changed(column, found)
    low, high = min(column.low, found["low"]), max(column.high, found["high"])
    decimals = None
    if column.decimals is not None and found["decimals"] is not None:
        decimals = max(column.decimals, found["decimals"])
    newer = found if len(population) == len(values) else describe_numbers(population, column.special)
    points = np.clip([*column.percentiles, *newer["percentiles"]], low, high)
    n_old = keep * sum(column.counts[: len(column.edges) + 1])
    n_new = sum(found["counts"][: len(found["edges"]) + 1])
    order = np.argsort(points, kind="stable")
    below = np.cumsum(np.outer([n_old, n_new], _PERCENTILE_SHARES).ravel()[order]) / (n_old + n_new)
    percentiles = points[order][np.minimum(below.searchsorted(_PERCENTS), len(points) - 1)]
    percentiles[[0, -1]] = low, high
    fields = {"low": low, "high": high, "decimals": decimals, "percentiles": percentiles.tolist()}
    fullest = [
        np.bincount(np.searchsorted(own, percentiles)).max() for own in (column.edges, percentiles[10:100:10])
    ]
    if fullest[0] >= _CROWDED * fullest[1]:
        fields["edges"] = describe_numbers(percentiles, [])["edges"]
    return _changed(column, fields)


def _rebinned(counts: list[int], old: Column, new: Column) -> Array:
    """Move counts to a column's new bins. A range's rows are shared among the percentiles in it."""
    if old.edges == new.edges:
        return np.array(_with_room(counts, len(new.levels) - len(old.levels)), float)
    points, n_ranges = np.array([*old.percentiles, *old.edges]), len(old.edges) + 1
    was = np.searchsorted(old.edges, points)
    shares = np.array(counts)[was] / np.bincount(was)[was]
    return np.append(
        np.bincount(np.searchsorted(new.edges, points), shares, len(new.edges) + 1), counts[n_ranges:]
    )


def _whole(counts: Array) -> list[int]:
    return list(np.rint(counts).astype(np.int64).tolist())


def column_changes(before: Sequence[Column], after: Sequence[Column]) -> Iterator[ModelChange]:
    """Tell of new levels, and of a range that grew by over half."""
    for old, new in zip(before, after, strict=True):
        if levels := new.levels[len(old.levels) :]:
            rows = sum(new.counts[len(old.levels) : len(new.levels)])
            detail = f"`{new.name}` learned {listed(levels)} from {rows:,} rows, and no longer warns."
            yield ModelChange(kind="levels", feature=new.name, rows=rows, detail=detail)
        if old.low is None or old.high is None or new.low is None or new.high is None:
            continue
        if new.high - new.low > 1.5 * (old.high - old.low):
            was, now = (f"{decode(new, own.low or 0)} to {decode(new, own.high or 0)}" for own in (old, new))
            detail = f"The new rows widen the range of `{new.name}`. It was {was}, and is now {now}."
            yield ModelChange(kind="range", feature=new.name, detail=detail)


def underrated_levels(old: Model, new: Model, rows: Sample) -> Iterator[Notice]:
    """Warn of a new level that is riskier than the model says. Nothing else would, now that it is known."""
    positive = new.target.positive_index
    for at, (was, now) in enumerate(zip(old.columns, new.columns, strict=True)):
        for level in range(len(was.levels), len(now.levels) if positive is not None else 0):
            own = rows.values[:, at] == level
            risks, weight = new.predictor.outputs(rows.values[own])[:, positive], weights_of(rows)[own]
            expected, found = (np.average(each, weights=weight) for each in (risks, rows.y[own] == positive))
            error = np.sqrt((weight**2 * risks * (1 - risks)).sum()) / weight.sum()
            if found > max(expected + 3 * error, _UNDERRATED * expected):
                detail = (
                    f"{found:.0%} of the new rows with {quoted(now.levels[level])} in `{now.name}` are bad, "
                    f"but their mean risk is {expected:.0%}. Give that level a policy rule, or train again."
                )
                yield Notice(code="level_underrated", feature=now.name, detail=detail)
