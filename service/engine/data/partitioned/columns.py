"""A large table's columns. A sample settles their types and percentiles, and all the rows the rest."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from service.engine.data.checks import NO_OPTIONS, declared_type
from service.engine.data.column import Column
from service.engine.data.encoding import stack
from service.engine.data.exclusions import answer_columns
from service.engine.data.frames import Table, as_series, map_columns, take
from service.engine.data.inputs import RawInput, read_input, with_levels
from service.engine.data.large import no_items, unsupported
from service.engine.data.notice import Notice
from service.engine.data.other_columns import FEWEST_TO_SHOW, MOST_OTHER_COLUMNS, keeps_levels, other_columns
from service.engine.data.parsing import holds_items, infer_column, refuse_unreadable
from service.engine.data.partitioned.passes import (
    MOST_VALUES,
    ROLES,
    TRAINING,
    Batch,
    Counts,
    Passes,
    count_values,
    gather,
    is_sampled,
    merge_counts,
    miniature,
)
from service.engine.data.partitioned.rows import parsed
from service.engine.data.partitions import Partition
from service.engine.data.preparation import read_inputs
from service.engine.data.sample import Sample
from service.engine.data.statistics import MOST_DECIMALS, tally
from service.engine.files.cells import is_marker, is_null
from service.engine.jit import Array
from service.engine.options import TrainOptions
from service.errors import Invalid

_Tally: TypeAlias = tuple[Any, float, float, int]  # a column's counts, low, high and decimals

_OTHERS_SAMPLE = 4096  # rows
_FEWEST_TO_INFER = 50  # cells of text


def read_sampled_inputs(
    sample: Table,
    names: list[str],
    options: TrainOptions,
    ids: Mapping[str, pl.Series],
    notices: list[Notice],
) -> list[RawInput]:
    """A sample of rows shows too few repeats of a value, so `ids` has whole groups of any possible id."""
    asked = dict(options.columns)
    for name in names:
        if not declared_type(own := asked.get(name, NO_OPTIONS)) and holds_items(sample[name]):
            raise no_items(name)
        if name in ids and len(cells := ids[name]):
            found = read_input(name, Table({name: cells}), np.arange(len(cells)), options)
            if isinstance(found, RawInput) and not found.declared:
                asked[name] = own.model_copy(update={"type": infer_column(sample[name]).type})
    options = options.model_copy(update={"columns": asked})
    return read_inputs(sample, names, options, np.arange(sample.height), notices)


def _count(passes: Passes, names: list[str], roles: Sequence[int]) -> Counts:
    return passes.run(names, partial(_count_batch, names, roles), merge_counts) if names else {}


def _count_batch(names: list[str], roles: Sequence[int], batch: Batch) -> Counts:
    rows, counts = batch.having(*roles), {}
    for name in names:
        with suppress(Invalid):  # An ignored column may hold anything.
            counts[name] = count_values(take(batch.table[name], rows))
    return counts


def with_all_levels(passes: Passes, inputs: list[RawInput]) -> list[RawInput]:
    """Give each category the levels of all the training rows."""
    counts = _count(passes, [own.fields["name"] for own in inputs if own.distinct is not None], [TRAINING])

    def completed(source: RawInput) -> RawInput:
        if (found := counts.get(name := source.fields["name"])) is None:
            return source
        if len(found) > MOST_VALUES:
            raise unsupported(name, f"`{name}` has over {MOST_VALUES:,} levels. Unless it is ignored, it")
        is_guessed = not source.declared and _n_telling(source) < _FEWEST_TO_INFER
        if is_guessed and infer_column(miniature(found)).type != "categorical":
            raise unsupported(name, f"`{name}` is nearly empty. Unless it is given a `type`, it")
        distinct, none = sorted(found), np.empty(0, np.intp)
        return with_levels(
            replace(source, values=none, distinct=distinct), none, [found[own] for own in distinct]
        )

    return list(map(completed, inputs))


def _n_telling(source: RawInput) -> int:
    """Count the sample's cells that show a type. Blanks and markers such as `NA` do not."""
    cells = source.distinct or []
    tells = np.array([not (is_null(cell) or (isinstance(cell, str) and is_marker(cell))) for cell in cells])
    return int(tells[source.values].sum())


