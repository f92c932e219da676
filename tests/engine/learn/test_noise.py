"""The default tree leaves out what it cannot tell from noise, and nothing else."""

import numpy as np
import pytest

from service.engine import train


def used(frame, **options):
    model = train(frame, target="y", validation="none", **options)
    inputs = {name for name, share in model.training.importances.items() if share}
    assert inputs.isdisjoint(model.training.tuning.left_out)
    return inputs


NOISES = {
    "numbers": lambda random: {"noise": random.random(600)},
    "levels": lambda random: {"noise": random.choice(list("abcdefgh"), 600)},
    "many columns": lambda random: {f"noise {number}": random.random(600) for number in range(10)},
}


@pytest.mark.parametrize("noise", NOISES)
def test_noise_beside_one_true_cut_is_seldom_used(noise):
    found = []
    for seed in range(40):
        random = np.random.default_rng(seed)
        income = random.uniform(1000, 8000, 600).round()
        frame = {"income": income, **NOISES[noise](random)}
        found.append(used(frame | {"y": random.random(600) < np.where(income < 3000, 0.7, 0.1)}))
    assert all("income" in inputs for inputs in found)
    assert sum(len(inputs) > 1 for inputs in found) <= 2


@pytest.mark.parametrize("target", ["number", "classes", "weighted", "copied"])
def test_so_it_is_for_other_targets_and_rows(target):
    n_used = 0
    for seed in range(15):
        random = np.random.default_rng(seed)
        x, noise, luck = random.random((3, 500))
        y = {"number": (x > 0.5) + luck, "classes": (x > 0.5) + (luck > 0.5) * 1}.get(
            target, luck < 0.1 + 0.5 * (x > 0.5)
        )
        frame = {"x": x, "noise": noise, "y": y, "w": random.lognormal(size=500) ** (target == "weighted")}
        inputs = used(
            {name: np.tile(cells, 5 if target == "copied" else 1) for name, cells in frame.items()},
            weight="w",
        )
        assert "x" in inputs
        n_used += "noise" in inputs
    assert n_used <= 1


def test_inputs_that_matter_only_together_are_kept():
    random = np.random.default_rng(0)
    a, b = random.integers(2, size=(2, 1000))
    assert used({"a": a, "b": b, "y": (a != b) ^ (random.random(1000) < 0.1)}) == {"a", "b"}


@pytest.mark.parametrize(("n_rows", "n_rare"), [(600, 8), (2000, 10), (3000, 30)])
@pytest.mark.parametrize("kind", ["number", "level"])
def test_a_few_rows_that_are_always_bad_keep_their_input(n_rows, n_rare, kind):
    for seed in range(5):
        random = np.random.default_rng(seed)
        x, late = random.random((2, n_rows))
        is_rare = late >= np.sort(late)[-n_rare]
        late = (
            late if kind == "number" else np.where(is_rare, "z", random.choice(list("abcdefghijkl"), n_rows))
        )
        frame = {"x": x, "late": late, "y": is_rare | (random.random(n_rows) < 0.2 * x)}
        assert "late" not in train(frame, target="y", validation="none").training.tuning.left_out
