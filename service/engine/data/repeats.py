"""Groups of rows that a validation split must keep together: copies of a row, and the rows of one id.

A row's group is the position of the group's first row. Stored models find their groups again, so the results
of `groups_of` and `copies_in` must never change.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import polars as pl
from pydantic import BaseModel, Field, NonNegativeInt

from service.engine.data.checks import NO_OPTIONS, declared_type
from service.engine.data.column import Column
from service.engine.data.equal_rows import first_copies, first_equal
from service.engine.data.exclusions import is_repeated_id, may_be_repeated_id, names_a_party
from service.engine.data.frames import Cells, Table, as_series, take
from service.engine.data.item_statistics import cell_hashes, row_keys
from service.engine.data.items import Items
from service.engine.data.notice import Notice
from service.engine.data.parsing import distinct_cells, holds_items, parse_cells
from service.engine.data.sample import Sample
from service.engine.files.cells import BLANKS
from service.engine.jit import Array, inlined, kernel
from service.engine.options import TrainOptions, Validation
from service.engine.sampling import systematic_sample

_SAMPLE = 4096  # rows that show how often two values of a column are equal
_FEWEST_PATTERNS = 30
_TELLING_ITEMS = 5  # A cell with fewer is too easily shared by strangers.
_FEW_STRANGERS = 0.01  # who would share a row's cell, were the items independent
_FEWEST_DIFFERING = 10  # Labels agree beyond luck only if so many should have differed.
MOST_CHANCE_COPIES = 5  # Where chance alone gives a row so many, copies add little.


class HashedGroups(BaseModel, frozen=True):
    """A large table's groups are known by the keys that `keys.py` makes, and are counted from a sample."""

    segments: list[int] = []  # keys that too many rows share to be a group's
    held_below: int | None = None  # The groups with a lower key were held out.


class Grouping(BaseModel, frozen=True):
    group: str | None = None
    # True if the group is a column of items, whose cells are the ids.
    has_items: bool = Field(default=False, exclude_if=lambda has_items: not has_items)
    copies: NonNegativeInt = 0  # rows that repeat an earlier one
    groups: NonNegativeInt | None = None
    hashed: HashedGroups | None = Field(default=None, exclude_if=lambda hashed: hashed is None)


def find_groups(
    table: Table,
    options: TrainOptions,
    rows: Array,
    inputs: Sequence[Array],
    y: Array,
    cells: Mapping[str, tuple[Array, Items]] | None = None,
) -> tuple[Grouping, Array | None]:
    """Find each row's group. Each of `inputs` has a number for each of `rows`, equal for equal cells.

    `cells` has those numbers for each column of items, and the items of all the table's rows.
    """
    group = options.holdout.group or _repeated_id(table, options, rows)
    copies = find_copies(inputs, y)
    n_copies = 0 if copies is None else len(y) - _count(copies)
    shared = None if group else _repeated_cells(cells or {}, rows, y, n_copies)
    found = Grouping(group=group or shared, has_items=shared is not None, copies=n_copies)
    groups = groups_of(table, options, rows, found, copies)
    return found.model_copy(update={"groups": None if groups is None else _count(groups)}), groups


def clusters_of(
    table: Table, options: TrainOptions, trained: Grouping, sample: Sample
) -> tuple[str | None, Array | None]:
    """Find the rows of any table that are not independent. Return the id that ties them, and their groups."""
    is_there = trained.group in table.names
    asked = Validation(group=trained.group) if is_there and options.holdout.group else None
    options, y = options.model_copy(update={"validation": asked}), np.nan_to_num(sample.y, nan=-1)
    group = trained.group if is_there else _repeated_id(table, options, sample.rows)
    copies = find_copies(row_keys(sample.values), y) if len(y) > 1 else None
    found = trained if is_there else Grouping(group=group)
    return group, groups_of(table, options, sample.rows, found, copies)


