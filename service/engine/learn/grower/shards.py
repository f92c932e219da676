"""The rows of a boosted model, in shards. Each shard computes its own gradients, partitions its own rows and
builds its own histograms, so only splits, histograms and leaf counts pass between a shard and the grower.

A shard works through its rows in blocks, each small enough to stay in the cache.
"""

import math
from typing import NamedTuple

import numpy as np

from service.engine.jit import Array, array_view, inlined, subroutine
from service.engine.jit.intrinsics import add_vector
from service.engine.jit.stages import Stage
from service.engine.learn.grower import gradients, state
from service.engine.learn.grower.binning import MISSING, MOST_BINS, code_of
from service.engine.learn.grower.columns import (
    FIRST_BIN,
    Columns,
    add_rows,
    laid_out,
    plan_columns,
    rank_of,
    unbundle,
)
from service.engine.learn.grower.criteria import fill
from service.engine.learn.grower.dataset import Dataset
from service.engine.learn.grower.gradients import GRADIENT, HESSIAN, Objective, Units
from service.engine.learn.grower.histogram import TOGETHER, empty_histograms, flat
from service.engine.learn.grower.sorting import INDEX
from service.engine.learn.grower.state import GrowerParams, TreeBuffers

# A histogram starts with two bins: the sums of all its rows, and that of their squared gradients.
TOTAL, SQUARES = range(FIRST_BIN)

# A node's rows in one block: their positions, and once it is a leaf, how many count and what they weigh.
SPAN = state.record_type(start=int, end=int, samples=int, weight=int)
# A node whose histogram is built from its rows, and the sibling whose histogram then follows, or -1.
JOB = state.record_type(built=int, derived=int)

_MOST_BLOCK = 1 << 16  # rows
_LEAST_SHARD = 10_000  # rows; for fewer, histograms of their own, or bundles, cost more than they save


class Rows(NamedTuple):
    starts: Array  # (blocks + 1,) the first row of each
    ids: Array  # (2, rows) for even and odd depths, with each node's rows in a block adjacent
    spans: Array  # (blocks, nodes)
    gradients: Array  # (trees of a round, rows, 2)
    population: Array  # (rows,) the weights that nodes are counted with; empty if all are 1
    weight_unit: float  # in which those are summed as whole numbers
    sides: Array  # (rows,) uint8: the child of each row whose node tests an item

    def with_room(self, n_nodes: int) -> "Rows":
        spans = np.zeros((len(self.spans), n_nodes), SPAN)
        spans[:, : self.spans.shape[1]] = self.spans
        return self._replace(spans=spans)

    def leaf_counts(self, n_nodes: int) -> Array:
        """The rows and the whole-number weight in each leaf. Other nodes' figures mean nothing."""
        return np.array([self.spans[name][:, :n_nodes].sum(axis=0) for name in ("samples", "weight")])


def make_rows(starts: Array, n_trees: int, population: Array, weight_unit: float) -> Rows:
    n_rows = starts[-1]
    ids, spans = np.empty((2, n_rows), np.uint32), np.empty((len(starts) - 1, 0), SPAN)
    gradients, sides = np.empty((n_trees, n_rows, 2), np.float32), np.empty(n_rows, np.uint8)
    return Rows(starts, ids, spans, gradients, population, weight_unit, sides)


class Histograms(NamedTuple):
    """The first shard builds in a node's own slot, and each other in a place of its own after the slots."""

    bins: Array  # (slots + (shards - 1) * most jobs, bins, 2); the features' bins, and then the bundles'
    jobs: Array  # (most jobs,)
    n_slots: int
    n_shards: int
    units: Units


