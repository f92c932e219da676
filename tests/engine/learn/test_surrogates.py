"""Surrogate splits against a search of every cut and every level."""

import numpy as np
import pytest

from tests.engine.learn.tables import grow, rows_by_node, split_of, tree_of

PARAMS = {"missing": "surrogate", "max_depth": 1}


def best_agreement(column, goes_left, weight):
    """A null in the column agrees with nothing, and a cut leaves two rows on each side."""
    if column.dtype.kind == "U":
        levels = [column == level for level in set(column)]
        return sum(max(weight[own & goes_left].sum(), weight[own & ~goes_left].sum()) for own in levels)
    known = ~np.isnan(column)
    column, goes_left, weight = column[known], goes_left[known], weight[known]
    lows = [column <= cut for cut in column if 2 <= (column <= cut).sum() <= len(column) - 2]
    return max(weight[(low == goes_left) == way].sum() for low in lows for way in (True, False))


def agreement(column, cases, goes_left, weight):
    children = np.array([child for _, child in cases])
    if column.dtype.kind == "U":
        return weight[(children[np.unique(column, return_inverse=True)[1]] == 0) == goes_left].sum()
    child = np.where(column <= cases[0][0], children[0], children[1])
    return weight[((child == 0) == goes_left) & ~np.isnan(column)].sum()


@pytest.mark.parametrize("seed", range(8))
def test_surrogates_are_the_best_five_that_beat_the_majority(seed):
    rng = np.random.default_rng(seed)
    x, weight = rng.normal(size=150), rng.uniform(0.5, 2, 150)
    others = {f"n{i}": (-1) ** i * x + rng.normal(size=150) * rng.uniform(1, 8) for i in range(5)}
    others = {name: np.where(rng.random(150) < 0.15, np.nan, own) for name, own in others.items()}
    others |= {
        f"c{i}": np.array(list("cadb"))[np.digitize(x + rng.normal(size=150), [-1, 0, 1])] for i in (0, 1)
    }
    placed = rng.random(150) > 0.1
    frame = {"x": np.where(placed, x, np.nan), "y": x > 0.3, "w": weight} | others
    model = grow(frame, params=PARAMS, weight="w")
    goes_left, weight = x[placed] <= 0.3, weight[placed]
    best = {name: best_agreement(column[placed], goes_left, weight) for name, column in others.items()}
    majority = max(weight[goes_left].sum(), weight[~goes_left].sum())
    expected = [name for name in sorted(best, key=best.get, reverse=True) if best[name] > majority + 1e-9]
    tests = [split_of(model, 0, rank) for rank in range(tree_of(model).nodes["n_tests"][0])]
    assert [name for name, _ in tests] == ["x", *expected[:5]]
    for name, cases in tests[1:]:
        assert agreement(others[name][placed], cases, goes_left, weight) == pytest.approx(best[name])
    assert rows_by_node(model, frame).sum(axis=1).tolist() == tree_of(model).nodes["samples"].tolist()


def test_a_perfect_categorical_surrogate_is_kept_and_shown():
    x = np.arange(20) / 2
    model = grow({"x": x, "band": np.where(x < 7, "low", "high"), "y": x >= 7}, params=PARAMS)
    answer = model.explain({"x": None, "band": "high"})
    (step,) = answer["explanation"]["paths"][0]["steps"]
    assert (step["feature"], step["via"], step["instead_of"]) == ("band", "surrogate", "x")
    assert answer["prediction"] is True
    assert model.explain({"x": None, "band": None})["prediction"] is False  # with the majority
