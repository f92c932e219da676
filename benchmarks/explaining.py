"""Records to answers as JSON: each part of an explanation, and the default one for each kind of tree.

A model has answered a few batches before it is timed, and each run has records that it has not met. The peer
for paths is scikit-learn's `decision_path`, made into steps and printed. For reasons it is shap's values.
"""

from functools import partial
from itertools import cycle

import numpy as np
import orjson
import shap

from benchmarks.harness import MOST_RUNS, QUICK, alone, compare, report, seconds
from benchmarks.predict import TREES, each, trees
from benchmarks.serving_peers import with_paths
from service.engine.explain.schemas import MAX_STEPS, Budget, ExplainOptions

N_RECORDS, EARLIER = 300 if QUICK else 1000, 4
N_BATCHES = EARLIER + 1 + MOST_RUNS


def records(data):
    rows = np.where(np.isnan(data.values), None, data.values).tolist()
    for row in rows:
        for index in data.categorical:
            row[index] = None if row[index] is None else str(int(row[index]))
    return [dict(zip(data.names, row, strict=True)) for row in rows]


def in_batches(work, items, size):
    batches = cycle([items[start : start + size] for start in range(0, len(items), size)])
    return lambda: work(next(batches))


def writing(model, items, size, explain=True):
    options = ExplainOptions(explain=explain)
    work = in_batches(lambda batch: model.write(batch, options, Budget(MAX_STEPS)), items, size)
    for _ in range(EARLIER):
        work()
    return work


def their_work(peer, new, size):
    """Paths, and Shapley values."""
    plain = [dict(zip(new.names, row, strict=True)) for row in new.values.tolist()]
    paths = in_batches(lambda batch: orjson.dumps(with_paths(peer, new.names, batch)), plain, size)
    shapley = partial(shap.TreeExplainer(peer).shap_values, check_additivity=False)
    return paths, in_batches(shapley, new.values, size)


def by_default(name):
    size = N_RECORDS if TREES[name][1] <= 2 else N_RECORDS // 10
    model, peer, new = trees(name, size * N_BATCHES)
    paths, shapley = their_work(peer, new, size)
    peers = {"scikit-learn + shap": lambda: (paths(), shapley())}
    compare(f"Explain {size:,} records, one tree, {name}", writing(model, records(new), size), peers)


def by_part():
    model, peer, new = trees("depth 8", N_RECORDS * N_BATCHES)
    items, (paths, shapley) = records(new), their_work(peer, new, N_RECORDS)
    for parts, peers in {
        ("rule", "paths"): {"scikit-learn": paths},
        ("reasons", "contributions"): {"shap": shapley},
    }.items():
        for part in parts:
            compare(
                f"Explain {N_RECORDS:,} records, `{part}`", writing(model, items, N_RECORDS, [part]), peers
            )
    free = model.revised(columns={name: {"mutable": True} for name in new.names})
    alone("Explain one record, `counterfactual`", seconds(writing(free, items, 20, ["counterfactual"])) / 20)
    theirs = each(peer.decision_path, new.values[:300, None])
    report("Explain one record", each(model.explain, items[:300]), {"scikit-learn's nodes alone": theirs})


def main():
    by_part()
    for name in TREES:
        by_default(name)


if __name__ == "__main__":
    main()