class Shards:
    """Dense shards of one dataset, as stages whose tasks threads can share."""

    def __init__(
        self, data: Dataset, objective: Objective, population: Array, n_leaves: int, n_threads: int
    ) -> None:
        """`population` (rows,) has the weights that nodes are counted with. A tree has up to `n_leaves`."""
        n_rows, self.data = len(objective.y), laid_out(data)
        self._objective, self._threads, self.n_threads = objective, range(n_threads), n_threads
        self._count = max(min(n_rows // _LEAST_SHARD, n_threads), 1)
        wide = np.fmax(data.values[self.data.features["n_bins"] > MOST_BINS] + 1, 0)  # A null is 0.
        n_tasks = math.ceil(n_threads / self._count)
        self._columns = plan_columns(self.data, wide, n_rows, n_rows >= _LEAST_SHARD, n_tasks)
        # Every block keeps a span for every node, so the blocks of a tree that may be huge are longer.
        self.n_blocks = self._count * math.ceil(n_rows / self._count / max(_MOST_BLOCK, 16 * n_leaves))
        self.n_histogram_tasks = self._count * (len(self._columns.groups) - 1)
        self.n_bins, is_weighted = self._columns.n_bins, (population != 1).any()
        unit = gradients.unit_for(population.sum(), 61) if is_weighted else 1.0
        starts = np.arange(self.n_blocks + 1) * n_rows // self.n_blocks
        self.rows = make_rows(starts, len(objective.scores), population[: n_rows * is_weighted], unit)

    def histograms(self, n_slots: int, most_jobs: int) -> Histograms:
        bins = empty_histograms((n_slots + (self._count - 1) * most_jobs, self.n_bins, 2), np.int64)
        units = gradients.units_for(self._objective)
        return Histograms(bins, np.zeros(most_jobs, JOB), n_slots, self._count, units)

    def stages(self, params: GrowerParams, tree: TreeBuffers, histograms: Histograms) -> list[Stage]:
        """For gradients, partition, histograms and leaves. Call it again whenever `tree` is enlarged."""
        self.rows = rows = self.rows.with_room(len(tree.nodes))
        data, objective, size = self.data, self._objective, np.diff(rows.starts).max() + 1
        floats = [(np.empty((2, size)),) for _ in self._threads]
        tables = [(side_table(data),) for _ in self._threads]
        samples = [(make_gathered(size, len(histograms.jobs)),) for _ in self._threads]
        computing = objective, params, histograms.units, rows.starts, rows.gradients
        return [
            Stage(gradients.compute_gradients, *computing, by_thread=floats),
            Stage(partition_block, data, tree, rows, self._columns, by_thread=tables),
            Stage(build_histograms, data, params, tree, rows, self._columns, histograms, by_thread=samples),
            Stage(add_leaves, params, tree, rows, objective.scores, by_thread=[() for _ in self._threads]),
        ]

    def leaf_counts(self, n_nodes: int) -> tuple[Array, Array]:
        samples, weight = self.rows.leaf_counts(n_nodes)
        return samples, weight * self.rows.weight_unit


@array_view
def ids_of(tree: TreeBuffers, rows: Rows, block: int, index: int) -> Array:
    span = rows.spans[block, index]
    return rows.ids[tree.open_nodes[index].depth & 1, span.start : span.end]


def side_table(data: Dataset) -> Array:
    return np.empty(max(data.features["n_bins"].max(), MOST_BINS), np.int8)


@subroutine
def partition_block(
    data: Dataset, tree: TreeBuffers, rows: Rows, plan: Columns, sides: Array, block: int
) -> None:
    """Give the new nodes their rows. `sides` (bins,) is working space."""
    spans, first = rows.spans[block], tree.progress.first
    if first == 0:
        spans[0].start, spans[0].end = rows.starts[block], rows.starts[block + 1]
        for row in range(rows.starts[block], rows.starts[block + 1]):
            rows.ids[0, row & INDEX] = row
        return
    for child in range(first, tree.progress.last, 2):
        index = tree.open_nodes[child].parent
        node, ids = tree.open_nodes[index], ids_of(tree, rows, block, index)
        bins, stored = data.bins[node.feature], plan.stored[node.feature]
        if node.is_on_item:
            bins, sides[0], sides[1] = rows.sides, 0, 1
        else:
            _list_sides(data, tree, index, sides)
            for cell in range(MOST_BINS - 1 if stored.scale > 1 else 0, 0, -1):
                sides[cell] = sides[cell // stored.scale]
        moved, last, n_right = rows.ids[~node.depth & 1, spans[index].start :], len(ids) - 1, 0
        for i in range(len(ids)):  # To spare a branch, a row is written at both ends, and one end advances.
            row = ids[i]
            side = sides[rank_of(plan, stored.wide, bins, row)]
            moved[np.uint64(i - n_right)] = moved[np.uint64(last - n_right)] = row
            n_right += side
        spans[child].start, spans[child + 1].end = spans[index].start, spans[index].end
        spans[child].end = spans[child + 1].start = spans[index].end - n_right


@inlined
def _list_sides(data: Dataset, tree: TreeBuffers, index: int, sides: Array) -> None:
    """The child that the node's test gives each bin of its feature."""
    node, test = tree.nodes[index], tree.tests[tree.nodes[index].first_test]
    feature, threshold = data.features[test.feature], tree.open_nodes[index].rank
    codes = data.codes[feature.first_code :][: feature.n_codes]
    for rank in range(feature.n_bins):
        sides[rank] = rank > threshold if rank >= feature.n_codes else node.unseen
    sides[MISSING] = node.missing
    for case in tree.cases[test.first_case :][: test.n_keys if feature.n_codes > 1 else 0]:
        sides[code_of(case.value, feature.is_ordered, codes)] = case.child


class Gathered(NamedTuple):
    """One thread's working space: a block's rows that are in the round's sample, job by job."""

    ids: Array  # (rows,)
    gradients: Array  # (rows, 2)
    starts: Array  # (jobs + 1,)


def make_gathered(n_rows: int, n_jobs: int) -> Gathered:
    return Gathered(
        np.empty(n_rows, np.uint32), np.empty((n_rows, 2), np.int64), np.zeros(n_jobs + 1, np.int64)
    )


@array_view
def histogram_of(histograms: Histograms, tree: TreeBuffers, job: int, shard: int) -> Array:
    other = histograms.n_slots + (shard - 1) * len(histograms.jobs) + job
    return histograms.bins[other if shard else tree.open_nodes[histograms.jobs[job].built].slot, :]


@subroutine
def build_histograms(
    data: Dataset,
    params: GrowerParams,
    tree: TreeBuffers,
    rows: Rows,
    plan: Columns,
    histograms: Histograms,
    sample: Gathered,
    task: int,
) -> None:
    """Do every job for one shard and one group of columns."""
    (shard, group), n_blocks = divmod(task, len(plan.groups) - 1), len(rows.spans) // histograms.n_shards
    for turn in range(n_blocks):
        place = Place(shard * n_blocks + turn, shard, group, turn == 0, turn == n_blocks - 1)
        add_block(data, params, tree, rows, plan, histograms, sample, place)


class Place(NamedTuple):
    """A block, and the histograms that it is added to."""

    block: int
    shard: int
    group: int  # of columns
    is_first: bool  # The histograms start afresh.
    is_last: bool


@subroutine
def add_block(
    data: Dataset,
    params: GrowerParams,
    tree: TreeBuffers,
    rows: Rows,
    plan: Columns,
    histograms: Histograms,
    sample: Gathered,
    place: Place,
) -> None:
    """A few columns at a time serve all the jobs."""
    first, last, n_jobs = plan.groups[place.group], plan.groups[place.group + 1], tree.progress.n_jobs
    for job in range(n_jobs):
        ids = ids_of(tree, rows, place.block, histograms.jobs[job].built)
        _gather(ids, rows.gradients[params.tree_of_round], histograms.units, sample, job)
        if place.group == 0:
            gathered = sample.gradients[sample.starts[job] : sample.starts[job + 1]]
            first_bins = flat(histogram_of(histograms, tree, job, place.shard)[:FIRST_BIN])
            if place.is_first:
                fill(first_bins, 0)
            add_vector(first_bins, 0, _totals(gathered, histograms.units))
    for start in range(first, last, TOGETHER):
        columns = plan.columns[start : min(start + TOGETHER, last)]
        for job in range(n_jobs):
            histogram = histogram_of(histograms, tree, job, place.shard)
            for column in columns:
                if place.is_first:
                    fill(flat(histogram[column.first_bin :][: column.n_bins]), 0)
            own = slice(sample.starts[job], sample.starts[job + 1])
            add_rows(data, plan, start, len(columns), sample.ids[own], sample.gradients[own], histogram)
            for column in columns:
                if place.is_last and column.partner >= 0:
                    unbundle(data.features, column, histogram)


@subroutine
def _gather(ids: Array, given: Array, units: Units, sample: Gathered, job: int) -> None:
    """Copy those of a job's rows that are in the sample, as bins."""
    end, kept = np.uint64(sample.starts[job]), sample.gradients
    for i in range(len(ids)):
        gradient, hessian = int(np.int64(given[ids[i], GRADIENT])), int(np.int64(given[ids[i], HESSIAN]))
        sample.ids[end], kept[end, GRADIENT] = ids[i], gradient
        kept[end, HESSIAN] = hessian << units.count_bits | 1
        end += np.uint64(hessian > 0)
    sample.starts[job + 1] = end


@subroutine
def _totals(kept: Array, units: Units) -> tuple[int, int, int, int]:
    """The TOTAL and SQUARES bins of the rows that were `kept` (n, 2)."""
    per_square, per_fraction = 1 / units.square, 1 / units.fraction
    gradient = hessian = squares = fractions = 0
    for i in range(len(kept)):
        gradient, hessian = gradient + kept[i, GRADIENT], hessian + kept[i, HESSIAN]
        square = float(kept[i, GRADIENT]) ** 2 * per_square
        if units.squares_per_hessian:
            square /= (kept[i, HESSIAN] >> units.count_bits) * units.hessian
        squares += int(square)
        fractions += int(np.ceil((square - int(square)) * per_fraction))
    return gradient, hessian, squares, fractions


@subroutine
def add_leaves(params: GrowerParams, tree: TreeBuffers, rows: Rows, scores: Array, block: int) -> None:
    """Count the block's rows in each leaf, and add its output to their `scores` (trees of a round, rows)."""
    own, population, per_unit = scores[params.tree_of_round], rows.population, 1 / rows.weight_unit
    for index in range(tree.progress.n_nodes):
        if tree.nodes[index].n_children:
            continue
        ids, output = ids_of(tree, rows, block, index), tree.open_nodes[index].output
        for i in range(len(ids)):
            own[ids[i]] += output
        samples = weight = 0 if len(population) else len(ids)
        if len(population):
            for row in ids:
                samples += population[row] > 0
                weight += int(np.ceil(population[row] * per_unit))
        rows.spans[block, index].samples, rows.spans[block, index].weight = samples, weight
