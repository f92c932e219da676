"""A large table's repeated ids and copies, found in a sample of whole groups, and held out by their keys."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from service.engine.data.equal_rows import first_equal
from service.engine.data.frames import Cells, Table, as_series, take
from service.engine.data.inputs import RawInput
from service.engine.data.keys import N_KEYS, NO_KEY, copy_keys, group_keys, id_keys
from service.engine.data.large import unsupported
from service.engine.data.partitioned.passes import TRAINING, VALIDATION, Batch, Passes
from service.engine.data.partitions import Partition, Workers
from service.engine.data.repeats import (
    MOST_CHANCE_COPIES,
    Grouping,
    HashedGroups,
    beyond_chance,
    chance_copies,
    collision_rate,
    without_oversized,
)
from service.engine.jit import Array
from service.engine.options import TrainOptions

SAMPLE_ROWS = 50_000  # in a sample of whole groups

_RAREST_COLLISION = 1e-6  # that a sample can measure
_MOST_APART = 0.001  # the share of rows that may be copies of a row with another id


class GroupSample(NamedTuple):
    """The labelled rows whose keys are the lowest. So a group is in it whole, or not at all."""

    rows: pl.DataFrame  # `key`, `row`, `y`, and what else was read
    share: float  # of the table that it stands for


def _sample_groups(
    passes: Passes, names: Sequence[str], n_rows: int, read: Callable[[Table, Array], dict[str, Cells]]
) -> GroupSample:
    share = min(SAMPLE_ROWS / n_rows, 1)
    rows = passes.run(names, partial(_low_keys, read, share), _lowest)
    return GroupSample(rows, share if len(rows) < 2 * SAMPLE_ROWS else (rows["key"][-1] + 1) / N_KEYS)


def _low_keys(read: Callable[[Table, Array], dict[str, Cells]], share: float, batch: Batch) -> pl.DataFrame:
    rows = batch.having(TRAINING, VALIDATION)
    found = read(batch.table, rows) | {"row": rows + batch.start, "y": batch.rows.y[rows].astype(float)}
    keys = np.asarray(found["key"])
    low = np.flatnonzero((keys != NO_KEY) & (keys < share * N_KEYS))
    return pl.DataFrame({name: as_series(cells[low]) for name, cells in found.items()})


def _lowest(parts: list[pl.DataFrame]) -> pl.DataFrame:
    """One huge group must not fill the memory."""
    return pl.concat(parts).sort("key", "row").head(2 * SAMPLE_ROWS)


def sample_ids(passes: Passes, name: str, n_rows: int, seed: int) -> pl.Series:
    """Return cells of a column that repeat as often as in the table. In a sample of rows they would not."""
    return _sample_groups(passes, [name], n_rows, partial(_read_ids, name, seed)).rows["cell"]


def _read_ids(name: str, seed: int, table: Table, rows: Array) -> dict[str, Cells]:
    cells = take(table[name], rows)
    return {"key": id_keys(cells, seed), "cell": cells}


def find_grouping(
    passes: Passes,
    options: TrainOptions,
    group: str | None,
    inputs: Sequence[RawInput],
    sample: Table,
    n_rows: int,
) -> Grouping:
    """Look for copies, and for the segments among them and the ids. `sample` has some labelled rows."""
    seed, names = options.params.random_state, [own.fields["name"] for own in inputs]
    is_guessed = group is not None and options.holdout.group is None
    segments = _segments(id_keys(sample[group], seed)) if group is not None and is_guessed else []
    if copies := _count_copies(passes, options, group, segments, inputs, n_rows):
        segments += _segments(copy_keys(sample, names, np.arange(sample.height), seed))
    if group is None and not copies:
        return Grouping()
    return Grouping(group=group, copies=copies, hashed=HashedGroups(segments=segments))


def _segments(keys: Array) -> list[int]:
    firsts = first_equal(keys.view(np.uint64))
    return sorted(set(keys[without_oversized(firsts) != firsts].tolist()) - {NO_KEY})


def _count_copies(
    passes: Passes,
    options: TrainOptions,
    group: str | None,
    segments: list[int],
    inputs: Sequence[RawInput],
    n_rows: int,
) -> int:
    """Where no two rows agree in the most varied inputs, the others need not be read."""
    by_chance = chance_copies((own.values for own in inputs), n_rows)
    if by_chance > MOST_CHANCE_COPIES:
        return 0
    rates = {own.fields["name"]: max(collision_rate(own.values), _RAREST_COLLISION) for own in inputs}
    varied = sorted(rates, key=rates.__getitem__)
    pairs = np.cumprod([rates[name] for name in varied]) * n_rows * SAMPLE_ROWS
    for names in dict.fromkeys([tuple(varied[: np.count_nonzero(pairs > 0.01) + 1]), tuple(varied)]):
        read = partial(_read_copies, names, group, options.params.random_state)
        found, share = _sample_groups(passes, [*names, *filter(None, [group])], n_rows, read)
        if found["key"].is_unique().all():
            return 0
    alike = first_equal(found["key"].to_numpy().view(np.uint64))
    if (firsts := beyond_chance(alike, found["y"].to_numpy(), by_chance)) is None:
        return 0
    ids = np.where(np.isin(found["id"], segments), NO_KEY, found["id"])
    n_apart = np.count_nonzero(ids != ids[firsts])
    is_random = options.validation != "none" and not (options.holdout.column or options.holdout.dataset)
    if is_random and n_apart > _MOST_APART * len(ids):
        raise unsupported("validation", f"A random split of rows that are copies, but differ in `{group}`,")
    return min(round((np.count_nonzero(firsts != np.arange(len(ids))) - n_apart) / share), n_rows - 1)


def _read_copies(
    names: Sequence[str], group: str | None, seed: int, table: Table, rows: Array
) -> dict[str, Cells]:
    ids = np.full(len(rows), NO_KEY) if group is None else id_keys(take(table[group], rows), seed)
    return {"key": copy_keys(table, names, rows, seed), "id": ids}


def mark_groups(passes: Passes, grouping: Grouping, inputs: Sequence[str], seed: int) -> Array:
    """Give every labelled row its group's key, and return the lowest of the distinct keys."""
    passes.workers.run(_allocate)
    names = [*(inputs if grouping.copies else ()), *filter(None, [grouping.group])]
    return passes.run(names, partial(_mark_groups, grouping, inputs, seed), _lowest_distinct)


