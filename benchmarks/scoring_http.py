"""From a CSV file to a CSV of risks and reasons: over HTTP, beside pandas + scikit-learn + shap in a script.

Ours includes the upload, storing the dataset and the scores, and the download. Ours also has each row's rule.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import shap
from sklearn.tree import DecisionTreeClassifier

from benchmarks.harness import QUICK, report, seconds
from benchmarks.tables import table
from service.client import Client
from tests.servers import ADMIN_KEY, Server

N_ROWS, N_TRAINING, DEPTH = 20_000 if QUICK else 1_000_000, 50_000, 8


def by_script(tree, source, target):
    frame = pd.read_csv(source)
    inputs = frame[tree.feature_names_in_]
    risk = tree.predict_proba(inputs)[:, 1]
    contributions = shap.TreeExplainer(tree).shap_values(inputs, check_additivity=False)[:, :, 1]
    order = np.argsort(-contributions, axis=1)[:, :4]
    reasons = np.where(np.take_along_axis(contributions, order, 1) > 0, tree.feature_names_in_[order], None)
    decision = np.select([risk >= 0.6, risk >= 0.4], ["decline", "review"], "approve")
    scores = {"id": frame["id"], "prediction": (risk > 0.5).astype(int), "risk": risk, "decision": decision}
    scores |= {f"reason_{place + 1}": reasons[:, place] for place in range(4)}
    pd.DataFrame(scores).to_csv(target, index=False)


def by_service(client, source, target):
    job = client.score("big", client.upload(source).id, keep=["id"])
    assert job.result().rows == N_ROWS
    with target.open("wb") as file:
        client.output(job.id, file)


def main(folder):
    data, new = table(N_TRAINING + N_ROWS, 20).split(N_TRAINING)
    source, target = folder / "applications.csv", folder / "scores.csv"
    pl.DataFrame(new.values.round(4), new.names).with_row_index("id").write_csv(source)
    with Server(folder) as server, Client(server.url, ADMIN_KEY) as client:
        client.train(
            "big",
            file=pl.DataFrame(data.frame()).write_csv().encode(),
            target="y",
            positive_class=1,
            params={"max_depth": DEPTH, "pruning": "none"},
            validation="none",
            policy={"review": 0.4, "decline": 0.6},
        ).result()
        ours = seconds(lambda: by_service(client, source, target), budget=10, most=2)
    tree = DecisionTreeClassifier(max_depth=DEPTH).fit(pd.DataFrame(data.values, columns=data.names), data.y)
    theirs = seconds(lambda: by_script(tree, source, target))
    work = f"Score {N_ROWS:,} x 20 with reasons, file to file over HTTP, depth {DEPTH}"
    report(work, ours, {"pandas + scikit-learn + shap": theirs})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
