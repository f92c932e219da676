"""Small inputs that break other tree tools."""

from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal

import numpy as np
import pytest

from service.engine import Model
from service.engine.data.column import Column
from service.engine.learn.grower.dataset import build_dataset
from service.engine.learn.grower.split.write import shortest_decimal
from tests.engine.learn.tables import as_frame, grow, numeric_table, shape_of, split_of, tree_of


@pytest.mark.parametrize(
    ("low", "high"),
    [
        (0.1, 0.2),
        (0, 1e-7),
        (20180131, 20180132),
        (300000.00, 300000.01),
        (1.0, np.nextafter(1.0, 2)),
        (-1e308, 1e308),
        (1.7e308, np.finfo(float).max),
        (-5e-324, 0.0),
        (0.0, 5e-324),
    ],
)
@pytest.mark.parametrize("n_others", [0, 400])
def test_any_two_values_are_separated_as_the_rule_says(low, high, n_others):
    others = np.nextafter(low, -np.inf) - abs(low) * 1e-3 * np.linspace(0, 1, n_others) - np.arange(n_others)
    frame = {"x": np.array([*others, low, high]), "y": ["good"] * (n_others + 1) + ["bad"]}
    model = grow(frame, columns={"x": {"type": "numeric"}})
    assert list(model.predict(frame)) == frame["y"]
    threshold = split_of(model, 0)[1][0][0]
    assert low <= threshold < high
    for x in (low, low / 2 + high / 2, high):
        answer = model.explain({"x": x})
        assert answer["prediction"] == ("good" if x <= threshold else "bad")
        assert eval(answer["explanation"]["rule"], {"x": x})


def test_a_threshold_is_the_shortest_decimal_nearest_the_middle():
    assert [shortest_decimal(*pair) for pair in [(4987.0, 5012.0), (0.0, 1.0), (-3.0, 3.0)]] == [5000, 0, 0]
    rng = np.random.default_rng(0)
    for _ in range(3000):
        low = round(rng.normal(), rng.integers(1, 9)) * 10.0 ** rng.integers(-6, 9)
        high = low + 10 ** rng.uniform(-9, 1) * (abs(low) or 1)
        middle = (Decimal(low) + Decimal(high)) / 2
        fits = (
            [
                near
                for way in (ROUND_FLOOR, ROUND_CEILING)
                if low <= (near := float(Context(digits, way).plus(middle))) < high
            ]
            for digits in range(1, 18)
        )
        assert shortest_decimal(low, high) == min(
            next(filter(None, fits)), key=lambda near: abs(Decimal(near) - middle)
        )


@pytest.mark.parametrize("seed", range(4))
def test_ranks_keep_the_order_of_values_that_differ_in_their_last_bits(seed):
    rng = np.random.default_rng(seed)
    bits = rng.choice([1.0, -1.0, 1e300, 1e-300], 3000).view(np.int64) + rng.integers(-2000, 2000, 3000)
    values = np.concatenate([bits.view(float), [0.0, -0.0, 5e-324, -5e-324, -np.finfo(float).max]])
    entries = build_dataset(values[:, None], [Column(name="x", type="numeric")]).entries[0]
    assert ((entries >> 32) - 1 == np.unique(values, return_inverse=True)[1][entries & 0xFFFFFFFF]).all()
    assert (np.diff(entries) > 0).all()


def test_the_two_zeros_are_one_value():
    card = grow({"x": [-0.0, 0.0], "y": ["good", "bad"]}).card()
    assert card["n_leaves"] == 1
    assert "single_leaf" in [warning["code"] for warning in card["warnings"]]


def test_a_large_offset_in_the_target_changes_no_split():
    values, y = numeric_table(0, 700, 0)
    trees = [
        grow(as_frame(values.round(1 + (offset > -1)), y.round() + offset), task="regression")
        for offset in (0, 1e9)
    ]
    assert shape_of(trees[0]) == shape_of(trees[1])


@pytest.mark.parametrize("present", [[1.0, 2.0, 3.0], [1.0, 1.0, 1.0]])
def test_nulls_alone_can_make_a_split(present):
    model = grow({"x": [*present, None, None], "y": ["good"] * 3 + ["bad"] * 2})
    for x, operator, label in [(None, "is missing", "bad"), (1e6, "is present", "good")]:
        answer = model.explain({"x": x})
        assert [step["operator"] for step in answer["explanation"]["paths"][0]["steps"]] == [operator]
        assert answer["prediction"] == label


def test_a_tree_1499_deep():
    frame = {"x": np.arange(1500), "y": np.arange(1500) % 2}
    model = Model.from_json(grow(frame, params={"ccp_alpha": 0}).to_json())
    assert model.card()["depth"] == 1499
    assert (model.predict(frame) == frame["y"]).all()
    assert len(model.explain({"x": 1499})["explanation"]["paths"][0]["steps"]) == 1499


def test_the_first_of_two_identical_columns_is_used():
    values, y = numeric_table(0, 900, 0, n_columns=3)
    model = grow(as_frame(np.hstack([values, values, -values]), y))
    assert set(tree_of(model).tests["feature"]) == {0, 1, 2}


def test_numpy_scalars_are_options_too():
    frame = as_frame(*numeric_table(0, 200, 2))
    card = grow(frame, params={"max_depth": np.int64(2)}, positive_class=frame["y"].min()).card()
    assert (card["depth"], card["positive_class"]) == (2, 0)