def groups_of(
    table: Table, options: TrainOptions, rows: Array, grouping: Grouping, copies: Array | None
) -> Array | None:
    if (group := grouping.group) is None:
        return copies
    if grouping.has_items:
        items = table.items(group, options.columns.get(group, NO_OPTIONS).separator)
        ids = _first_of_cell(cell_hashes(items.cells, items.sizes)[rows], items.sizes[rows])
    else:
        ids = _first_of_id(take(table[group], rows))
    if options.holdout.group is None:  # A value such as "unknown" is nobody's id.
        ids = without_oversized(ids)
    if copies is None:
        return ids
    joined = ids.copy()
    _join(joined, copies)
    # Copies can chain a few large groups into one, which would leave nothing to hold out.
    return joined if np.bincount(joined).max() <= max(np.bincount(ids).max(), _largest_group(joined)) else ids


def find_copies(inputs: Sequence[Array], y: Array) -> Array | None:
    """Return each row's group, if rows repeat more than chance explains. Coarse inputs repeat anyway."""
    by_chance = chance_copies(inputs, len(y))
    has_unique_input = by_chance == 0 and len(y) <= _SAMPLE
    if by_chance > MOST_CHANCE_COPIES or has_unique_input:
        return None
    return beyond_chance(first_copies(inputs), y, by_chance)


def chance_copies(inputs: Iterable[Array], n_rows: int) -> float:
    """Return how many others a row would equal by chance, were the inputs independent."""
    by_chance = n_rows - 1.0
    for values in inputs:
        by_chance *= collision_rate(values) if by_chance > 1e-12 else 1
    return by_chance


def beyond_chance(alike: Array, y: Array, by_chance: float) -> Array | None:
    """`alike` has the first row that equals each row. Return the groups, if they are true copies."""
    if not _FEWEST_PATTERNS <= _count(alike) < len(y):
        return None
    firsts = without_oversized(alike)
    repeats = np.flatnonzero(firsts != np.arange(len(y)))
    if not len(repeats) or np.mean(y[repeats] != y[firsts[repeats]]) > (1 - collision_rate(y)) / 4:
        return None
    sizes = np.bincount(firsts)
    return firsts if (sizes * (sizes - 1)).sum() > 2 * by_chance * len(y) else None


def copies_in(columns: Sequence[Column], table: Table, rows: Array) -> Array:
    """Repeat what `find_copies` returned when a model with these inputs was trained on the table."""

    def values(column: Column) -> Array:
        if column.type == "items":
            items = table.items(column.name, column.separator).take(rows)
            return cell_hashes(items.cells, items.sizes)
        cells = take(table[column.name], rows)
        return distinct_cells(cells)[1] if column.type == "categorical" else parse_cells(cells, column)

    return without_oversized(first_copies(list(map(values, columns))))


def grouping_notices(grouping: Grouping, options: TrainOptions) -> list[Notice]:
    """Tell the user of any grouping that they did not ask for."""
    together = "They were kept on one side of every split, so that they do not flatter the figures."
    notices = []
    if grouping.copies:
        detail = (
            f"{'About ' if grouping.hashed else ''}{grouping.copies:,} rows are copies of others. {together}"
        )
        facts = {"about" if grouping.hashed else "rows": grouping.copies}
        notices.append(Notice(code="copied_rows", detail=detail, facts=facts))
    if grouping.group != options.holdout.group:
        detail = f"Some rows share a `{grouping.group}`. {together}"
        notices.append(Notice(code="repeated_id", feature=grouping.group, detail=detail))
    return notices


def overlaps(train: Sample, other: Sample) -> bool:
    """Whether another table has the training rows in any order, or is a tenth or more copies of them."""
    *inputs, y = (
        np.concatenate(pair)
        for pair in zip([*row_keys(train.values), train.y], [*row_keys(other.values), other.y], strict=True)
    )
    if len(train) == len(other):
        ours, theirs = np.sort(first_copies([*inputs, y]).reshape(2, -1))
        if np.array_equal(ours, theirs):
            return True
    copies = find_copies(inputs, y)
    return copies is not None and bool(np.mean(copies[len(train) :] < len(train)) >= 0.1)


def _repeated_id(table: Table, options: TrainOptions, rows: Array) -> str | None:
    names = [name for name in id_candidates(table.names, options) if not table.is_sparse(name)]
    return chosen_id((name, take(table[name], rows)) for name in names)


