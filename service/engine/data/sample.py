"""The rows that a learner reads: which rows of a table count, and their labels and weights."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from service.engine.data.categories import canonical_text, normalized_key
from service.engine.data.checks import NO_OPTIONS, not_single, roles_of
from service.engine.data.frames import Cells, Table, take
from service.engine.data.notice import Notice, listed, quoted
from service.engine.data.parsing import UNSEEN, cell_error, distinct_cells, infer_column, parse_cells
from service.engine.data.sparse import Rows, SparseRows
from service.engine.data.target import Target
from service.engine.files.cells import python_value
from service.engine.jit import Array
from service.engine.options import TrainOptions
from service.errors import Invalid


@dataclass(frozen=True, eq=False)
class Sample:
    values: Any  # (rows, inputs): a float64 array in Fortran order, or `SparseRows` if there are items
    y: Array  # float64: a class's index, or the number
    weight: Array | None  # above zero
    rows: Array  # positions in the source table
    groups: Array | None = None  # rows with the same number here stay on one side of any split

    def __len__(self) -> int:
        return len(self.y)

    def where(self, marked: Array) -> "Sample":
        return self.at(np.flatnonzero(marked))

    def at(self, positions: Array) -> "Sample":
        """Select ascending `positions`."""
        if len(positions) == len(self):
            return self
        weight, groups = (None if array is None else array[positions] for array in (self.weight, self.groups))
        return Sample(
            rows_at(self.values, positions), self.y[positions], weight, self.rows[positions], groups
        )


def rows_at(values: Rows, positions: Array) -> Rows:
    """Select these ascending rows, and keep a matrix in Fortran order."""
    if len(positions) == len(values):
        return values
    return values[positions] if isinstance(values, SparseRows) else values.T.take(positions, axis=1).T


def as_doubles(values: Array) -> Array:
    """Return a contiguous, writable float64 array, which is the one type that kernels are compiled for."""
    return np.require(values, float, ["C", "W"])


def weights_of(sample: Sample) -> Array:
    return np.ones(len(sample)) if sample.weight is None else as_doubles(sample.weight)


@dataclass(frozen=True, eq=False)
class LabelledRows:
    """The rows that count, before their inputs are encoded. `rows` ascend, as in the table."""

    rows: Array
    y: Array
    weight: Array | None
    groups: Array | None = None

    def where(self, marked: Array) -> "LabelledRows":
        return self if marked.all() else self.at(np.flatnonzero(marked))

    def at(self, positions: Array) -> "LabelledRows":
        if len(positions) == len(self.y):
            return self
        weight, groups = (None if array is None else array[positions] for array in (self.weight, self.groups))
        return LabelledRows(self.rows[positions], self.y[positions], weight, groups)


def wanted_rows(table: Table, options: TrainOptions) -> tuple[Array, Array | None, list[Notice]]:
    """Return the rows that neither `exclude_labels` nor a zero weight drops, and every row's weight."""
    for role, name in roles_of(options):
        if table.has_lists(name):
            raise not_single(name, role, f"the `{role}`")
    wanted = np.ones(table.height, np.bool_)
    notices: list[Notice] = []
    if options.exclude_labels and options.target in table.names:
        wanted, notices = _not_excluded(table[options.target], options)
    weights = None
    if options.weight in table.names:
        weights = _weights(table[options.weight], options.weight, wanted)
        wanted &= weights > 0
    return np.arange(table.height) if wanted.all() else np.flatnonzero(wanted), weights, notices


def with_excluded_rows(height: int, wanted: Array, weights: Array | None) -> tuple[Array, Array | None]:
    """Add the rows with an excluded label. One that has no usable weight counts as an average row."""
    if weights is None:
        return np.arange(height), None
    weights = np.where(_are_usable(weights), weights, weights[wanted].mean() if len(wanted) else 1)
    return np.flatnonzero(weights), weights


def _are_usable(weights: Array) -> Array:
    return np.asarray((weights == 0) | ((weights >= 1e-15) & (weights <= 1e15)))


def _not_excluded(cells: Cells, options: TrainOptions) -> tuple[Array, list[Notice]]:
    case_sensitive = options.columns.get(options.target, NO_OPTIONS).case_sensitive
    excluded = {
        normalized_key(canonical_text(label) or "", case_sensitive): label for label in options.exclude_labels
    }
    distinct, codes = distinct_cells(cells)
    keys = [normalized_key(canonical_text(value) or "", case_sensitive) for value in distinct]
    wanted = np.array([key not in excluded for key in keys])[codes]
    found = {keys[code] for code in np.unique(codes[~wanted])}
    unmet = [label for key, label in excluded.items() if key not in found]
    return wanted, [excluded_notice(options.target, int((~wanted).sum()), len(wanted), unmet)]


def excluded_notice(target: str, n_rows: int, total: int, unmet: list[Any]) -> Notice:
    facts: dict[str, Any] = {"rows": n_rows, "total": total}
    detail = "`exclude_labels` removed {rows:,} of {total:,} rows.".format_map(facts)
    if unmet:
        detail += f" No row has the label {listed(unmet)}."
        facts["unmet"] = unmet[:8]
    return Notice(code="excluded_labels", feature=target, detail=detail, facts=facts)


def _weights(cells: Cells, name: str, wanted: Array) -> Array:
    weights = np.asarray(infer_column(cells, "numeric").values, np.float64)
    if len(bad := np.flatnonzero(wanted & ~_are_usable(weights))):
        row = int(bad[0])
        value = "empty" if np.isnan(weights[row]) else quoted(python_value(cells[row]))
        detail = f"The weight `{name}` in row {row + 1} is {value}, but must be 0, or from 1e-15 to 1e15."
        raise Invalid("invalid_weight", detail, field=name, row=row + 1)
    return weights


def read_labels(table: Table, target: Target, rows: Array, weights: Array | None) -> LabelledRows:
    """Parse the target in these rows, and keep those that have a label. A table may lack the target."""
    if target.name not in table.names:
        return LabelledRows(rows[:0], np.empty(0), None)
    cells = table[target.name]
    y = np.array(parse_cells(take(cells, rows), target.column), np.float64)
    if len(bad := np.flatnonzero(np.isinf(y))):
        raise cell_error(cells, int(rows[bad[0]]), target.column)
    if len(huge := np.flatnonzero(np.abs(y) > 1e100)):  # sums of squares would overflow
        row = int(rows[huge[0]]) + 1
        detail = f"`{target.name}` in row {row} is beyond ±1e100. Correct it, or use a larger unit."
        raise Invalid("invalid_value", detail, field=target.name, row=row)
    if target.classes and len(new := np.flatnonzero(y == UNSEEN)):
        row = int(rows[new[0]])
        label = quoted(python_value(cells[row]))
        detail = (
            f"`{target.name}` in row {row + 1} is {label}, which no training row has. "
            f"The classes are {listed(target.classes)}. Remove such rows, or train with `exclude_labels`."
        )
        raise Invalid("unknown_class", detail, field=target.name, row=row + 1)
    return LabelledRows(rows, y, None if weights is None else weights[rows]).where(~np.isnan(y))


def too_few_rows(count: int, height: int, options: TrainOptions) -> Invalid:
    left = "only one row" if count else "no rows"
    cause = f" once those with no `{options.target}`, an excluded label or no weight are dropped"
    detail = f"The table has {left}{cause if count < height else ''}. Training needs at least two."
    return Invalid("one_row" if count else "no_rows", detail)
