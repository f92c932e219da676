"""Each pruning on a case small enough to work out, and the cost-complexity path against a search."""

from itertools import product
from math import log2, prod

import numpy as np
import pytest

from service.engine import Model
from service.engine.data.holdout import hold_out
from service.engine.learn import problem
from tests.engine.learn.tables import COLUMNS, grow, mixed_table, rows_by_node, tree_of

SINGLE_TREES = ["cart", "c4.5", "id3"]
PRUNINGS = ["none", "cost_complexity", "error_based", "pessimistic", "reduced_error", "mdl"]


def counted(**levels):
    """A table of one column, from each level's good and bad rows."""
    return [
        {"x": level, "y": label}
        for level, counts in levels.items()
        for label, count in zip(("good", "bad"), counts, strict=True)
        for _ in range(count)
    ]


def leaves(frame, algorithm, **params):
    return tree_of(grow(frame, algorithm, params)).n_leaves


def test_cost_complexity_cuts_a_split_that_saves_no_more_than_alpha():
    # Gini is 1/2 at the root and 3/8 on each side, so one more leaf saves 1/8.
    frame = counted(a=(6, 2), b=(2, 6))
    assert [leaves(frame, "cart", ccp_alpha=alpha) for alpha in (0.124, 0.125, 0.126)] == [2, 1, 1]


def test_error_based_pruning_compares_upper_bounds():
    # A pure leaf of n rows is charged n(1 - c^(1/n)) errors. At c = 0.25 the three are charged
    # 1.24 + 1.28 + 0.75 = 3.27, and one leaf with 1 error in 16 only 2.48.
    assert leaves(counted(a=(6, 0), b=(9, 0), c=(0, 1)), "id3", pruning="error_based") == 1
    # With 2 errors in 17, one leaf is charged 3.64, against 1.24 + 1.28 + 1.00 = 3.52 and 0.1 allowed.
    frame = counted(a=(6, 0), b=(9, 0), c=(0, 2))
    assert leaves(frame, "id3", pruning="error_based") == 3
    # At c = 0.05 it is 5.70, against 2.36 + 2.55 + 1.55 = 6.46.
    assert leaves(frame, "id3", pruning="error_based", confidence=0.05) == 1


@pytest.mark.parametrize(("n_bad", "expected"), [(5, 1), (6, 2)])
def test_pessimistic_pruning_wants_a_win_by_a_standard_error(n_bad, expected):
    # The split makes 2 errors, 3 with a half for each leaf, and the standard error is about
    # sqrt(3 * 17 / 20) = 1.6. One leaf makes 4 + 0.5 errors with 5 bad rows in b, and 5 + 0.5 with 6.
    frame = counted(a=(14, 0), b=(2, n_bad - 1))
    assert leaves(frame, "cart", pruning="none") == 2
    assert leaves(frame, "cart", pruning="pessimistic") == expected


def label_bits(good, bad):
    """Each label is sent at the odds of those before it, with a half added to both counts."""
    chances = [(seen + 0.5) / (seen + 1) for seen in range(good)]
    chances += [(seen + 0.5) / (good + seen + 1) for seen in range(bad)]
    return -log2(prod(chances))


def test_mdl_keeps_the_shorter_message():
    # A node takes one bit, and naming one of one feature, or one subset of two levels, takes none.
    outcomes = []
    for good in range(6, 12):
        bad = 12 - good
        as_split, as_leaf = 3 + 2 * label_bits(good, bad), 1 + label_bits(12, 12)
        outcomes.append(leaves(counted(a=(good, bad), b=(bad, good)), "cart", pruning="mdl"))
        assert outcomes[-1] == (2 if as_split < as_leaf else 1)
    assert set(outcomes) == {1, 2}


@pytest.mark.parametrize(("n_against", "expected"), [(0, 2), (1, 2), (2, 1), (3, 1)])
def test_reduced_error_pruning_is_decided_by_the_rows_held_out(monkeypatch, n_against, expected):
    # The first 12 rows grow a split. Of the 2 + n held-out rows in b, it gets the 2 bad ones right, and
    # one leaf the n good ones. A tie goes to the smaller tree.
    frame = counted(a=(8, 0), b=(0, 4)) + counted(a=(3, 0), b=(n_against, 2))
    monkeypatch.setattr(problem, "hold_out", lambda y, *_: np.arange(len(y)) >= 12)
    tree = tree_of(grow(frame, params={"pruning": "reduced_error"}))
    assert tree.n_leaves == expected
    assert tree.nodes["samples"][0] == len(frame)


