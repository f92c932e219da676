"""ID3 and C4.5 on the columns that the textbook programs do not have."""

import numpy as np
import pytest

from tests.engine.learn.tables import grow, shape_of, split_of, tree_of


def steps_of(answer):
    (path,) = answer["explanation"]["paths"]
    return path["steps"]


@pytest.mark.parametrize("n_bins", [2, 5, 8])
def test_id3_cuts_numbers_into_bins_of_equal_frequency(n_bins):
    x = np.random.default_rng(0).exponential(size=200)
    model = grow({"x": x, "y": x > np.quantile(x, 0.3)}, "id3", {"max_bins": n_bins})
    bounds = [bound for bound, _ in split_of(model, 0)[1]]
    assert np.bincount(np.searchsorted(bounds, x)).tolist() == [200 // n_bins] * n_bins
    assert tree_of(model).nodes["samples"][1:].tolist() == [200 // n_bins] * n_bins


@pytest.mark.parametrize("present", [["a", "b"], [1.5, 2.5]])
def test_id3_gives_nulls_a_branch_of_their_own(present):
    model = grow({"x": [*present, None] * 4, "y": ["p", "q", "r"] * 4}, "id3")
    answer = model.explain({"x": None})
    assert answer["probabilities"] == {"p": 0, "q": 0, "r": 1}
    assert [step["operator"] for step in steps_of(answer)] == ["is missing"]


@pytest.mark.parametrize("algorithm", ["c4.5", "id3"])
def test_an_empty_branch_answers_as_its_parent_and_says_so(algorithm):
    rows = [("n", "a", "bad")] * 6 + [("n", "b", "good")] * 2 + [("s", job, "good") for job in "aaaaaabc"] * 2
    frame = [dict(zip(("region", "job", "y"), row, strict=True)) for row in rows]
    answer = grow(frame, algorithm).explain({"region": "n", "job": "c"})
    assert answer["probabilities"] == {"bad": 0.75, "good": 0.25}
    assert [step.get("note") for step in steps_of(answer)] == [None, "empty_branch"]


def test_c45_cuts_an_ordered_column_once():
    frame = {"x": ["low", "mid", "high", "top"] * 5, "y": [0, 0, 1, 1] * 5}
    assert tree_of(grow(frame, "c4.5")).n_leaves == 4
    model = grow(frame, "c4.5", columns={"x": {"order": ["low", "mid", "high", "top"]}})
    assert [child for _, child in split_of(model, 0)[1]] == [0, 0, 1, 1]


def test_c45_gives_each_special_code_a_branch_beside_the_cut():
    frame = {"x": [-9, -1, 10, 20, 30, 40] * 5, "y": [1, 0, 0, 0, 1, 1] * 5}
    model = grow(frame, "c4.5", columns={"x": {"special": [-9, -1]}})
    assert split_of(model, 0)[1] == [(-9, 2), (-1, 3), (20, 0), (np.inf, 1)]


def test_c45_spreads_a_null_over_the_branches_by_their_weight():
    frame = {"x": ["a"] * 4 + ["b"] * 4 + [None], "w": [1.5] * 4 + [0.5] * 4 + [1], "y": [0] * 4 + [1] * 5}
    model = grow(frame, "c4.5", weight="w")
    assert tree_of(model).totals[1:].tolist() == [[6, 0.75], [0, 2.25]]
    answer = model.explain({"x": None})
    assert [path["weight"] for path in answer["explanation"]["paths"]] == [0.75, 0.25]
    assert answer["probabilities"]["1"] == pytest.approx(3 / 9)


def test_c45_splits_a_column_in_any_unit():
    x = np.arange(200)
    trees = [grow({"x": x * unit, "y": x >= 100}, "c4.5") for unit in (1.0, 1e-7)]
    assert [tree_of(model).nodes["samples"].tolist() for model in trees] == [[200, 100, 100]] * 2


def test_a_weight_of_two_is_a_repeated_row_to_id3():
    rng = np.random.default_rng(0)
    frame = {name: rng.choice(list("abc"), 150) for name in "pqry"}
    times = rng.integers(1, 3, 150)
    repeated = grow({name: column.repeat(times) for name, column in frame.items()}, "id3")
    assert shape_of(grow(frame | {"w": times}, "id3", weight="w")) == shape_of(repeated)
