"""CART against a naive splitter, and against scikit-learn."""

from itertools import product

import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from service.engine.data.encoding import encode_table
from service.engine.learn.grower.dataset import build_dataset
from service.engine.learn.grower.presort import NO_DEFAULT
from tests.engine.learn.tables import (
    COLUMNS,
    as_frame,
    grow,
    mixed_table,
    numeric_table,
    rows_by_node,
    shape_of,
    sparse_table,
    split_of,
    tree_of,
)

TASKS = [(0, "squared_error"), (2, "gini"), (2, "entropy"), (4, "gini"), (4, "entropy")]


def summed_impurity(sides, y, weight, criterion):
    """For each row of `sides`, a mask over the rows."""
    weights = sides * weight
    total = np.maximum(weights.sum(axis=1), 1e-300)
    if criterion == "squared_error":
        return (weights * (y - (weights @ y / total)[:, None]) ** 2).sum(axis=1)
    shares = weights @ (y[:, None] == np.unique(y)) / total[:, None]
    surprise = 1 - shares if criterion == "gini" else -np.log2(np.maximum(shares, 1e-300))
    return total * (shares * surprise).sum(axis=1)


def gains(lefts, y, weight, criterion):
    whole = summed_impurity(np.ones((1, len(y))), y, weight, criterion)
    return (
        whole - summed_impurity(lefts, y, weight, criterion) - summed_impurity(~lefts, y, weight, criterion)
    )


def exact_weights(rng, n_rows):
    """Their sums are not rounded, which would make scikit-learn split pure nodes."""
    return rng.integers(2**15, 2**17, n_rows) / 2**16


def every_split(column, values):
    """Each cut of the ordered values, with each subset of the others."""
    is_unordered = column.type == "categorical" and not column.order
    is_code = np.isnan(values) | np.isin(values, column.special) | is_unordered
    keys = np.nan_to_num(values, nan=-1e9)
    codes = np.unique(keys[is_code])
    cuts = np.unique(keys[~is_code]) if not is_code.all() else np.zeros(1)
    subsets = [np.isin(keys, codes[list(chosen)]) for chosen in product([False, True], repeat=len(codes))]
    return np.concatenate([(keys <= cuts[:, None]) & ~is_code | subset for subset in subsets])


@pytest.mark.parametrize(("n_classes", "criterion"), TASKS)
@pytest.mark.parametrize(
    ("seed", "n_rows", "is_weighted"), [(0, 120, False), (1, 420, True), (2, 420, False)]
)
def test_every_split_is_the_best_there_is(seed, n_rows, is_weighted, n_classes, criterion):
    frame = mixed_table(seed, n_rows, n_classes)
    weight = np.random.default_rng(seed).lognormal(size=n_rows) if is_weighted else None
    check_every_split(frame, weight, COLUMNS, criterion)


@pytest.mark.parametrize(("n_classes", "criterion"), TASKS)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_so_it_is_where_most_rows_share_a_value(is_weighted, n_classes, criterion):
    frame, columns = sparse_table(n_classes, 900, n_classes), {"coded": COLUMNS["coded"]}
    weight = np.random.default_rng(0).lognormal(size=900) if is_weighted else None
    model = check_every_split(frame, weight, columns, criterion, max_depth=6)
    features = build_dataset(encode_table(model.columns, frame), model.columns).features
    assert (features["default_row"] != NO_DEFAULT).all()


@pytest.mark.parametrize(("n_classes", "criterion"), TASKS)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_so_it_is_where_a_third_of_the_rows_share_a_value(is_weighted, n_classes, criterion):
    rng, shared = np.random.default_rng(n_classes), [np.nan, 0.25, -9.0]
    values = np.where(rng.random((1_200, 3)) < 1 / 3, shared, rng.normal(size=(1_200, 3)))
    values[rng.random(1_200) < 0.05] = np.nan
    y = np.nan_to_num(values, nan=1).clip(-2, 2).sum(axis=1) + rng.normal(size=1_200)
    frame = as_frame(values, np.digitize(y, np.arange(1, n_classes) - 2) if n_classes else y)
    weight = rng.lognormal(size=1_200) if is_weighted else None
    model = check_every_split(frame, weight, {"x2": {"special": [-9]}}, criterion, max_depth=3)
    features = build_dataset(encode_table(model.columns, frame), model.columns).features
    np.testing.assert_equal(values[features["default_row"], range(3)], shared)


def check_every_split(frame, weight, columns, criterion, max_depth=None):
    params = {"criterion": criterion, "max_depth": max_depth}
    if weight is None:
        model, weight = grow(frame, params=params, columns=columns), np.ones(len(frame["y"]))
    else:
        model = grow(frame | {"w": weight}, params=params, columns=columns, weight="w")
    tree, values, reaches = tree_of(model), encode_table(model.columns, frame), rows_by_node(model, frame)
    for node, rows in enumerate(reaches):
        y, own = frame["y"][rows], weight[rows]
        assert tree.nodes["samples"][node] == rows.sum()
        assert tree.nodes["weight"][node] == pytest.approx(own.sum())
        if tree.is_leaf[node]:
            assert len(np.unique(y)) == 1 or tree.depths[node] == max_depth or _are_alike(values[rows])
            continue
        best = np.array(
            [
                gains(every_split(column, values[rows, at]), y, own, criterion).max()
                for at, column in enumerate(model.columns)
            ]
        )
        (made,) = gains(reaches[tree.nodes["first_child"][node]][rows][None], y, own, criterion)
        assert made == pytest.approx(best.max(), rel=1e-9, abs=1e-9)
        assert tree.nodes["gain"][node] == pytest.approx(made / own.sum(), abs=1e-9)
        assert split_of(model, node)[0] == model.columns[np.argmax(best > made - 1e-9)].name
    return model


