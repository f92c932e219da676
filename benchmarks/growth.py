"""How one tree's time and memory grow with the rows."""

from benchmarks.harness import QUICK, alone, peak_bytes
from benchmarks.shapes import contest, ours
from benchmarks.tables import table
from benchmarks.tree_peers import BINNING

SIZES = (50_000, 500_000) if QUICK else (1_000_000, 10_000_000)


def main():
    ours(table(1_000, 20))
    for n_rows in SIZES:
        data, name = table(n_rows, 20), f"{n_rows:,} x 20"
        extra = peak_bytes(lambda: ours(data))  # noqa: B023
        alone(f"One tree, {name}: peak memory", 1 + extra / data.values.nbytes, "times the data")
    contest(name, data, peers=BINNING)


if __name__ == "__main__":
    main()
