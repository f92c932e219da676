"""Each input's risk profile: the model's average estimate at each of its ordinary values.

This is Friedman's (2001) partial dependence, from the trees alone. A record follows the splits on the one
input, and is spread over the branches of all others by their training weight.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from service.engine.data.column import Column, named_fields
from service.engine.data.target import Target
from service.engine.explain.shap import node_means, trees_of_output
from service.engine.jit import Array, inlined, kernel
from service.engine.options import Direction
from service.engine.tree.nodes import spans
from service.engine.tree.packed import Packed
from service.engine.tree.predictor import Predictor

_MOST_ALTERNATIVES, _MOST_FOR_ENSEMBLES = 101, 8  # Trying a value takes a walk down each tree.
_MONOTONE: dict[str | None, Direction] = {"increasing": "high", "decreasing": "low"}

# A node to visit, and what the path to it says of its parent's feature: the bins that can come this way,
# and the product of the shares at that feature's splits. `reach` is the product of all the shares.
_FRAME = np.dtype(
    [("node", "i8"), ("feature", "i8"), ("low", "i8"), ("high", "i8"), ("cover", "f8"), ("reach", "f8")]
)
_BACK = -1  # in place of a node: only restore the feature's state


class Profiles(NamedTuple):
    """All inputs' bins, end to end. There is one profile, or with over two classes, one for each class."""

    bounds: Array  # (bins,) inclusive upper bounds; a category has a bin for each level
    first_bins: Array  # (inputs + 1,)
    risks: Array  # (profiles, bins) less the overall average, on the scale of contributions
    alternatives: Array  # (profiles, values) ordinary values from different bins, each input's safest first
    first_alternatives: Array  # (inputs + 1,)

    def at(self, feature: int, values: Array) -> Array:
        """Return the risks at these values of a feature, as (profiles, values)."""
        first, last = self.first_bins[feature : feature + 2]
        return self.risks[:, first + np.searchsorted(self.bounds[first : last - 1], values)]


def build_profiles(predictor: Predictor, columns: Sequence[Column], target: Target) -> Profiles:
    packed, bounds = predictor.packed, _bounds(predictor.packed, columns)
    first_bins = np.cumsum([0, *map(len, bounds)])
    outputs = range(len(target.classes)) if len(target.classes) > 2 else [target.positive_index or 0]
    deltas, joined = np.zeros((len(outputs), first_bins[-1] + 1)), np.concatenate(bounds)
    path = np.zeros(len(columns), _FRAME)
    path["low"], path["high"], path["cover"] = first_bins[:-1], first_bins[1:], 1
    stack = np.empty(2 * max(len(tree.nodes) for tree in predictor.trees), _FRAME)
    for output, own in zip(outputs, deltas, strict=True):
        _add_deltas(packed, output, node_means(packed, output), joined, first_bins, path, stack, own)
    profiles = Profiles(joined, first_bins, np.cumsum(deltas, axis=1), deltas, first_bins)
    most = _MOST_FOR_ENSEMBLES if predictor.is_ensemble else _MOST_ALTERNATIVES
    n_inputs = len(named_fields(columns))
    found = [np.empty((len(outputs), 0))] * n_inputs
    for feature in predictor.features[predictor.features < n_inputs].tolist():
        values, _ = _ordinary_values(columns[feature])
        values = values[np.unique(np.searchsorted(bounds[feature], values), return_index=True)[1]]
        picked = np.linspace(0, len(values) - 1, min(len(values), most)).astype(int)
        found[feature] = values[np.argsort(profiles.at(feature, values), kind="stable")[:, picked]]
    counts, n_counts = _safest_counts(profiles, n_inputs, most)
    return profiles._replace(
        alternatives=np.ascontiguousarray(np.hstack([*found, counts])),
        first_alternatives=np.cumsum([0, *(own.shape[1] for own in found), *n_counts]),
    )


def _safest_counts(profiles: Profiles, first_item: int, most: int) -> tuple[Array, Array]:
    """Return all the items' alternatives, and how many each has. A bin's bound stands for its counts.

    Percentiles would not do, since nearly all of a rare item's are 0.
    """
    firsts = profiles.first_bins[first_item:]
    bins, sizes = np.arange(firsts[0], firsts[-1]), np.diff(firsts)
    starts = np.repeat(firsts[:-1], sizes)
    orders = np.array([np.lexsort((risks[bins], starts)) for risks in profiles.risks])
    return profiles.bounds[bins[orders[:, bins - starts < most]]], np.minimum(sizes, most)


