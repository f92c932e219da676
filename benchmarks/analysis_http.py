"""What the service adds to each analysis: a job with its download, beside the same work in this process.

The table is already uploaded, as it is already in memory here.
"""

import io
import tempfile
from pathlib import Path

import polars as pl

from benchmarks.harness import QUICK, compare
from benchmarks.tables import table
from service.client import Client
from service.engine import Model, mine_rules, screen, validation_report
from service.engine.report.evaluate import EvaluateOptions, evaluate_with_differences
from service.engine.report.score import ScoreOptions, score, write_scores
from tests.servers import ADMIN_KEY, Server

SHAPES = [(5_000, 20)] if QUICK else [(5_000, 20), (200_000, 50)]
ASKED = {"target": "y", "positive_class": 1}
PROFIT = {"profit": {"good": 1.0, "bad": -1.0}}
EXPLAINED = {"reason_texts": True, "contributions": True}


def measure(client, n_rows, n_columns):
    frame, name = pl.DataFrame(table(n_rows, n_columns).frame()), f"rows{n_rows}"
    frame.write_parquet(file := io.BytesIO())
    dataset = client.upload(file.getvalue()).id
    client.train(name, dataset=dataset, params={"max_depth": 6}, policy={"decline": 0.5}, **ASKED).result()
    second = client.revise(name, policy={"decline": 0.6}).model
    model, other = (Model.from_json(client.export(ref)) for ref in (name, second))

    def time(work, start, here, format=None):
        def served():
            job = start()
            job.result()
            if format:
                client.output(job.id, io.BytesIO(), format)

        compare(f"{work} over HTTP, {n_rows:,} x {n_columns}", served, {"whytree in Python": here})

    time("Screen", lambda: client.screen(dataset, **ASKED), lambda: screen(frame, **ASKED))
    time("Mine rules", lambda: client.mine_rules(dataset, **ASKED), lambda: mine_rules(frame, **ASKED))
    time(
        "Compare two versions",
        lambda: client.evaluate(name, dataset, against=second, **PROFIT),
        lambda: evaluate_with_differences(model, frame, EvaluateOptions(**PROFIT), other)[1].write_csv(),
        "csv",
    )
    time("Report", lambda: client.report(name, dataset), lambda: validation_report(model, frame), "xlsx")
    format = "xlsx" if n_rows < 10_000 else "csv"
    time(
        f"Score with texts and contributions into {format.upper()}",
        lambda: client.score(name, dataset, **EXPLAINED),
        lambda: write_scores(score(model, frame, ScoreOptions(**EXPLAINED)), io.BytesIO(), format),
        format,
    )


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(Path(folder)) as server,
        Client(server.url, ADMIN_KEY) as client,
    ):
        for shape in SHAPES:
            measure(client, *shape)