def _repeated_cells(
    cells: Mapping[str, tuple[Array, Items]], rows: Array, y: Array, n_copies: int
) -> str | None:
    """Return a column of items that tells customers apart as an id would, beyond the copies of whole rows."""
    for name, (hashes, items) in cells.items():
        firsts = without_oversized(_first_of_cell(hashes, items.sizes[rows]))
        repeats = np.flatnonzero(firsts != np.arange(len(y)))
        if (len(repeats) - n_copies) * (1 - collision_rate(y)) < _FEWEST_DIFFERING:
            continue
        shares, ranks = np.bincount(items.cells.ids) / len(items.sizes), pl.Series(y).rank().to_numpy()
        by_chance = len(y) * np.prod(1 - 2 * shares * (1 - shares))
        # Strangers' ranks differ by twice their variance, so this asks for a correlation of a half.
        if by_chance < _FEW_STRANGERS and np.mean((ranks - ranks[firsts])[repeats] ** 2) < ranks.var():
            return name
    return None


def _first_of_cell(hashes: Array, sizes: Array) -> Array:
    """Return the first row with each row's items. A row with few is a group by itself."""
    telling, firsts = np.flatnonzero(sizes >= _TELLING_ITEMS), np.arange(len(sizes))
    firsts[telling] = telling[first_equal(hashes[telling].astype(np.uint64))]
    return firsts


def id_candidates(names: Sequence[str], options: TrainOptions) -> list[str]:
    taken = options.target, options.weight, *options.protected
    taken += tuple(name for name, asked in options.columns.items() if declared_type(asked) == "items")
    return [name for name in filter(may_be_repeated_id, names) if name not in taken]


def chosen_id(candidates: Iterable[tuple[str, Cells]]) -> str | None:
    """Choose the id to group by: a customer's before an officer's, then the one with the fewest values."""
    preference = {}
    for name, cells in candidates:
        if not holds_items(cells) and is_repeated_id(name, ids := ids_of(cells)):
            preference[name] = not names_a_party(name), ids.n_unique() / len(ids)
    return min(preference, key=preference.__getitem__, default=None)


def ids_of(cells: Cells) -> pl.Series:
    ids = as_series(cells)
    if ids.dtype == pl.String:
        return ids.str.strip_chars().replace(list(BLANKS), None)
    return ids.fill_nan(None) if ids.dtype == pl.Float64 else ids


def _first_of_id(cells: Cells) -> Array:
    """Return the first row with each row's id. A row with no id is a group by itself."""
    ids = ids_of(cells)
    return np.where(ids.is_null().to_numpy(), np.arange(len(ids)), first_equal(ids.hash().to_numpy()))


def _count(groups: Array) -> int:
    return int(np.count_nonzero(groups == np.arange(len(groups))))


def _largest_group(groups: Array) -> int:
    """Return a group's size limit. A few far larger sets are segments, such as first-time applicants."""
    usual = max(20, len(groups) // 50)
    return usual if np.count_nonzero(np.bincount(groups) > usual) < 5 else max(usual, len(groups) // 10)


def without_oversized(firsts: Array) -> Array:
    """Dissolve the groups that are segments, since those belong on both sides of a split."""
    return np.where(np.bincount(firsts)[firsts] > _largest_group(firsts), np.arange(len(firsts)), firsts)


def collision_rate(values: Array) -> float:
    """Estimate the probability that two rows have the same value."""
    sample = values[systematic_sample(len(values), _SAMPLE)]
    sizes = np.unique(sample, return_counts=True)[1]
    return float((sizes * (sizes - 1)).sum() / (len(sample) * (len(sample) - 1)))


@kernel
def _join(groups: Array, others: Array) -> None:
    """Merge, by union-find, the `groups` that one of the `others` spans. Both are (n_rows,)."""
    for row in range(len(groups)):
        own, other = _root(groups, row), _root(groups, others[row])
        groups[max(own, other)] = min(own, other)
    for row in range(len(groups)):
        groups[row] = groups[groups[row]]


@inlined
def _root(groups: Array, row: int) -> int:
    while groups[row] != row:
        groups[row] = groups[groups[row]]
        row = groups[row]
    return row