def _allocate(partition: Partition) -> None:
    rows = partition.state["rows"]
    partition.state["rows"] = rows._replace(keys=np.zeros(len(rows.role), np.int64))


def _mark_groups(grouping: Grouping, inputs: Sequence[str], seed: int, batch: Batch) -> Array:
    rows = batch.having(TRAINING)
    assert batch.rows.keys is not None
    batch.rows.keys[rows] = keys = group_keys(batch.table, inputs, rows, grouping, seed, batch.start)
    return _lowest_distinct([keys])


def _lowest_distinct(parts: list[Array]) -> Array:
    keys = np.sort(np.concatenate(parts))
    return np.array(keys[np.diff(keys, prepend=NO_KEY) > 0][:SAMPLE_ROWS])


def count_groups(lowest: Array) -> int:
    """Keys are spread evenly, so the lowest ones show how many there are (Bar-Yossef et al. 2002)."""
    return len(lowest) if len(lowest) < SAMPLE_ROWS else round((len(lowest) - 1) * N_KEYS / int(lowest[-1]))


def key_bound(lowest: Array, fraction: float) -> int:
    """Return the key below which a `fraction` of the groups lie: to the nearest group, if they are few."""
    if len(lowest) == SAMPLE_ROWS:
        return int(fraction * N_KEYS)
    return int(lowest[min(int(len(lowest) * fraction + 0.5), len(lowest) - 1)])


def hold_out_groups(workers: Workers, below: int) -> None:
    workers.run(_hold_out, below)


def _hold_out(partition: Partition, below: int) -> None:
    rows = partition.state["rows"]
    rows.role[(rows.role == TRAINING) & (rows.keys < below)] = VALIDATION
