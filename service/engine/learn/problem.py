"""What all the trees of one training share: the dataset, the class weights, and how to grow."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np

from service.engine.data.column import Column
from service.engine.data.holdout import assign_folds, hold_out
from service.engine.data.sample import Sample
from service.engine.data.sparse import SparseRows
from service.engine.data.target import Target
from service.engine.jit import Array, as_ready
from service.engine.jit.threads import Result
from service.engine.learn.grower import state
from service.engine.learn.grower.dataset import Dataset
from service.engine.learn.grower.grower import BINARY, C45, SURROGATES, Grower, GrownTree, Splitter
from service.engine.learn.grower.nodes import ROUNDING, SLACK
from service.engine.learn.grower.sparse_dataset import SparseDataset
from service.engine.learn.grower.state import GrowerParams, Targets
from service.engine.model.card import PruningStep, RootSplit, Tuning
from service.engine.tree.costs import class_weights
from service.engine.tree.estimates import directions
from service.engine.tree.predictor import Predictor

Report: TypeAlias = Callable[[float], None]

_UNLIMITED = 2**31


@dataclass(frozen=True, eq=False)
class Fit:
    """An algorithm's result: the predictor, and what the card says of how it was chosen."""

    predictor: Predictor
    chosen: dict[str, Any] = field(default_factory=dict)  # parameters that it settled itself
    tuning: Tuning | None = None
    pruning_path: list[PruningStep] | None = None
    root_splits: Callable[[], list[RootSplit]] | None = None  # It is called only for the card.
    fitted: Array | None = None  # its outputs on the sample's rows, where it has them anyway
    out_of_bag: Array | None = None
    items: tuple[Array, Array] | None = None  # the source and id of each feature after the problem's columns

    def reading(self, sample: Sample) -> Sample:
        """Return the sample with the columns that the predictor reads."""
        if self.items is None or not isinstance(sample.values, SparseRows):
            return sample
        return replace(sample, values=sample.values.reading(*self.items))


