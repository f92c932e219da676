"""C4.5 beside Weka's J48, and CART with surrogates beside R's rpart. Needs Debian's weka and r-cran-rpart.

The peers' times are their own for building the tree, with the data already loaded. Ours is all of `train`.
"""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import polars as pl

from benchmarks.harness import QUICK, report, seconds
from benchmarks.tables import table
from service.engine import train
from tests import reference

WEKA = "/usr/share/java/weka.jar"
RPART_RULES = {"missing": "surrogate", "min_samples_split": 20, "min_samples_leaf": 7, "max_depth": 30}
RPART = """
library(rpart)
rows <- read.csv(commandArgs(TRUE)[1], na.strings = "", stringsAsFactors = TRUE)
fit <- function() rpart(y ~ ., rows, method = "class", control = rpart.control(cp = 0, xval = 0))
cat(system.time(fit())[["elapsed"]])
"""


def adult():
    frame, options = reference.dataset("adult")
    return frame.drop("fold").rename({options["target"]: "y"})


def mixed(n_rows):
    data = table(n_rows, 12, n_categorical=4, missing=0.03)
    frame = pl.DataFrame(data.frame()).fill_nan(None).with_columns(pl.col(pl.Float64).round(3))
    levels = [*(data.names[index] for index in data.categorical), "y"]
    return frame.with_columns(("L" + pl.col(name).cast(int).cast(str)).alias(name) for name in levels)


def output_of(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def j48_seconds(frame, folder):
    kinds = [
        "{" + ",".join(column.drop_nulls().unique().sort()) + "}" if column.dtype == pl.String else "numeric"
        for column in frame
    ]
    header = "@relation rows\n" + "".join(
        f"@attribute {n} {k}\n" for n, k in zip(frame.columns, kinds, strict=True)
    )
    for name, rows in (("train", frame), ("test", frame.head(10))):
        (folder / f"{name}.arff").write_text(
            f"{header}@data\n" + rows.write_csv(include_header=False, null_value="?")
        )
    files = ["-t", folder / "train.arff", "-T", folder / "test.arff"]
    printed = output_of("java", "-Xmx12g", "-cp", WEKA, "weka.classifiers.trees.J48", *files)
    return float(re.search(r"Time taken to build model: ([\d.]+)", printed)[1])


def rpart_seconds(frame, folder):
    frame.write_csv(folder / "rows.csv")
    return float(output_of("Rscript", "-e", RPART.strip().replace("\n", "; "), folder / "rows.csv"))


CONTESTS = {
    "J48": ("c4.5", {"algorithm": "c4.5"}, j48_seconds),
    "rpart": ("CART with surrogates", {"params": RPART_RULES | {"pruning": "none"}}, rpart_seconds),
}
IS_INSTALLED = {"J48": Path(WEKA).exists(), "rpart": shutil.which("Rscript")}


def contest(peer, name, frame):
    work, options, peer_seconds = CONTESTS[peer]
    ours = seconds(lambda: train(frame, target="y", validation="none", **options))
    with tempfile.TemporaryDirectory() as folder:
        report(f"{work}, {name}", ours, {peer: peer_seconds(frame, Path(folder))})


def main():
    n_rows = 20_000 if QUICK else 500_000
    frames = {"adult": adult()} if reference.IS_HERE else {}
    frames[f"{n_rows:,} x 12 mixed, 3% missing"] = mixed(n_rows)
    for peer in filter(IS_INSTALLED.get, CONTESTS):
        for name, frame in frames.items():
            contest(peer, name, frame)


if __name__ == "__main__":
    main()
