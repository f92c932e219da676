"""A scorecard's tables. Each is a many-way tree of depth 1, whose outputs are whole points.

A table's ordinary bins come first: ascending ranges, or sets of levels. Then a number has a bin for each
special code, and a category has one bin for all the levels that it does not list. The last bin is for nulls.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from service.engine.data.column import Column
from service.engine.jit import Array
from service.engine.tree.conditions import Condition, branch_condition, cases_of
from service.engine.tree.document import require
from service.engine.tree.nodes import CASE, NODE, TEST, Tree
from service.engine.tree.packed import Scale
from service.engine.tree.routing import end_nodes

_MOST_POINTS = 2**40  # Sums of whole numbers this small are exact in any order.


@dataclass(frozen=True, eq=False)
class PointsTable:
    """Bin b is node b + 1 of the tree. The root's output is the average points, rounded."""

    tree: Tree

    @classmethod
    def of_ranges(
        cls, feature: int, cuts: Sequence[float] | Array, special: Sequence[float]
    ) -> "PointsTable":
        """Return a table with no points yet. Each of the ascending `cuts` is the top of a bin."""
        n_ranges, n_bins = len(cuts) + 1, len(cuts) + len(special) + 2
        children = [*range(n_ranges, n_bins - 1), *range(n_ranges)]
        return cls._blank(feature, [*sorted(special), *cuts, np.inf], children, n_ranges, n_bins)

    @classmethod
    def of_levels(cls, feature: int, bins: Array) -> "PointsTable":
        """Return a table with no points yet. `bins` has each level's bin, or -1 if it is not listed."""
        listed = np.flatnonzero(bins >= 0)
        return cls._blank(feature, listed.tolist(), bins[listed].tolist(), 0, int(bins.max()) + 3)

    @classmethod
    def _blank(
        cls, feature: int, values: Sequence[float], children: Sequence[int], n_ranges: int, n_bins: int
    ) -> "PointsTable":
        nodes, cases = np.zeros(n_bins + 1, NODE), np.zeros(len(values), CASE)
        nodes[0] = 1, n_bins, 0, 1, n_bins - 1, n_bins - (1 if n_ranges else 2), 0, 0, 0, 0
        cases["value"], cases["child"] = values, children
        tests = np.array([(feature, 0, len(values) - n_ranges, n_ranges)], TEST)
        return cls(Tree(nodes, tests, cases, *(np.zeros((len(nodes), width)) for width in (0, 1, 1))))

    @cached_property
    def feature(self) -> int:
        return int(self.tree.tests["feature"][0])

    @cached_property
    def points(self) -> Array:
        return self.tree.output[1:, 0].astype(np.int64)

    @cached_property
    def n_ordinary(self) -> int:
        return int(self.tree.tests["n_ranges"][0]) or len(self.points) - 2

    @cached_property
    def max_points(self) -> int:
        """The points of the best ordinary bin. A common special code, or a null, may have more."""
        return int(self.points[: self.n_ordinary].max())

    @cached_property
    def conditions(self) -> list[Condition]:
        return [branch_condition(self.tree, 0, child)[1] for child in range(len(self.points))]

    @property
    def cuts(self) -> Array:
        """The top of each range but the last. A category has none."""
        return np.asarray(cases_of(self.tree, 0)[2]["value"][:-1])

    def level_bins(self, n_levels: int) -> Array:
        """Return what `of_levels` takes."""
        bins, keys = np.full(n_levels, -1), cases_of(self.tree, 0)[1]
        bins[keys["value"].astype(np.intp)] = keys["child"]
        return bins

    @property
    def rows(self) -> Array:
        """The training rows in each bin."""
        return np.asarray(self.tree.nodes["samples"][1:])

    def rates(self, output: int) -> Array:
        """Return one class's share of each bin's training weight, which is NaN in an empty bin."""
        weight, second = self.tree.nodes["weight"][1:], self.tree.totals[1:, 0]
        with np.errstate(all="ignore"):
            return np.asarray((second if output else weight - second) / weight)

    def bins_of(self, rows: Array) -> Array:
        """Return the bin of each of the encoded `rows`, which are (rows, inputs)."""
        return end_nodes(self.tree, rows) - 1


@dataclass(frozen=True, eq=False)
class Scorecard:
    """A score is `base_points` plus one bin's points from each table. A higher score is safer."""

    scale: Scale
    base_points: int
    tables: list[PointsTable]  # one for each tree, unless no input was kept

    def bins(self, rows: Array) -> Array:
        """Return (rows, tables), for encoded `rows`."""
        bins = np.empty((len(self.tables), len(rows)), np.int32)
        for into, table in zip(bins, self.tables, strict=True):
            into[:] = table.bins_of(rows)
        return bins.T

    def scores(self, rows: Array) -> Array:
        scores = np.full(len(rows), self.base_points)
        for table in self.tables:
            scores += table.points[table.bins_of(rows)]
        return scores


def check_tables(trees: Sequence[Tree], base: float, columns: Sequence[Column]) -> None:
    """Raise unless trees that passed `TreeChecks` are a scorecard's."""
    for points in (np.array(base), *(tree.output for tree in trees)):
        require(
            (np.abs(points) < _MOST_POINTS) & (points == np.floor(points)), "points are not whole numbers"
        )
    if len(trees) == len(trees[0].nodes) == 1 and not trees[0].output.any():
        return
    require(all(len(tree.tests) == 1 for tree in trees), "a scorecard's tree is no table")
    tables = [PointsTable(tree) for tree in trees]
    require(len({table.feature for table in tables}) == len(tables), "an input has two tables")
    for table in tables:
        require(_is_well_formed(table, columns[table.feature]), "a table's bins are out of order")


def _is_well_formed(table: PointsTable, column: Column) -> bool:
    if column.type == "categorical":
        bins = table.level_bins(len(column.levels))
        if table.n_ordinary < 1 or set(bins.tolist()) - {-1} != set(range(table.n_ordinary)):
            return False
        like = PointsTable.of_levels(table.feature, bins).tree
    else:
        like = PointsTable.of_ranges(table.feature, table.cuts, column.special).tree
    routes = ["n_children", "missing", "unseen"]
    is_routed_alike = like.nodes[routes][0] == table.tree.nodes[routes][0]
    return bool(is_routed_alike) and np.array_equal(like.cases, table.tree.cases)
