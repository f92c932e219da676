"""From encoded rows to outputs, for one tree or an ensemble."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from service.engine.jit import Array, Bound, in_threads, kernel
from service.engine.tree.lookup import build_lookup, predict_block
from service.engine.tree.nodes import Tree
from service.engine.tree.packed import Link, Packed, choose, pack

_BLOCK_VALUES = 1 << 18  # A block of rows stays in the cache,
_BLOCK_VISITS = 1 << 19  # and is short enough to share out among threads.
_FEWEST_ROWS = 1088  # Each block costs a few calls from Python.


class Predictor:
    """Scores are `base` plus the sum of the trees' outputs, or plus their mean. With `logit` the one score is
    the log-odds of the second class; with `softmax`, tree t adds to the score of class t % len(base).
    `costs[actual, predicted]` picks the class of least expected cost in place of the likeliest."""

    def __init__(
        self,
        trees: Sequence[Tree],
        link: Link = "identity",
        base: ArrayLike | None = None,
        costs: ArrayLike | None = None,
    ) -> None:
        self.trees = tuple(trees)
        self.link = link
        self.base = np.zeros(trees[0].output.shape[1]) if base is None else np.array(base, float, ndmin=1)
        self.costs = None if costs is None else np.array(costs, float, order="C")
        self.n_outputs = 2 if link == "logit" else len(self.base)

    @property
    def is_ensemble(self) -> bool:
        """False only where one tree's outputs are the answer as they stand."""
        return len(self.trees) > 1 or self.link != "identity" or bool(self.base.any())

    @cached_property
    def packed(self) -> Packed:
        return pack(self.trees, self.link, self.base, self.costs)

    @cached_property
    def features(self) -> Array:
        """The inputs that any test reads, ascending."""
        return np.unique(np.concatenate([tree.tests["feature"] for tree in self.trees]))

    @cached_property
    def labeller(self) -> "Predictor | None":
        """One whose single output is the position of the class, if each row ends at just one node."""
        tree = self.trees[0]
        if self.is_ensemble or tree.is_fractional.any():
            return None
        return Predictor([tree.with_output(self.labels(tree.output)[:, None].astype(float))])

    @cached_property
    def _predict_block(self) -> tuple[Bound, int]:
        """And the rows in a block."""
        lookup = build_lookup(self.trees, self.packed)
        size = min(_BLOCK_VALUES // (len(self.features) + 1), _BLOCK_VISITS // len(self.trees))
        return Bound(predict_block, self.packed, lookup), max(size, _FEWEST_ROWS, lookup.n_rows)

    def outputs(self, rows: Array) -> Array:
        """Class probabilities, or one column of values, for an (n, inputs) matrix in any layout."""
        return self.outputs_by_block(len(rows), lambda part: rows[part].T[self.features])

    def outputs_by_block(self, n_rows: int, load: Callable[[slice], Array]) -> Array:
        """`load` gives some of the rows' values, with a row for each of `features`."""
        (predict_block, size), outputs = self._predict_block, np.zeros((n_rows, self.n_outputs))

        def predict(part: slice) -> None:
            predict_block(np.ascontiguousarray(load(part), np.float64), outputs[part])

        in_threads(predict, (slice(start, start + size) for start in range(0, n_rows, size)))
        return outputs

    def labels(self, outputs: Array) -> Array:
        """The position of each row's predicted class."""
        labels = np.empty(len(outputs), np.int64)
        _choose_all(self.packed.costs, np.ascontiguousarray(outputs), labels)
        return labels


@kernel
def _choose_all(costs: Array, outputs: Array, labels: Array) -> None:
    for i in range(len(outputs)):
        labels[i] = choose(costs, outputs[i])
