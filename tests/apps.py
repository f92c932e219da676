"""Applicants with installed apps, of which one is risky."""

import numpy as np

OPTIONS = {
    "positive_class": "bad",
    "params": {"max_depth": 2, "pruning": "none"},
    "validation": "none",
    "policy": {"decline": 0.5},
}


def applicants(count=400, seed=0):
    chance, rows = np.random.default_rng(seed), []
    for _ in range(count):
        apps, is_risky = [f"app{at}" for at in chance.choice(300, 4, replace=False)], chance.random() < 0.3
        status = "bad" if chance.random() < (0.9 if is_risky else 0.05) else "good"
        rows.append(
            {"age": int(chance.integers(20, 60)), "apps": apps + ["快贷"] * is_risky, "status": status}
        )
    return rows