def describe_others(passes: Passes, options: TrainOptions, inputs: Sequence[str]) -> list[Column]:
    """Describe the columns that are no inputs. Any that may keep its levels is counted in all the rows."""
    every, height = passes.workers.table.names, passes.workers.table.height
    taken = {*inputs, options.target, *answer_columns(every)}
    names, sample = [name for name in every if name not in taken][:MOST_OTHER_COLUMNS], Table({})
    if names:
        _, sample = gather(passes, names, (), partial(_any_rows, _OTHERS_SAMPLE / height))
    found = {column.name: column for column in other_columns(with_names(sample, every), options, taken)}

    def needs_counts(name: str) -> bool:
        if name not in found or not as_series(sample[name]).count():
            return True
        is_category = found[name].type == "categorical"
        return is_category and keeps_levels(name, as_series(sample[name]).n_unique() - 1, height, options)

    for name, counts in _count(passes, list(filter(needs_counts, names)), ROLES).items():
        described = other_columns(Table({name: miniature(counts, FEWEST_TO_SHOW)}), options, ())
        found |= {column.name: column for column in described if column.name == name}
    return [*(found.pop(name) for name in names if name in found), *found.values()]


def _any_rows(rate: float, batch: Batch) -> Array:
    return np.flatnonzero(is_sampled(batch.start + np.arange(batch.table.height), rate, 0))


def with_names(sample: Table, names: Sequence[str]) -> Table:
    """Add the columns that were not read, as nulls. Which columns a table has says what some of them are."""
    nulls = pl.repeat(None, sample.height, dtype=pl.Boolean, eager=True)
    return Table(dict.fromkeys(names, nulls) | {name: sample[name] for name in sample.names})


def encoded(columns: Sequence[Column], batch: Batch, rows: Array) -> Sample:
    """Encode these rows of a batch, and refuse an unreadable cell in any of its labelled rows."""

    def read(column: Column) -> Array:
        values = parsed(cells := batch.table[column.name], column)
        bad = np.flatnonzero(np.isinf(values))
        bad = bad[batch.rows.role[bad] >= TRAINING][:1]
        if len(bad):
            refuse_unreadable(column, cells[bad], values[bad], bad, declared=False)
        return values

    labels, values = batch.rows.labelled(rows), stack(map_columns(read, columns, batch.table.height), rows)
    return Sample(values, labels.y, labels.weight, rows + batch.start, labels.groups)


def read_training_rows(
    passes: Passes, columns: list[Column], keep: Callable[[Partition, Sample], None]
) -> list[Column]:
    """Give `keep` each partition's training rows in order. Return the columns with their exact statistics."""
    read = partial(_tally_batch, columns, keep)
    tallies = passes.run([column.name for column in columns], read, _merge_tallies, in_order=True)
    return [_with_tally(column, *found) for column, found in zip(columns, tallies, strict=True)]


def _tally_batch(
    columns: list[Column], keep: Callable[[Partition, Sample], None], batch: Batch
) -> list[_Tally]:
    keep(batch.partition, sample := encoded(columns, batch, batch.having(TRAINING)))
    return map_columns(lambda at: tally(columns[at], sample.values[:, at]), range(len(columns)), len(sample))


def _merge_tallies(parts: list[list[_Tally]]) -> list[_Tally]:
    by_column = (zip(*own, strict=True) for own in zip(*parts, strict=True))
    return [
        (np.sum(counts, axis=0), min(low), max(high), max(places)) for counts, low, high, places in by_column
    ]


def _with_tally(column: Column, counts: Array, low: float, high: float, decimals: int) -> Column:
    fields: dict[str, Any] = {"counts": counts.tolist(), "missing_rate": float(counts[-1] / counts.sum())}
    if low <= high:
        low, high, inner = low + 0.0, high + 0.0, column.percentiles[1:-1]
        fields |= {"low": low, "high": high, "decimals": decimals if decimals <= MOST_DECIMALS else None}
        if not inner:  # The sample had none of its few numbers.
            inner, fields["edges"] = [low] * 50 + [high] * 49, [high]
            fields["counts"].insert(1, 0)
        fields["percentiles"] = [low, *inner, high]
    return column.model_copy(update=fields)