def riskier_end(profiles: Profiles, feature: int, column: Column) -> Direction | None:
    """Return the riskier end of an ordered input, by the rank correlation over the training rows."""
    if column.monotone:
        return _MONOTONE[column.monotone]
    n_bins = profiles.first_bins[feature + 1] - profiles.first_bins[feature]
    if not column.is_ordered or len(profiles.risks) > 1 or n_bins < 2:
        return None
    values, weights = _ordinary_values(column)
    ranks = np.cumsum(weights) - weights / 2 - weights.sum() / 2
    trend = (profiles.at(feature, values)[0] * ranks * weights).sum()
    is_rounding = abs(trend) <= 1e-9 * np.ptp(profiles.risks) * weights.sum() ** 2
    return None if is_rounding else "high" if trend > 0 else "low"


def direction_of(profiles: Profiles, feature: int, column: Column) -> Direction | None:
    """Return whether the column's plain `reason` claims that a value is too low or too high."""
    return (None if column.monotone else column.direction) or riskier_end(profiles, feature, column)


def _ordinary_values(column: Column) -> tuple[Array, Array]:
    """Return ascending values that training rows had, and how common each is."""
    if column.type == "categorical":
        counts = np.array(column.counts[: len(column.levels)] or [1] * len(column.levels), float)
        return np.flatnonzero(counts).astype(float), counts[counts > 0]
    values = np.clip(column.percentiles, *(column.range or (-np.inf, np.inf)))
    values = values[~np.isin(values, column.special)] if column.special else values
    return values, np.ones(len(values))


def _bounds(packed: Packed, columns: Sequence[Column]) -> list[Array]:
    """Return each input's bin bounds: every threshold that a tree has for it, or every level."""
    features = packed.tests["feature"].astype(np.min_scalar_type(len(columns)))  # Short keys sort faster.
    tests = packed.tests[np.argsort(features, kind="stable")]
    n_thresholds = np.maximum(tests["n_ranges"] - 1, 0)
    thresholds = packed.cases["value"][spans(tests["first_case"] + tests["n_keys"], n_thresholds)]
    ends = np.cumsum(np.bincount(tests["feature"], n_thresholds, len(columns))).astype(int)
    return [
        np.arange(float(len(column.levels))) if column.levels else np.append(np.unique(own), np.inf)
        for column, own in zip(columns, np.split(thresholds, ends[:-1]), strict=True)
    ]


@inlined
def bin_of(bounds: Array, first_bins: Array, feature: int, value: float) -> int:
    low, high = first_bins[feature], first_bins[feature + 1] - 1
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if bounds[middle] < value else (low, middle)
    return int(low)


@kernel
def _add_deltas(
    packed: Packed,
    output: int,
    means: Array,
    bounds: Array,
    first_bins: Array,
    path: Array,
    stack: Array,
    deltas: Array,
) -> None:
    """Write the profile's change from each bin to the next to `deltas`, which is (bins + 1,).

    Each split moves its bins from its own mean to a child's. `means` is (nodes,), and `path` is (inputs,).
    """
    trees, _, scale = trees_of_output(packed, output)
    for tree in trees:
        stack[0], count = path[0], 1
        stack[0].node, stack[0].feature, stack[0].reach = packed.roots[tree], 0, 1.0
        while count:
            count -= 1
            index, reach = stack[count].node, stack[count].reach
            path[stack[count].feature] = stack[count]
            if index == _BACK or packed.nodes[index].n_children == 0 or reach == 0:
                continue
            node = packed.nodes[index]
            test = packed.tests[node.first_test]
            known, children = path[test.feature], stack[count + 1 :]
            stack[count] = known
            stack[count].node, stack[count].feature = _BACK, test.feature
            for at in range(node.n_children):
                child, share = children[at], packed.nodes[node.first_child + at].share
                child.node, child.feature = node.first_child + at, test.feature
                child.low, child.high = len(bounds), 0
                child.cover, child.reach = known.cover * share, reach * share
            count += 1 + node.n_children
            start, first = first_bins[test.feature], test.first_case + (test.n_keys if test.n_ranges else 0)
            for case in packed.cases[first : test.first_case + test.n_keys + test.n_ranges]:
                end, child = bin_of(bounds, first_bins, test.feature, case.value) + 1, children[case.child]
                low, high = max(start if test.n_ranges else end - 1, known.low), min(end, known.high)
                if low < high:
                    effect = scale * reach / known.cover * (means[child.node] - means[index])
                    deltas[low] += effect
                    deltas[high] -= effect
                    child.low, child.high = min(child.low, low), max(child.high, high)
                start = end
