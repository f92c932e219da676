"""What guards a model against items that mislead it: leaks, customers who come back, and lists as text."""

import numpy as np
import pytest

from service.engine import train
from service.engine.model import Model

N = 1500


def phones(random, n_rows=N):
    return [[f"app{at}" for at in own] for own in (random.zipf(1.15, (n_rows, 15)) % 3000).tolist()]


def warned(model, code):
    return [warning.feature for warning in model.warnings if warning.code == code]


@pytest.mark.parametrize(
    "leak",
    [
        lambda cell, row: [*cell, f"collection_call_{row % 12}"],
        lambda cell, row: [],
        lambda cell, row: None,
    ],
    ids=["many items", "empty cells", "null cells"],
)
def test_a_column_may_leak_by_no_one_item(leak):
    random = np.random.default_rng(0)
    y = random.random(N) < 0.3
    cells = [leak(cell, row) if y[row] else cell for row, cell in enumerate(phones(random))]
    assert warned(train({"apps": cells, "y": y}, target="y"), "leakage") == ["apps"]


def test_strong_items_are_no_leak_and_strangers_who_share_a_cell_are_no_group():
    random = np.random.default_rng(1)
    cells = phones(random, N // 3) * 3
    y = random.random(N) < [0.8 if "app5" in cell else 0.1 for cell in cells]
    model = train({"apps": cells, "y": y}, target="y")
    assert model.card()["inputs"][0]["items"][0] == "app5"
    assert not warned(model, "leakage") and not warned(model, "repeated_id")


def test_rows_with_one_phone_and_one_outcome_stay_together_though_they_have_no_id():
    random = np.random.default_rng(2)
    cells, y = phones(random, N // 5) * 5, np.tile(random.random(N // 5) < 0.3, 5)
    cells[:20] = [None] * 20
    frame = {"apps": [cell and "|".join(cell) for cell in cells], "amount": random.normal(size=N), "y": y}
    model = train(frame, target="y", algorithm="gbdt", columns={"apps": {"separator": "|"}})
    card = model.card()
    assert warned(model, "repeated_id") == [card["validation"]["group"]] == ["apps"]
    assert card["inputs"][0]["n_items"] <= 1 and card["metrics"]["auc"] < 0.62
    again = Model.from_json(model.to_json()).evaluate(frame, subset="validation").metrics
    assert (again.rows, again.auc) == (card["metrics"]["rows"], pytest.approx(card["metrics"]["auc"]))


def test_a_customers_amounts_need_only_be_alike_and_few_items_tell_no_one_apart():
    random = np.random.default_rng(4)
    losses = np.tile(random.normal(size=N // 5), 5) + random.normal(0, 0.5, N)
    model = train({"apps": phones(random, N // 5) * 5, "loss": losses}, target="loss")
    assert warned(model, "repeated_id") == ["apps"] and model.card()["inputs"][0]["n_items"] == 0
    cells = [np.flatnonzero(own).tolist() for own in random.random((N, 10)) < 0.6]
    assert not warned(train({"apps": cells, "y": [3 in cell for cell in cells]}, target="y"), "repeated_id")


def test_lists_that_were_read_as_a_category_are_pointed_out():
    random = np.random.default_rng(3)
    cells = [cell[: random.integers(1, 9)] for cell in phones(random, 200)] * 2
    frame = {
        "printed": list(map(str, cells)),
        "joined": list(map("、".join, cells)),
        "declared": list(map("|".join, cells)),
        "address": [f"province {at % 5},city {at % 20},street {at % 100}" for at in range(400)],
        "y": random.random(400) < 0.3,
    }
    model = train(frame, target="y", columns={"declared": {"type": "categorical"}}, validation="none")
    assert warned(model, "probable_items") == ["printed", "joined"]
