"""A pass over a partitioned table, and the two that many steps share: gathering rows and counting values."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import polars as pl

from service.engine.data.frames import Cells, Table, as_series, take
from service.engine.data.keys import N_KEYS, row_keys
from service.engine.data.parsing import distinct_cells
from service.engine.data.partitions import Partition, Result, Workers
from service.engine.data.sample import LabelledRows
from service.engine.files.cells import series_of
from service.engine.jit import Array, in_threads
from service.engine.jit.threads import free_threads
from service.errors import Invalid

Counts: TypeAlias = dict[str, Counter[Any]]  # by column, the rows of each value but null

DROPPED, UNLABELLED, TRAINING, VALIDATION = ROLES = range(4)
MOST_VALUES = 100_000  # of a column that are counted

_STEPS = 4  # A thread reads this many batches between two reports of progress.
_MINIATURE_ROWS = 100_000


class RowState(NamedTuple):
    """What is known of each row between passes. A partition has it as `state["rows"]`."""

    role: Array
    y: Array  # a byte for a class
    weight: Array | None = None
    keys: Array | None = None  # of the rows' groups

    def at(self, rows: Array | slice) -> "RowState":
        return RowState._make(None if own is None else own[rows] for own in self)

    def labelled(self, rows: Array) -> LabelledRows:
        own = self.at(rows)
        return LabelledRows(rows, own.y.astype(float), own.weight, own.keys)


class Batch(NamedTuple):
    table: Table
    start: int  # its first row's number in the whole table
    rows: RowState  # views, which a pass may write to
    partition: Partition

    def having(self, *roles: int) -> Array:
        return np.flatnonzero(np.isin(np.arange(len(ROLES)), roles)[self.rows.role])


class Passes:
    def __init__(self, workers: Workers, report: Callable[[float], None]) -> None:
        """`report` is told the share of the current pass that is done. It may raise, to cancel."""
        self.workers, self.report = workers, report

    def run(
        self,
        names: Sequence[str],
        read: Callable[[Batch], Result],
        merge: Callable[[list[Result]], Result] = lambda results: results[0],
        in_order: bool = False,
    ) -> Result:
        """Merge what `read` returns for every batch of these columns, in any order.

        With `in_order`, a partition's batches are read one after another, and otherwise side by side.
        """
        self.workers.run(_open, list(dict.fromkeys(names)), read)
        merged: list[Result] = []
        done, height = 0, self.workers.table.height
        while steps := [step for step in self.workers.run(_step, in_order) if step]:
            merged = [merge([*merged, *(result for step in steps for _, result in step)])]
            done += sum(n_rows for step in steps for n_rows, _ in step)
            self.report(done / height)
        return merged[0]


def _open(partition: Partition, names: list[str], read: Callable[[Batch], Any]) -> None:
    def batches() -> Iterator[Batch]:
        start = partition.start
        for table in map(Table, partition.table.batches(names, start, partition.stop)):
            own = slice(start - partition.start, start - partition.start + table.height)
            yield Batch(table, start, partition.state["rows"].at(own), partition)
            start += table.height

    partition.state["pass"] = batches(), partial(_read, read)


def _step(partition: Partition, in_order: bool) -> list[tuple[int, Any]]:
    (batches, read), n_threads = partition.state["pass"], free_threads()
    if in_order:
        return list(map(read, islice(batches, _STEPS * n_threads)))
    return [result for _ in range(_STEPS) for result in in_threads(read, islice(batches, n_threads))]


def _read(read: Callable[[Batch], Any], batch: Batch) -> tuple[int, Any]:
    try:
        return batch.table.height, read(batch)
    except Invalid as error:
        raise shifted(error, batch.start) from None


def shifted(error: Invalid, start: int) -> Invalid:
    """Make an error that counts a batch's rows count the whole table's."""
    if (row := error.where.get("row")) is None:
        return error
    detail = error.detail.replace(f"row {row}", f"row {start + row}", 1)
    return Invalid(error.code, detail, **error.where | {"row": start + row})


def is_sampled(rows: Array, rates: Array | float, seed: int) -> Array:
    """Draw each of the table's `rows` with its rate. The seed differs from that of any validation split."""
    return np.asarray(row_keys(rows, seed + 2**32) < rates * float(N_KEYS))


def gather(
    passes: Passes, names: Sequence[str], needed: Collection[str], choose: Callable[[Batch], Array]
) -> tuple[Array, Table]:
    """Return the numbers and the cells of the rows that `choose` picks from each batch.

    A column that cannot be read is null, unless it is `needed`.
    """
    read = partial(_gathered, names, set(needed), choose)
    found = passes.run(names, read, partial(pl.concat, how="diagonal_relaxed", rechunk=True))
    found = found.sort("row").with_columns(pl.col(pl.Float64).fill_nan(None))
    empty = pl.Series([None] * len(found), dtype=pl.String)
    cells = {name: found.get_column(str(at), default=empty) for at, name in enumerate(names)}
    return found["row"].to_numpy(), Table(cells)


def _gathered(
    names: Sequence[str], needed: set[str], choose: Callable[[Batch], Array], batch: Batch
) -> pl.DataFrame:
    """Columns go by number, since polars takes some names for patterns."""
    rows = choose(batch)
    found = {"row": pl.Series(rows + batch.start)}
    for at, name in enumerate(names):
        with nullcontext() if name in needed else suppress(Invalid):
            found[str(at)] = as_series(take(batch.table[name], rows))
    return pl.DataFrame(found)


def count_values(cells: Cells) -> Counter[Any]:
    distinct, codes = distinct_cells(cells)
    pairs = zip(distinct, np.bincount(codes, minlength=len(distinct)).tolist(), strict=True)
    return Counter({value: count for value, count in pairs if count and value is not None and value == value})


def merge_counts(parts: list[Counts]) -> Counts:
    """Past `MOST_VALUES`, the lowest values are kept, which is the same choice in any order."""
    merged: Counts = {}
    for name, counts in chain.from_iterable(part.items() for part in parts):
        merged.setdefault(name, Counter()).update(counts)
    for name, counts in merged.items():
        if len(counts) > MOST_VALUES + 1:
            merged[name] = Counter(dict(sorted(counts.items())[: MOST_VALUES + 1]))
    return merged


def miniature(counts: Counter[Any], fewest: int = 1) -> pl.Series:
    """Return a short column with every value in about its share. Counts up to `fewest` stay as they are."""
    values, scale = sorted(counts), min(_MINIATURE_ROWS / max(counts.total(), 1), 1)
    sizes = np.array([counts[value] for value in values], np.int64)
    sizes = np.maximum(np.ceil(sizes * scale).astype(np.int64), np.minimum(sizes, fewest))
    return series_of("", values).gather(np.repeat(np.arange(len(values)), sizes))