@dataclass(frozen=True, eq=False)
class TrainingProblem:
    columns: list[Column]
    target: Target
    sample: Sample
    data: Dataset
    splitter: Splitter
    params: dict[str, Any]  # all that the algorithm takes; None for no limit, or for a choice still to make
    weight: Array  # of each row of the sample; 0 for one that is held out
    costs: Array | None  # [actual, predicted], class weights included
    items: SparseDataset | None = None  # the items that the sample's rows read
    is_last: bool = False  # True if no later tree needs the dataset, so that this one may reorder it

    @property
    def n_classes(self) -> int:
        return len(self.target.classes)

    @property
    def is_binary(self) -> bool:
        return self.splitter in (BINARY, SURROGATES)

    @cached_property
    def class_weight(self) -> Array | None:
        return class_weights(self.costs)

    @cached_property
    def signs(self) -> Array:
        return directions(self.columns, self.target, self.sample.values.shape[1])

    @property
    def least_rows(self) -> int:
        """The fewest rows that a leaf may have."""
        return _rows_of(self.params.get("min_samples_leaf") or 1, int(np.count_nonzero(self.weight)))

    @cached_property
    def rows(self) -> Array:
        """The rows that are not held out."""
        return np.flatnonzero(self.weight)

    def without(self, rows: Array) -> Self:
        weight = self.weight.copy()
        weight[rows] = 0
        return replace(self, weight=weight, is_last=False)

    def folds(self, most: int, seed_offset: int) -> list[Array]:
        """Return the rows of each fold. There are fewer folds if there are fewer groups, or rows."""
        rows, groups = self.rows, self.groups
        seed = self.params["random_state"] + seed_offset
        folds = assign_folds(self.sample.y[rows], self.n_classes > 0, most, seed, groups)
        return [rows[folds == fold] for fold in range(folds.max() + 1)]

    def held_out(self, fraction: float, seed_offset: int, by_class: bool = True) -> Array:
        seed, is_classes = self.params["random_state"] + seed_offset, by_class and self.n_classes > 0
        return np.asarray(
            self.rows[hold_out(self.sample.y[self.rows], is_classes, fraction, seed, self.groups)]
        )

    @cached_property
    def groups(self) -> Array | None:
        """The group of each of `rows`, numbered from 0."""
        groups = self.sample.groups
        return None if groups is None else np.unique(groups[self.rows], return_inverse=True)[1]

    def leaving_out(self, marked: Array) -> Self:
        """Return a problem in which no split may use the marked inputs."""
        return replace(self, data=self.data.with_features(is_left_out=marked))

    def with_params(self, **params: Any) -> Self:
        return replace(self, params=self.params | params)

    def subset(self, rows: Array) -> Sample:
        values = self.sample.values
        values = values[rows] if isinstance(values, SparseRows) else self.data.values.take(rows, axis=1).T
        groups = None if self.sample.groups is None else self.sample.groups[rows]
        return Sample(values, self.sample.y[rows], self.weight[rows], self.sample.rows[rows], groups)

    def targets(self, weight: Array | None = None) -> Targets:
        """Return the grower's targets. Given an ensemble member's `weight`, they record each row's leaf."""
        y, leaves = self.sample.y, np.empty(0 if weight is None else len(weight), np.int32)
        weight = self.weight if weight is None else weight
        factors = self.in_rows if self.splitter is C45 else self.class_weight
        if factors is None:
            return Targets(y, weight[:0], weight, leaves)
        return Targets(y, weight, weight * factors[y.astype(np.intp)], leaves)

    @cached_property
    def in_rows(self) -> Array:
        """Class weights for C4.5 and the prunings that read weight as a number of rows. They are scaled so
        that the total is the rows' weight or their number, whichever is more, in any unit of cost."""
        factors = np.ones(self.n_classes) if self.class_weight is None else self.class_weight
        totals = np.bincount(self.sample.y.astype(np.intp), self.weight, self.n_classes)
        return np.asarray(factors * (max(totals.sum(), len(self.rows)) / (totals * factors).sum()))

    def grow(self, settings: GrowerParams, report: Report | None = None, is_last: bool = False) -> GrownTree:
        """Grow one tree on the rows' own targets and weights."""
        targets, settings["has_label_bits"] = self.targets(), self.data.has_label_bits
        if self.data.has_label_bits:
            weights = (1, 1) if self.class_weight is None else self.class_weight
            settings["weight_of_0"], settings["weight_of_1"] = weights
        # C4.5 looks its thresholds up in the dataset's entries.
        settings["is_in_place"] = is_last and self.splitter is not C45 and targets.weight.all()
        return Grower(self.data, self.splitter, settings, targets, self.n_classes, self.items).grow(report)

    def grower_params(self, **overrides: Any) -> GrowerParams:
        params, n_rows = self.params, int(np.count_nonzero(self.weight))
        is_entropy, is_c45 = params.get("criterion") == "entropy", self.splitter is C45
        least, n_features = self.least_rows, len(self.data.features)
        n_drawn = _features_of(params.get("max_features"), n_features)
        n_items = len(self.items.items) if self.items else 1
        # With two classes, Gini is twice the squared error.
        scale = 1 / math.log(2) if is_entropy else 2 if self.n_classes == 2 else 1
        # Whole numbers subtract exactly. Other sums would hand a parent's rounding errors to its child.
        has_whole_sums = bool(self.n_classes) and self.sample.weight is None and self.class_weight is None
        fields = {
            "criterion": state.ENTROPY if is_entropy else state.GINI if self.n_classes > 2 else state.MSE,
            "scale": scale,
            "learns_missing": params.get("missing", "learned") == "learned",
            "is_fractional": is_c45,
            "max_depth": params["max_depth"] or _UNLIMITED,
            "max_leaves": params.get("max_leaf_nodes") or 0,
            "min_split": _rows_of(params.get("min_samples_split", 2), n_rows),
            "min_leaf": 1 if is_c45 else least,
            "min_branch": least if is_c45 else 0,
            "min_minority": SLACK if is_c45 else 0,
            "min_decrease": params.get("min_impurity_decrease", 0),
            "class_tolerance": SLACK / scale if is_c45 else 10 * ROUNDING,
            "n_drawn": n_drawn,
            "item_turns": round(n_items / _features_of(params.get("max_features"), n_items)),
            "seed": params["random_state"],
            "subtracts": self.is_binary and has_whole_sums and n_drawn == n_features,
            "splits_per_round": 1 if is_c45 or params.get("max_leaf_nodes") else _UNLIMITED,
        }
        return state.make_params(**fields | overrides)


def map_with_progress(
    work: Callable[[int], Result], items: Sequence[int], report: Report
) -> Iterator[Result]:
    """Map `work` over the cores. Yield the results in order, and report progress in the caller's thread."""
    for done, result in enumerate(as_ready(work, items), 1):
        yield result
        report(done / len(items))


def _rows_of(amount: int | float, n_rows: int) -> int:
    return amount if isinstance(amount, int) else math.ceil(amount * n_rows)


def _features_of(amount: int | float | str | None, n_features: int) -> int:
    named = {None: n_features, "sqrt": math.sqrt(n_features), "log2": math.log2(n_features)}
    if amount is None or isinstance(amount, str):
        return max(int(named[amount]), 1)
    return min(amount, n_features) if isinstance(amount, int) else max(int(amount * n_features), 1)
