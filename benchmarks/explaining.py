"""Records to answers as JSON: each part of an explanation, and the default one for each kind of tree.

Each run has records that the model has not met. The peer for paths is scikit-learn's `decision_path`, made
into steps and printed; it gives no rule and no reasons.
"""

from functools import partial
from itertools import cycle

import numpy as np
import orjson
import shap

from benchmarks.harness import MOST_RUNS, QUICK, alone, compare, report, seconds
from benchmarks.predict import TREES, each, trees
from benchmarks.serving_peers import with_paths
from service.engine.explain.answers import ExplainOptions

N_RECORDS = 300 if QUICK else 1000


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
    return in_batches(partial(model.write, options=ExplainOptions(explain=explain)), items, size)


def their_paths(peer, new, size):
    plain = [dict(zip(new.names, row, strict=True)) for row in new.values.tolist()]
    return in_batches(lambda batch: orjson.dumps(with_paths(peer, new.names, batch)), plain, size)


def by_default(name):
    size = N_RECORDS // min(TREES[name][1], 10) if TREES[name][1] > 2 else N_RECORDS
    model, peer, new = trees(name, size * (MOST_RUNS + 1))
    compare(
        f"Explain {size:,} records, one tree, {name}",
        writing(model, records(new), size),
        {"scikit-learn's paths": their_paths(peer, new, size)},
    )


def by_part():
    model, peer, new = trees("depth 8", N_RECORDS * (MOST_RUNS + 1))
    items, explainer = records(new), shap.TreeExplainer(peer)
    shapley = {
        "shap": in_batches(partial(explainer.shap_values, check_additivity=False), new.values, N_RECORDS)
    }
    paths = {"scikit-learn's paths": their_paths(peer, new, N_RECORDS)}
    for part, peers in {"rule": paths, "paths": paths, "reasons": shapley, "contributions": shapley}.items():
        compare(f"Explain {N_RECORDS:,} records, `{part}`", writing(model, items, N_RECORDS, [part]), peers)
    free = model.revised(columns={name: {"mutable": True} for name in new.names})
    alone("Explain one record, `counterfactual`", seconds(writing(free, items, 50, ["counterfactual"])) / 50)
    theirs = each(peer.decision_path, new.values[:300, None])
    report("Explain one record", each(model.explain, items[:300]), {"scikit-learn's nodes alone": theirs})


def main():
    by_part()
    for name in TREES:
        by_default(name)


if __name__ == "__main__":
    main()
