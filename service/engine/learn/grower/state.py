"""The records and arrays that a growing tree lives in."""

from typing import Any, NamedTuple

import numpy as np

from service.engine.jit import Array
from service.engine.learn.grower.ranks import Ranks

Record = Any  # one element of a structured array, which kernels pass by reference

# Criteria. SQUARES serves regression, boosting and two-class Gini, which all need just one sum a row.
SQUARES, GINI, ENTROPY = range(3)
# Ways to split.
BINARY, GAIN_RATIO, EVERY_VALUE = range(3)
# What becomes of missing values.
LEARNED, SURROGATE, FRACTIONAL = range(3)
# A vector of sums over some rows. From SUMS on: the weight of each class, or one weighted sum of
# targets, measured from the node's `pivot`.
ROWS, WEIGHT, SUMS = range(3)

NO_GAIN = -np.inf
NO_CUT = 2**31 - 1  # the rank of a cut that has every ordered value on its left
ABSENT = -1  # the side of a code that no row of the node has


def _record(**fields: type) -> np.dtype[Any]:
    return np.dtype(list(fields.items()), align=True)


RECIPE = _record(
    criterion=int,
    style=int,
    missing=int,
    max_depth=int,
    max_leaves=int,  # if not 0, the best split goes first
    min_split=int,
    min_leaf=int,
    min_weight=float,  # of a leaf
    least_branch=float,  # the weight that C4.5 wants in two branches
    min_decrease=float,
    n_drawn=int,  # the features that a node tries
    seed=np.uint64,
    l2=float,  # weight added to each side, as if at the pivot
    is_centred=bool,  # the pivot is the node's mean, not 0
    is_cautious=bool,  # a category is discounted for the many subsets that it offers
    orders_once=bool,  # and its levels keep the order, and the discount, of the root, where they can
    scale=float,  # from the criterion's sums to impurity as users know it
    subtracts=bool,  # a larger child's histogram is its parent's less its sibling's
    splits_per_round=int,
    is_flagged=bool,  # see `flags`
    weight_of_0=float,
    weight_of_1=float,
)

# A node while it grows. Its rows are a span of positions, which a split renumbers child by child.
BUD = _record(
    start=int,
    end=int,
    depth=int,
    parent=int,
    is_open=bool,  # it is to be searched
    is_closed=bool,  # it is a leaf, and its rows are counted
    is_prepared=bool,  # the columns need nothing more before it and its later siblings are searched
    share=float,  # of each row that its parent blends
    seed=np.uint64,
    n_tried=int,  # features drawn so far
    pivot=float,
    tolerance=float,  # gains nearer than this are ties
    noise=float,  # the gain to expect of a split made at random
    floor=float,  # monotone bounds on its mean
    ceiling=float,
    histogram=int,  # a slot, or -1
    merit=float,  # of the chosen split, from here on
    arity=int,
    cut=int,
    n_blended=int,  # rows that go to every child
)

# One feature's best split of one node.
CANDIDATE = _record(
    is_drawn=bool,
    gain=float,
    merit=float,  # what features are compared by
    to_beat=float,  # the best merit of the features that its thread has searched before it
    cut=int,  # the last ordered rank on the left
    low=float,  # the values on either side of it
    high=float,
    left_weight=float,
    right_weight=float,
    n_cuts=int,
    n_missing=int,
    at=int,  # where a scan found the cut
)

STAT = _record(weight=float, target=float)

PROGRESS = _record(
    n_nodes=int,
    n_tests=int,
    n_cases=int,
    n_leaves=int,
    n_waiting=int,
    n_free=int,
    first=int,  # the nodes being searched
    last=int,
    widest=int,  # the most cases that one test can have
    most_children=int,
    room_needed=int,  # positions
    rows_searched=int,
    has_entries=bool,  # the root needs none picked out for it
)


class Built(NamedTuple):
    """What grows with the tree. The first five become it."""

    nodes: Array
    tests: Array
    cases: Array
    counts: Array
    totals: Array
    buds: Array
    sums: Array
    waiting: Array  # a heap of the nodes whose split is chosen


class Rows(NamedTuple):
    """By position. Depths use the two halves of `ids` and `stats` in turn, to spare a copy."""

    ids: Array
    stats: Array
    sides: Array  # the child that a row has just gone to
    moved: Array  # and its new position, unless those are packed as in `packing`
    entries: Array  # as in Ranks, with positions for rows


class Labels(NamedTuple):
    """By row."""

    y: Array
    population: Array  # the weight that outputs are estimated with; empty if it is the same as the next
    weight: Array  # the weight that splits are chosen with; a row of 0 is not there
    ends: Array  # filled in: the leaf that a row ends in; empty if that is not wanted


class Growth(NamedTuple):
    recipe: Record
    progress: Record
    ranks: Ranks
    signs: Array  # each feature's monotone direction
    labels: Labels
    rows: Rows
    built: Built
    candidates: Array  # (nodes being searched + 1, features); the last row keeps the root's
    code_sides: Array  # (nodes being searched, codes): the child of each code, under each candidate
    effects: Array  # of each code, at the root
    trust: Array  # in each category, at the root
    histograms: Array  # (slots, bins, sums)
    free: Array  # unused slots
    xlogx: Array  # x log x for whole x


class Scratch(NamedTuple):
    """One thread's working space."""

    bins: Array  # a histogram
    groups: Array  # (groups, sums): the rows of one rank each
    group_ranks: Array
    order: Array
    vectors: Array  # (a few, sums)
    blocks: Array
    spare: Array  # entries
    cursors: Array
    first_feature: int  # of the thread's share


# Rows of `Scratch.vectors`.
N_VECTORS = 9
TOTAL, BASE, LEFT, START, BELOW, BULK, NEXT_BLOCK, TERMS, OTHER_TERMS = range(N_VECTORS)