@pytest.mark.parametrize("criterion", ["gini", "entropy"])
def test_class_weights_split_as_the_same_weights_on_rows_do(criterion):
    frame = mixed_table(0, 3_000, 2) | {"sparse": sparse_table(0, 3_000, 2)["middle"]}
    by_class = grow(frame, params={"criterion": criterion, "class_weight": {"0": 0.75, "1": 2.5}})
    weighted = frame | {"w": np.where(frame["y"], 2.5, 0.75)}
    assert shape_of(by_class) == shape_of(grow(weighted, params={"criterion": criterion}, weight="w"))


def test_many_rows_split_as_their_distinct_rows_do_with_weights():
    rng, n_rows = np.random.default_rng(0), 600_001
    values = rng.integers(0, 300, (n_rows, 2))
    y = (values.sum(axis=1) + rng.integers(-100, 100, n_rows) > 300).astype(int)
    counts = np.bincount((values[:, 0] * 300 + values[:, 1]) * 2 + y)
    *distinct, labels = np.unravel_index(np.arange(len(counts)), (300, 300, 2))
    merged = grow(as_frame(np.column_stack(distinct), labels, w=counts), params={"max_depth": 3}, weight="w")
    whole = grow(as_frame(values, y), params={"max_depth": 3})
    assert shape_of(whole) == shape_of(merged)
    assert tree_of(whole).totals.tolist() == tree_of(merged).totals.tolist()


def _are_alike(rows):
    return len(np.unique(np.nan_to_num(rows, nan=-1e9), axis=0)) == 1


@pytest.mark.parametrize(("n_classes", "criterion"), TASKS)
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"max_depth": 4, "min_samples_leaf": 7},
        {"min_samples_split": 0.05, "min_samples_leaf": 0.01},
        {"min_impurity_decrease": 0.004},
        {"max_leaf_nodes": 12},
        {"ccp_alpha": 0.006, "min_samples_leaf": 9},
    ],
)
@pytest.mark.parametrize("has_holes", [False, True])
def test_rows_are_divided_as_scikit_learn_divides_them(params, has_holes, n_classes, criterion):
    values, y = numeric_table(len(str(params)), 600, n_classes)
    rng = np.random.default_rng(n_classes)
    weight = exact_weights(rng, len(y)) if has_holes else np.ones(len(y))
    values[rng.random(values.shape) < 0.1 * has_holes] = np.nan
    params = params | {"criterion": criterion}
    peer = (DecisionTreeClassifier if n_classes else DecisionTreeRegressor)(**params, random_state=0)
    peer_reaches = peer.fit(values, y, sample_weight=weight).decision_path(values).toarray().T.astype(bool)
    frame = as_frame(values, y, w=weight)
    model = grow(frame, params=params, weight="w")
    tree, reaches = tree_of(model), rows_by_node(model, frame)
    pairs, n_matched = [(0, 0)], 0
    while pairs:
        ours, theirs = pairs.pop()
        assert tree.is_leaf[ours] == (peer.tree_.children_left[theirs] < 0)
        assert tree.nodes["impurity"][ours] == pytest.approx(peer.tree_.impurity[theirs], abs=1e-9)
        if tree.is_leaf[ours]:
            continue
        left, rows = tree.nodes["first_child"][ours], reaches[ours]
        children = [peer.tree_.children_left[theirs], peer.tree_.children_right[theirs]]
        same = [child for child in children if (peer_reaches[child] == reaches[left]).all()]
        if same:
            n_matched += 1
            pairs += [(left, same[0]), (left + 1, sum(children) - same[0])]
        else:
            both = np.stack([reaches[left][rows], peer_reaches[children[0]][rows]])
            assert np.ptp(gains(both, y[rows], weight[rows], criterion)) < 1e-9
    assert n_matched >= 0.5 * (peer.get_n_leaves() - 1) > 0


@pytest.mark.parametrize(("n_classes", "criterion"), TASKS)
def test_the_pruning_path_and_importances_are_scikit_learns(n_classes, criterion):
    values, y = numeric_table(3, 500, n_classes)
    weight = exact_weights(np.random.default_rng(3), len(y))  # so that nothing ties
    params = {"criterion": criterion, "min_samples_leaf": 15}
    peer = (DecisionTreeClassifier if n_classes else DecisionTreeRegressor)(**params)
    path = peer.cost_complexity_pruning_path(values, y, sample_weight=weight)
    card = grow(as_frame(values, y, w=weight), params=params | {"ccp_alpha": 0}, weight="w").card()
    assert [step["ccp_alpha"] for step in card["pruning_path"]] == pytest.approx(path.ccp_alphas)
    assert [step["impurity"] for step in card["pruning_path"]] == pytest.approx(path.impurities)
    peer.set_params(ccp_alpha=path.ccp_alphas[-8] * 1.000001).fit(values, y, sample_weight=weight)
    card = grow(
        as_frame(values, y, w=weight), params=params | {"ccp_alpha": path.ccp_alphas[-8]}, weight="w"
    ).card()
    assert card["n_leaves"] == peer.get_n_leaves()
    assert [card["importances"][f"x{at}"] for at in range(5)] == pytest.approx(peer.feature_importances_)
