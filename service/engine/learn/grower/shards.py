"""The rows of a boosted model, in shards. Each shard computes its own gradients, partitions its own rows and
builds its own histograms, so only splits, histograms and leaf counts pass between a shard and the grower.

A shard works through its rows in blocks, each small enough to stay in the cache.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from service.engine.jit import Array, array_view, inlined, subroutine
from service.engine.jit.intrinsics import add_vector
from service.engine.jit.stages import Stage
from service.engine.learn.grower import gradients, state
from service.engine.learn.grower.binning import MISSING, MOST_BINS, code_of
from service.engine.learn.grower.criteria import fill
from service.engine.learn.grower.dataset import Dataset
from service.engine.learn.grower.gradients import GRADIENT, HESSIAN, Objective, Units
from service.engine.learn.grower.histogram import TOGETHER, empty_histograms, flat
from service.engine.learn.grower.sorting import INDEX
from service.engine.learn.grower.state import GrowerParams, TreeBuffers
from service.engine.tree.nodes import starts

# A histogram starts with two bins: the sums of all its rows, and that of their squared gradients.
TOTAL, SQUARES, _FIRST_BIN = range(3)

# A node's rows in one block: their positions, and once it is a leaf, how many count and what they weigh.
_SPAN = state.record_type(start=int, end=int, samples=int, weight=int)
# A node whose histogram is built from its rows, and the sibling whose histogram then follows, or -1.
_JOB = state.record_type(built=int, derived=int)
# What one pass adds rows to: a feature, or a bundle of two whose bins together fit in a byte.
_COLUMN = state.record_type(feature=int, partner=int, first_bin=int, n_bins=int)

_MOST_BLOCK = 1 << 16  # rows
_LEAST_SHARD = 10_000  # rows; for fewer, histograms of their own, or bundles, cost more than they save
_MOST_COLUMNS = 32  # of a task


class Rows(NamedTuple):
    starts: Array  # (blocks + 1,) the first row of each
    ids: Array  # (2, rows) for even and odd depths, with each node's rows in a block adjacent
    spans: Array  # (blocks, nodes)
    gradients: Array  # (trees of a round, rows, 2)
    population: Array  # (rows,) the whole-number weights that nodes are counted with; empty if all are 1
    sides: Array  # (rows,) uint8: the child of each row whose node tests an item


class Histograms(NamedTuple):
    """The first shard builds in a node's own slot, and each other in a place of its own after the slots."""

    bins: Array  # (slots + (shards - 1) * most jobs, bins, 2); the features' bins, and then the bundles'
    jobs: Array  # (most jobs,)
    n_slots: int
    n_shards: int
    units: Units


class Columns(NamedTuple):
    columns: Array  # the bundles, then the other features, from the fewest bins to the most
    bundles: Array  # (bundles, rows)
    groups: Array  # (tasks of a shard + 1,) the first column of each


