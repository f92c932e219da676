"""The grower's settings, and the records and arrays that a tree grows in."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from service.engine.jit import Array
from service.engine.tree.nodes import CASE, NODE, TEST

# Each is one element of a structured array, which kernels pass by reference. The fields are listed below.
GrowerParams: TypeAlias = Any
OpenNode: TypeAlias = Any
SplitInfo: TypeAlias = Any
Progress: TypeAlias = Any

# The criteria. MSE serves regression, boosting and two-class Gini, which all need just one sum a row.
MSE, GINI, ENTROPY = range(3)
# The places in a vector of sums over some rows. From SUMS on come the weights of the classes, or the one
# weighted sum of the targets, measured from the node's `pivot`.
ROWS, WEIGHT, SUMS = range(3)

NO_GAIN = -np.inf
NO_THRESHOLD = 2**31 - 1  # the rank of a threshold that has every ordered value on its left
ABSENT = -1  # the side of a code that no row of the node has
NO_SLOT = -1
FINISHED, NEEDS_ROOM, NEEDS_SEARCH = range(3)  # why a compiled loop came back


def record_type(**fields: Any) -> np.dtype[Any]:
    return np.dtype(list(fields.items()), align=True)


GROWER_PARAMS = record_type(
    criterion=int,
    scale=float,  # from the criterion's sums to impurity as users know it
    learns_missing=bool,  # Nulls are tried on each side. Otherwise a split is scored on the other rows.
    is_fractional=bool,  # A null goes down every branch in part.
    max_depth=int,
    max_leaves=int,  # If it is not 0, the best split is made first.
    min_split=int,
    min_leaf=int,
    min_weight=float,  # of a leaf
    min_branch=float,  # the weight that C4.5 wants in two branches
    min_minority=float,  # A node with less weight outside its largest class counts as pure.
    min_decrease=float,
    class_tolerance=float,  # of a node's weight; nearer gains in GINI or ENTROPY are ties
    n_drawn=int,  # the features that a node tries
    seed=np.uint64,
    l2=float,  # weight added to each side, as if at the pivot
    is_regularised=bool,  # A category's gain is discounted for the many subsets that it offers.
    orders_at_root=bool,  # A category's levels keep the order and the discount of the root, where they can.
    subtracts=bool,  # A larger child's histogram is its parent's less its sibling's.
    splits_per_round=int,
    has_label_bits=bool,  # Each entry carries its row's class, whose weight is one of the next two.
    weight_of_0=float,
    weight_of_1=float,
    is_in_place=bool,  # The dataset's entries hold exactly the root's rows, and may be overwritten.
    most_cases=int,  # in one test
    most_children=int,
    learning_rate=float,
    tree_of_round=int,  # in boosting with many classes
    item_turns=int,  # A node tries the items in so many random parts, until one offers a split.
)

OPEN_NODE = record_type(
    start=int,  # Its rows are at these positions of the partition.
    end=int,
    depth=int,
    parent=int,
    is_open=bool,  # It is still to be searched.
    is_counted=bool,  # It is a leaf, and its rows have been counted.
    is_stale=bool,  # The columns must follow its parent's split before it and its siblings are searched.
    share=float,  # of each row that its parent sends down every branch
    seed=np.uint64,
    n_tried=int,  # the features drawn so far
    weight=float,
    pivot=float,  # Its targets' sums are measured from this.
    tolerance=float,  # Gains nearer than this are ties.
    noise=float,  # the gain to expect of a split made at random
    floor=float,  # the monotone bounds on its mean
    ceiling=float,
    slot=int,  # of its histogram
    score=float,  # This and the rest are of the chosen split.
    arity=int,
    rank=int,
    n_fractional=int,
    is_on_item=bool,  # Its feature is a column of items, and it tests the next.
    item=int,
    feature=int,  # Only the sharded grower needs this and the next two.
    left_sums=(float, 3),
    output=float,
)

# The best split of one node on one feature.
SPLIT_INFO = record_type(
    is_drawn=bool,
    gain=float,
    score=float,  # Features are compared by this: the gain, a regularised gain, or a gain ratio.
    to_beat=float,  # the best score of the features that the same thread searched before it
    rank=int,  # the last ordered rank on the left
    low=float,  # the values on either side of the threshold
    high=float,
    left_weight=float,
    right_weight=float,
    n_thresholds=int,  # that C4.5 tried
    n_missing=int,
    at=int,  # where a scan found it
)

PROGRESS = record_type(
    n_nodes=int,
    n_tests=int,
    n_cases=int,
    n_leaves=int,
    n_queued=int,
    n_free=int,
    first=int,  # The nodes from `first` up to `last` are being searched.
    last=int,
    positions_needed=int,
    rows_searched=int,
    n_jobs=int,
    status=int,
)


class TreeBuffers(NamedTuple):
    """A tree while it grows. The first five are as in `Tree`, with room to spare."""

    nodes: Array
    tests: Array
    cases: Array
    counts: Array
    totals: Array
    open_nodes: Array  # (nodes,)
    sums: Array  # (nodes, sums)
    queue: Array  # (nodes,) a heap of those whose split is chosen, but not yet made
    free_slots: Array  # (slots,) a stack of the histograms that no node has
    progress: Progress


class Batch(NamedTuple):
    """What the search finds for the nodes from `progress.first` on."""

    splits: Array  # (nodes + 1, features); the last row keeps the root's
    code_sides: Array  # (nodes, codes) the child of each code, under its feature's split


class Targets(NamedTuple):
    """Each is (rows,)."""

    y: Array
    population: Array  # the weight that outputs are estimated with; empty if it is the same as `weight`
    weight: Array  # the weight that splits are chosen with; a row of 0 is left out
    leaves: Array  # receives each row's leaf; empty if that is not wanted


def make_params(**fields: Any) -> GrowerParams:
    params = np.zeros(1, GROWER_PARAMS)[0]
    for name, value in fields.items():
        params[name] = value
    return params


def most_leaves(params: GrowerParams, n_rows: int) -> int:
    return int(params["max_leaves"] or min(n_rows, 1 << min(int(params["max_depth"]), 31)))


def make_buffers(
    params: GrowerParams, n_nodes: int, n_sums: int, n_classes: int, n_slots: int
) -> TreeBuffers:
    progress = np.zeros(1, PROGRESS)[0]
    progress["n_free"] = n_slots
    return TreeBuffers(
        np.zeros(n_nodes, NODE),
        np.zeros(n_nodes, TEST),
        np.zeros(4 * n_nodes + 32 * int(params["most_cases"]), CASE),
        np.zeros((n_nodes, n_classes)),
        np.zeros((n_nodes, max(n_classes, 1))),
        np.zeros(n_nodes, OPEN_NODE),
        np.zeros((n_nodes, n_sums)),
        np.zeros(n_nodes, np.int64),
        np.arange(n_slots),
        progress,
    )


def make_batch(n_nodes: int, n_features: int, n_codes: int) -> Batch:
    return Batch(np.zeros((n_nodes + 1, n_features), SPLIT_INFO), np.empty((n_nodes, n_codes), np.int8))


def enlarged(tree: TreeBuffers, n_nodes: int, n_tests: int, n_cases: int) -> TreeBuffers:
    sizes = dict.fromkeys(("nodes", "counts", "totals", "open_nodes", "sums", "queue"), n_nodes)
    sizes |= {"tests": n_tests, "cases": n_cases}
    return tree._replace(**{name: _with_room(getattr(tree, name), size) for name, size in sizes.items()})


def _with_room(array: Array, size: int) -> Array:
    if size <= len(array):
        return array
    larger = np.zeros((2 * size, *array.shape[1:]), array.dtype)
    larger[: len(array)].view(np.uint8)[:] = array.view(np.uint8)  # NumPy copies records field by field.
    return larger
