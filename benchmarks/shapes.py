"""One exact, unpruned tree on tables of many shapes, from arrays to a finished model."""

from dataclasses import replace

from benchmarks.harness import QUICK, compare
from benchmarks.tables import in_order, redundant, staircase, table
from benchmarks.tree_peers import BINNING, PEERS
from service.engine import train

ROWS = 20_000 if QUICK else 100_000
DEPTH, MOST_LEVELS = 8, 150 if QUICK else 1_500

# Each: the table, then the depth, then parameters that scikit-learn names as we do.
SHAPES = {
    f"{10 * ROWS:,} x 20": lambda: (table(10 * ROWS, 20), DEPTH, {}),
    f"{ROWS:,} x 20": lambda: (table(ROWS, 20), DEPTH, {}),
    "1,000 x 20": lambda: (table(1_000, 20), DEPTH, {}),
    "200 x 20": lambda: (table(200, 20), DEPTH, {}),
    f"{ROWS // 20:,} x 2,000": lambda: (table(ROWS // 20, 2_000), DEPTH, {}),
    "regression": lambda: (table(ROWS, 20, 0), DEPTH, {}),
    "weighted regression, 10% missing": lambda: (table(ROWS, 20, 0, missing=0.1, weighted=True), DEPTH, {}),
    f"regression, {5 * ROWS:,} x 15, 30% missing": lambda: (table(5 * ROWS, 15, 0, missing=0.3), DEPTH, {}),
    "entropy": lambda: (table(ROWS, 20), DEPTH, {"criterion": "entropy"}),
    "monotone in half the columns": lambda: (replace(table(ROWS, 20), signs=[1, 0] * 10), DEPTH, {}),
    "64 leaves, best first": lambda: (table(ROWS, 20), None, {"max_leaf_nodes": 64}),
    "5 classes": lambda: (table(ROWS, 20, 5), DEPTH, {}),
    "100 classes": lambda: (table(ROWS, 20, 100), DEPTH, {}),
    "95% zeros, 100 columns": lambda: (table(ROWS, 100, zeros=0.95), DEPTH, {}),
    "95% missing, 100 columns": lambda: (table(ROWS, 100, missing=0.95), DEPTH, {}),
    "16 categories": lambda: (table(ROWS, 20, n_categorical=16), DEPTH, {}),
    "5 categories of 10,000 levels": lambda: (table(ROWS, 20, n_categorical=5, levels=10_000), DEPTH, {}),
    "5 constant and 5 duplicated columns": lambda: (redundant(ROWS), DEPTH, {}),
    "sorted columns": lambda: (in_order(ROWS), DEPTH, {}),
    "grown to purity": lambda: (table(ROWS, 20), None, {}),
    f"{MOST_LEVELS:,} levels deep, 5 columns": lambda: (staircase(ROWS, MOST_LEVELS), None, {}),
}


def ours(data, depth=DEPTH, params=None):
    params = {"max_depth": depth, "pruning": "none"} | (params or {})
    return train(data.frame(), params=params, validation="none", **data.options())


def contest(name, data, depth=DEPTH, params=None, peers=PEERS):
    leaves = ours(data, depth, params).card()["n_leaves"]
    theirs = {peer: work for peer in peers if (work := PEERS[peer](data, depth, leaves, params or {}))}
    compare(f"One tree, {name}", lambda: ours(data, depth, params), theirs)


def main():
    for name, make in SHAPES.items():
        data, depth, params = make()
        # scikit-learn and YDF sort a node's rows at every level, and would take minutes on the deepest tree.
        contest(name, data, depth, params, BINNING if "levels deep" in name else PEERS)


if __name__ == "__main__":
    main()
