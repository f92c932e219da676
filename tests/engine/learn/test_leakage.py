import numpy as np

from service.engine import train
from service.engine.learn import diagnostics


def test_the_bound_never_hides_a_leak_that_the_tree_would_find(monkeypatch):
    bound, share, found = diagnostics._is_too_noisy, diagnostics._share_explained, []

    def without_the_bound(*arguments):
        verdicts.append(bound(*arguments))
        return False

    def recorded(*arguments):
        explained = share(*arguments)
        found.append((verdicts.pop(), explained >= 0.95))
        return explained

    verdicts, random = [], np.random.default_rng(0)
    monkeypatch.setattr(diagnostics, "_is_too_noisy", without_the_bound)
    monkeypatch.setattr(diagnostics, "_share_explained", recorded)
    for trial in range(150):
        n_rows, n_steps = random.integers(60, 400), random.integers(2, 18)
        x = random.random(n_rows).round(random.integers(1, 4))
        y = (x * n_steps).astype(int) % (2 + trial % 3) + 0.0
        if trial % 3 == 2:
            y += random.normal(0, random.choice([0.05, 0.2, 0.5]), n_rows)
        else:
            y[random.random(n_rows) < random.choice([0, 0.01, 0.03, 0.2])] = 0
        x[random.random(n_rows) < random.choice([0, 0, 0.02])] = np.nan
        weight = random.lognormal(0, random.choice([0, 2]), n_rows)
        asked = {"weight": "w", "validation": "none", "params": {"pruning": "none", "max_depth": 2}}
        train({"x": x, "y": y, "w": weight}, target="y", **asked)
    assert (True, True) not in found
    assert found.count((True, False)) > 10 and found.count((False, True)) > 10
