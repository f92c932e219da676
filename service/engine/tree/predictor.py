"""From encoded rows to outputs, for one tree or an ensemble."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from service.engine.data.frames import map_columns
from service.engine.data.numbered_levels import NumberedLevels
from service.engine.data.sparse import Rows, SparseRows, dense_part
from service.engine.jit import Array, Bound, in_threads, kernel
from service.engine.tree.binned import BATCH_ROWS, build_binned, predict_binned
from service.engine.tree.lookup import Lookup, build_lookup, predict_by_lookup
from service.engine.tree.nodes import Tree
from service.engine.tree.packed import NO_SCALE, Link, Packed, Scale, choose, pack
from service.engine.tree.scorecard import PointsTable, Scorecard
from service.engine.tree.sparse_lookup import predict_sparse

_TASK_VISITS = 1 << 19  # A thread's task reads about this many values and trees, so work is shared evenly.
_FEWEST_ROWS = 1088  # A smaller task would not repay its calls from Python.
_FEWEST_BINNED = 128  # A smaller batch is quicker to walk.
_ROWS_TO_REPAY_BINS = 8192  # Until this many have been predicted, building the binned layout would not pay.


class Predictor:
    """Scores are `base` plus the sum of the trees' outputs, or plus their mean. With `logit` the one score is
    the log-odds of the second class, or with a `scale`, a scorecard's points. With `softmax`, tree t adds to
    the score of class t % len(base).
    `costs[actual, predicted]` picks the class of least expected cost in place of the likeliest."""

    def __init__(
        self,
        trees: Sequence[Tree],
        link: Link = "identity",
        base: ArrayLike | None = None,
        costs: ArrayLike | None = None,
        scale: Scale | None = None,
    ) -> None:
        self.trees = tuple(trees)
        self.link, self.scale = link, scale
        self.base = np.zeros(trees[0].output.shape[1]) if base is None else np.array(base, float, ndmin=1)
        self.costs = None if costs is None else np.array(costs, float, order="C")
        self.n_outputs = 2 if link == "logit" else len(self.base)
        self._n_predicted = 0

    def __reduce__(self) -> tuple[type["Predictor"], tuple[object, ...]]:
        """Pickle without the layouts, whose kernels are bound to this process's memory."""
        return Predictor, (self.trees, self.link, self.base, self.costs, self.scale)

    @property
    def is_ensemble(self) -> bool:
        """False only where one tree's outputs are the answer as they stand."""
        return len(self.trees) > 1 or self.link != "identity" or bool(self.base.any())

    @cached_property
    def packed(self) -> Packed:
        return pack(self.trees, self.link, self.base, self.costs, self.scale or NO_SCALE)

    @cached_property
    def scorecard(self) -> Scorecard | None:
        if self.scale is None:
            return None
        tables = [PointsTable(tree) for tree in self.trees if len(tree.tests)]
        return Scorecard(self.scale, int(self.base[0]), tables)

    @cached_property
    def features(self) -> Array:
        """The inputs that any test reads, ascending."""
        return np.unique(np.concatenate([tree.tests["feature"] for tree in self.trees]))

    @cached_property
    def labeller(self) -> "Predictor | None":
        """A quicker predictor, whose one output is the class's position, if each row ends at one node."""
        tree = self.trees[0]
        if self.is_ensemble or tree.is_fractional.any():
            return None
        return Predictor([tree.with_output(self.labels(tree.output)[:, None].astype(float))])

    @cached_property
    def _lookup(self) -> Lookup:
        return build_lookup(self.trees, self.packed)

    @cached_property
    def _by_lookup(self) -> tuple[Bound, int]:
        """The kernel that walks the trees, and the number of rows in a thread's task."""
        size = max(_TASK_VISITS // (len(self.trees) + len(self.features)), _FEWEST_ROWS, self._lookup.n_rows)
        return Bound(predict_by_lookup, self.packed, self._lookup), size

    @cached_property
    def _by_bins(self) -> tuple[Bound, int]:
        """The kernel and task size of the binned layout, or of the walk if that suits the trees better."""
        if len(self.trees) > 1 and (binned := build_binned(self.packed, self._lookup)):
            size = max(self._by_lookup[1] // BATCH_ROWS, 1) * BATCH_ROWS
            return Bound(predict_binned, self.packed, self._lookup, binned), size
        return self._by_lookup

    @cached_property
    def _terms(self) -> Array:
        """Each feature as (1, feature), so that one product locates a matrix's columns."""
        return np.column_stack([np.ones(len(self.features), np.int64), self.features])

    def outputs(self, rows: Rows) -> Array:
        """Return class probabilities, or one column of values, for an (n, inputs) matrix in any layout."""
        if len(self.features) and rows.shape[1] <= self.features.item(-1):
            raise IndexError("The rows lack an input that the trees read.")
        dense = _as_floats(dense_part(rows))
        first_source = dense.ctypes.data, dense.strides[0] // 8, 0, 0, 0, 0
        sources = self._terms.dot([first_source, (dense.strides[1], 0, 0, 0, 0, 0)])
        if not isinstance(rows, SparseRows):
            return self._predict(sources, len(dense), dense)[0]
        outputs, read = np.zeros((len(rows), self.n_outputs)), [own.features for own in rows.items]
        n_dense = np.count_nonzero(~np.isin(self.features, np.concatenate(read)))
        predict_sparse(self.packed, self._lookup, sources[:n_dense], replace(rows, dense=dense), outputs)
        return outputs

    def column_outputs(
        self, columns: Sequence[Array], required: Sequence[bool], numbered: Mapping[int, NumberedLevels]
    ) -> Array | None:
        """Return `outputs` for an array of each input, or None if `read_rows` finds a cell at fault.

        The arrays are encoded, except that the `numbered` categories still hold their cells' numbers.
        """
        if not all(own.dtype == np.float64 and own.flags.aligned for own in columns):
            columns = map_columns(_as_floats, columns, len(columns[0]))
        addresses, strides = [own.ctypes.data for own in columns], [own.strides[0] // 8 for own in columns]
        sources = np.zeros((len(columns), 6), np.int64)
        sources.T[:3] = addresses, strides, required
        for at, (first, levels) in numbered.items():
            sources[at, 3:] = levels.ctypes.data, len(levels), first
        used_first = np.append(self.features, np.delete(np.arange(len(columns)), self.features))
        outputs, is_valid = self._predict(sources[used_first], len(columns[0]), (columns, numbered))
        return outputs if is_valid else None

    def _predict(self, sources: Array, n_rows: int, memory: object) -> tuple[Array, bool]:
        self._n_predicted += n_rows
        is_bulk = n_rows >= _FEWEST_BINNED and self._n_predicted >= _ROWS_TO_REPAY_BINS
        predict, size = self._by_bins if is_bulk else self._by_lookup
        outputs = np.zeros((n_rows, self.n_outputs))
        if n_rows <= size:
            return outputs, predict(sources, 0, outputs)

        # A task can outlive an interrupted caller, so it holds the `memory` that `sources` point into.
        def task(start: int, _: object = memory) -> bool:
            return bool(predict(sources, start, outputs[start : start + size]))

        return outputs, all(in_threads(task, range(0, n_rows, size)))

    def labels(self, outputs: Array) -> Array:
        """Return the position of each row's predicted class."""
        labels = np.empty(len(outputs), np.int64)
        _choose_all(self.packed.costs, np.ascontiguousarray(outputs), labels)
        return labels


def _as_floats(values: Array) -> Array:
    return np.asarray(values, np.float64) if values.flags.aligned else values.astype(np.float64)


@kernel
def _choose_all(costs: Array, outputs: Array, labels: Array) -> None:
    for i in range(len(outputs)):
        labels[i] = choose(costs, outputs[i])