def test_reduced_error_pruning_holds_out_a_third_of_the_training_rows(monkeypatch):
    masks = []
    monkeypatch.setattr(problem, "hold_out", lambda *given: masks.append(hold_out(*given)) or masks[-1])
    grow(mixed_table(0, 600, 2), params={"pruning": "reduced_error"}, validation={"fraction": 0.5})
    assert [(len(mask), mask.sum()) for mask in masks] == [(300, 100)]


def every_subtree(model, frame):
    """The impurity, and the leaves that hold rows, of each way to prune the tree."""
    tree, y = tree_of(model), frame["y"]
    reaches, ways = rows_by_node(model, frame), {}
    for node in reversed(range(len(tree.nodes))):
        own = y[reaches[node]]
        shares = np.unique(own, return_counts=True)[1] / max(len(own), 1)
        ways[node] = [(-(shares @ np.log2(shares)) * len(own) / len(y), min(len(own), 1))]
        if not tree.is_leaf[node]:
            below = product(*(ways[child] for child in np.flatnonzero(tree.parents == node)))
            ways[node] += [tuple(map(sum, zip(*parts, strict=True))) for parts in below]
    return np.array(ways[0]).T


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("algorithm", "depth"), [("cart", 4), ("id3", 3)])
def test_the_cost_complexity_path_is_that_of_a_search_of_every_subtree(seed, algorithm, depth):
    rng = np.random.default_rng(seed)
    frame = {name: rng.choice(list("abc"), 70) for name in "pqrs"} | {"y": rng.integers(0, 3, 70)}
    params = {"criterion": "entropy", "max_depth": depth}
    whole = grow(frame, algorithm, params | {"ccp_alpha": 0})
    impurities, sizes = every_subtree(whole, frame)
    path = whole.training.pruning_path
    assert len(path) > 2
    ends = [step.ccp_alpha for step in path[1:]] + [10]
    for step, end in zip(path, ends, strict=True):
        for alpha in (step.ccp_alpha + 1e-7, end - 1e-7):
            best = (impurities + alpha * sizes).argmin()
            tree = tree_of(grow(frame, algorithm, params | {"ccp_alpha": alpha}))
            assert np.count_nonzero(tree.nodes["samples"][tree.is_leaf]) == sizes[best]
            assert step.impurity == pytest.approx(impurities[best])
            assert step.n_leaves == tree.n_leaves or step.ccp_alpha == 0


@pytest.mark.parametrize("pruning", PRUNINGS)
@pytest.mark.parametrize("algorithm", SINGLE_TREES)
def test_every_pruning_of_every_tree_survives_a_reload(algorithm, pruning):
    frame, fresh = mixed_table(0, 500, 3), mixed_table(0, 501, 3)
    model = grow(frame, algorithm, {"pruning": pruning}, columns=COLUMNS)
    tree, reloaded = tree_of(model), Model.from_json(model.to_json())
    unpruned = tree_of(grow(frame, algorithm, columns=COLUMNS))
    assert 1 <= tree.n_leaves <= unpruned.n_leaves - (pruning != "none")
    assert tree.counts[tree.is_leaf].sum(axis=0) == pytest.approx(np.bincount(frame["y"]))
    assert (reloaded.predict_proba(fresh) == model.predict_proba(fresh)).all()
    assert reloaded.predict_proba(fresh).sum(axis=1) == pytest.approx(1)
    assert reloaded.card() == model.card()


@pytest.mark.parametrize("pruning", PRUNINGS)
@pytest.mark.parametrize(
    ("algorithm", "missing"), [("cart", "learned"), ("cart", "surrogate"), ("id3", None)]
)
def test_a_pruned_tree_counts_the_rows_that_it_routes(algorithm, missing, pruning):
    frame = mixed_table(1, 400, 2)
    model = grow(frame, algorithm, {"pruning": pruning, "missing": missing}, columns=COLUMNS)
    assert (rows_by_node(model, frame) @ np.eye(2)[frame["y"]] == tree_of(model).counts).all()


@pytest.mark.parametrize(
    ("algorithm", "pruning"), [("c4.5", "error_based"), ("cart", "pessimistic"), ("cart", "mdl")]
)
def test_neither_the_unit_of_costs_nor_small_weights_change_a_pruning(algorithm, pruning):
    frame = mixed_table(0, 500, 2)
    costed = {leaves(frame, algorithm, pruning=pruning, costs={0: u, 1: 4 * u}) for u in (2**-10, 1, 2**10)}
    assert len(costed) == 1
    as_shares = grow(frame | {"w": np.full(500, 2**-9)}, algorithm, {"pruning": pruning}, weight="w")
    assert tree_of(as_shares).n_leaves == leaves(frame, algorithm, pruning=pruning)