class Shards:
    """Dense shards of one dataset, as stages whose tasks threads can share."""

    def __init__(
        self, data: Dataset, objective: Objective, population: Array, n_leaves: int, n_threads: int
    ) -> None:
        """`population` (rows,) has the weights that nodes are counted with. A tree has up to `n_leaves`."""
        n_rows, n_bins = len(objective.y), np.maximum(data.features["n_bins"], data.features["n_codes"])
        self.data = data.with_features(n_bins=n_bins, first_bin=_FIRST_BIN + starts(n_bins))
        self._objective, self._threads = objective, range(n_threads)
        self._count = max(min(n_rows // _LEAST_SHARD, n_threads), 1)
        self._columns = _plan_columns(self.data, math.ceil(n_threads / self._count))
        # Every block keeps a span for every node, so the blocks of a tree that may be huge are longer.
        self.n_blocks = self._count * math.ceil(n_rows / self._count / max(_MOST_BLOCK, 16 * n_leaves))
        self.n_histogram_tasks = self._count * (len(self._columns.groups) - 1)
        self.n_bins = int((self._columns.columns["first_bin"] + self._columns.columns["n_bins"]).max())
        is_weighted = (population != 1).any()
        self._weight_unit = gradients.unit_for(population.sum(), 61) if is_weighted else 1.0
        self.rows = Rows(
            np.arange(self.n_blocks + 1) * n_rows // self.n_blocks,
            np.empty((2, n_rows), np.uint32),
            np.empty((self.n_blocks, 0), _SPAN),
            np.empty((*objective.scores.shape, 2), np.float32),
            np.ceil(population[: n_rows * is_weighted] / self._weight_unit).astype(np.int64),
            np.empty(n_rows, np.uint8),
        )

    def histograms(self, n_slots: int, most_jobs: int) -> Histograms:
        bins = empty_histograms((n_slots + (self._count - 1) * most_jobs, self.n_bins, 2), np.int64)
        units = gradients.units_for(self._objective)
        return Histograms(bins, np.zeros(most_jobs, _JOB), n_slots, self._count, units)

    def stages(self, params: GrowerParams, tree: TreeBuffers, histograms: Histograms) -> list[Stage]:
        """For gradients, partition, histograms and leaves. Call it again whenever `tree` is enlarged."""
        spans = np.zeros((self.n_blocks, len(tree.nodes)), _SPAN)
        spans[:, : self.rows.spans.shape[1]] = self.rows.spans
        self.rows = rows = self.rows._replace(spans=spans)
        data, objective, size = self.data, self._objective, np.diff(rows.starts).max() + 1
        floats = [(np.empty((2, size)),) for _ in self._threads]
        tables = [(np.empty(data.features["n_bins"].max(), np.int8),) for _ in self._threads]
        ends = len(histograms.jobs) + 1
        samples = [
            (Gathered(np.empty(size, np.uint32), np.empty((size, 2), np.int64), np.zeros(ends, np.int64)),)
            for _ in self._threads
        ]
        computing = objective, params, histograms.units, rows.starts, rows.gradients
        return [
            Stage(gradients.compute_gradients, *computing, by_thread=floats),
            Stage(partition_block, data, tree, rows, by_thread=tables),
            Stage(build_histograms, data, params, tree, rows, self._columns, histograms, by_thread=samples),
            Stage(add_leaves, params, tree, rows, objective.scores, by_thread=[() for _ in self._threads]),
        ]

    def leaf_counts(self, n_nodes: int) -> tuple[Array, Array]:
        """The rows and the weight in each leaf. Other nodes' figures mean nothing."""
        spans = self.rows.spans[:, :n_nodes]
        return spans["samples"].sum(axis=0), spans["weight"].sum(axis=0) * self._weight_unit


def _plan_columns(data: Dataset, n_tasks: int) -> Columns:
    """Bundle each feature of few bins with the largest that fits, so that one addition serves both."""
    n_bins, first_bins = data.features["n_bins"].tolist(), data.features["first_bin"].tolist()
    waiting, plain, bundled = sorted(range(len(n_bins)), key=n_bins.__getitem__), [], []
    first_bin, pays = first_bins[-1] + n_bins[-1], data.bins.shape[1] >= _LEAST_SHARD
    while waiting:
        largest = waiting.pop()
        if pays and waiting and (size := n_bins[largest] * n_bins[waiting[0]]) <= MOST_BINS:
            bundled.append((largest, waiting.pop(0), first_bin, size))
            first_bin += size
        else:
            plain.append((largest, -1, first_bins[largest], n_bins[largest]))
    bundles = np.empty((len(bundled), data.bins.shape[1]), np.uint8)
    for bundle, (feature, partner, _, _) in zip(bundles, bundled, strict=True):
        bundle[:] = data.bins[feature] * np.uint8(n_bins[partner]) + data.bins[partner]
    columns = np.array(bundled + plain[::-1], _COLUMN)
    n_tasks, n_passes = max(n_tasks, len(columns) // _MOST_COLUMNS), math.ceil(len(columns) / TOGETHER)
    groups = np.arange(n_tasks + 1) * n_passes // n_tasks * TOGETHER
    return Columns(columns, bundles, np.unique(np.minimum(groups, len(columns))))


@array_view
def _ids_of(tree: TreeBuffers, rows: Rows, block: int, index: int) -> Array:
    span = rows.spans[block, index]
    return rows.ids[tree.open_nodes[index].depth & 1, span.start : span.end]


@inlined
def _rank_of(record: Any, bins: Array, values: Array, row: int) -> int:
    """A category with too many levels for a byte is read from its values."""
    return (int(bins[row]) if record.n_bins <= MOST_BINS else code_of(values[row], False, values)) & INDEX


@subroutine
def partition_block(data: Dataset, tree: TreeBuffers, rows: Rows, sides: Array, block: int) -> None:
    """Give the new nodes their rows. `sides` (bins,) is working space."""
    spans, first = rows.spans[block], tree.progress.first
    if first == 0:
        spans[0].start, spans[0].end = rows.starts[block], rows.starts[block + 1]
        for row in range(rows.starts[block], rows.starts[block + 1]):
            rows.ids[0, row & INDEX] = row
        return
    for child in range(first, tree.progress.last, 2):
        index = tree.open_nodes[child].parent
        node, ids = tree.open_nodes[index], _ids_of(tree, rows, block, index)
        feature = data.features[node.feature]
        bins, values = data.bins[node.feature], data.values[node.feature]
        if node.is_on_item:
            bins, sides[0], sides[1] = rows.sides, 0, 1
        else:
            _list_sides(data, tree, index, sides)
        moved, last, n_right = rows.ids[~node.depth & 1, spans[index].start :], len(ids) - 1, 0
        for i in range(len(ids)):  # To spare a branch, a row is written at both ends, and one end advances.
            row = ids[i]
            side = sides[_rank_of(feature, bins, values, row)]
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
    """Do every job for one shard and one group of columns. A few columns at a time serve all the jobs."""
    (shard, group), n_blocks = divmod(task, len(plan.groups) - 1), len(rows.spans) // histograms.n_shards
    first, last, n_jobs = plan.groups[group], plan.groups[group + 1], tree.progress.n_jobs
    for turn in range(n_blocks):
        for job in range(n_jobs):
            ids = _ids_of(tree, rows, shard * n_blocks + turn, histograms.jobs[job].built)
            _gather(ids, rows.gradients[params.tree_of_round], histograms.units, sample, job)
            if group == 0:
                gathered = sample.gradients[sample.starts[job] : sample.starts[job + 1]]
                first_bins = flat(histogram_of(histograms, tree, job, shard)[:_FIRST_BIN])
                if turn == 0:
                    fill(first_bins, 0)
                add_vector(first_bins, 0, _totals(gathered, histograms.units))
        for start in range(first, last, TOGETHER):
            columns = plan.columns[start : min(start + TOGETHER, last)]
            for job in range(n_jobs):
                histogram = histogram_of(histograms, tree, job, shard)
                for column in columns:
                    if turn == 0:
                        fill(flat(histogram[column.first_bin :][: column.n_bins]), 0)
                own = slice(sample.starts[job], sample.starts[job + 1])
                _add_rows(data, plan, start, len(columns), sample.ids[own], sample.gradients[own], histogram)
                for column in columns:
                    if turn == n_blocks - 1 and column.partner >= 0:
                        _unbundle(data.features, column, histogram)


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
        squares += int(square)
        fractions += int(np.ceil((square - int(square)) * per_fraction))
    return gradient, hessian, squares, fractions


@inlined
def _pass(data: Dataset, plan: Columns, at: int, histogram: Array) -> tuple[Array, Array]:
    """A column's bins (rows,), and its part of the histogram."""
    column = plan.columns[at]
    bins = plan.bundles[at] if column.partner >= 0 else data.bins[column.feature]
    return bins, flat(histogram[column.first_bin :])


@subroutine
def _add_together(passes: tuple[tuple[Array, Array], ...], ids: Array, sums: Array) -> None:
    """Most of boosting's time is spent here. It is a function apart, so that it has all the registers."""
    for i in range(len(ids)):
        row, own = ids[i], (sums[2 * i + GRADIENT], sums[2 * i + HESSIAN])
        for k in range(TOGETHER):
            add_vector(passes[k][1], 2 * passes[k][0][row], own)


@inlined
def _add_rows(
    data: Dataset, plan: Columns, at: int, count: int, ids: Array, sums: Array, histogram: Array
) -> None:
    """Add rows `ids` (n,), with `sums` (n, 2), to the bins of `count` columns."""
    if count == TOGETHER and plan.columns[at + TOGETHER - 1].n_bins <= MOST_BINS:
        first = _pass(data, plan, at, histogram), _pass(data, plan, at + 1, histogram)
        second = _pass(data, plan, at + 2, histogram), _pass(data, plan, at + 3, histogram)
        return _add_together(first + second, ids, flat(sums))
    for k in range(at, at + count):
        column, (bins, own) = plan.columns[k], _pass(data, plan, k, histogram)
        for i in range(len(ids)):
            rank = _rank_of(column, bins, data.values[column.feature], ids[i])
            add_vector(own, 2 * rank, (sums[i, GRADIENT], sums[i, HESSIAN]))
    return None


@inlined
def _unbundle(features: Array, bundle: Any, histogram: Array) -> None:
    """A bundle's bins are a table, whose two margins are its features' bins."""
    feature, partner, cell = features[bundle.feature], features[bundle.partner], bundle.first_bin
    for own in (feature, partner):
        fill(flat(histogram[own.first_bin : own.first_bin + own.n_bins]), 0)
    for i in range(feature.first_bin, feature.first_bin + feature.n_bins):
        for j in range(partner.first_bin, partner.first_bin + partner.n_bins):
            sums, cell = (histogram[cell & INDEX, GRADIENT], histogram[cell & INDEX, HESSIAN]), cell + 1
            add_vector(histogram, 2 * i, sums)
            add_vector(histogram, 2 * j, sums)


@subroutine
def add_leaves(params: GrowerParams, tree: TreeBuffers, rows: Rows, scores: Array, block: int) -> None:
    """Count the block's rows in each leaf, and add its output to their `scores` (trees of a round, rows)."""
    own, population = scores[params.tree_of_round], rows.population
    for index in range(tree.progress.n_nodes):
        if tree.nodes[index].n_children:
            continue
        ids, output = _ids_of(tree, rows, block, index), tree.open_nodes[index].output
        for i in range(len(ids)):
            own[ids[i]] += output
        samples = weight = 0 if len(population) else len(ids)
        if len(population):
            for row in ids:
                samples, weight = samples + (population[row] > 0), weight + population[row]
        rows.spans[block, index].samples, rows.spans[block, index].weight = samples, weight
