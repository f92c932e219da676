"""The self-tuned default on the shared folds and hmeq, beside the best tuned tree of other programs."""

import numpy as np
import pandas as pd
import polars as pl
from sklearn.metrics import roc_auc_score

from service.engine import train
from tests import reference

TWO_CLASS = ["german_credit", "credit_data", "lending_club", "hmeq", "vote", "adult"]
MODELS = {
    "The default tree": {},
    "`teacher: none`": {"params": {"teacher": "none"}},
    "`scorecard`": {"algorithm": "scorecard"},
    "`gbdt`": {"algorithm": "gbdt"},
}


def dataset(name):
    if name != "hmeq":
        return reference.dataset(name)
    frame = pl.from_pandas(pd.read_sas(reference.path("files/hmeq.sas7bdat"), encoding="utf-8"))
    folds = np.random.default_rng(0).permutation(len(frame)) % 5
    columns = {column: {"type": "categorical"} for column in ("REASON", "JOB")}
    frame = frame.with_columns(pl.col("BAD").cast(int).cast(str), fold=folds)
    return frame, {"target": "BAD", "ignore": ["fold"], "columns": columns}


def folds(frame):
    for fold in frame["fold"].unique().sort():
        yield frame.filter(frame["fold"] != fold), frame.filter(frame["fold"] == fold)


def score(outputs, truth):
    """AUC for the second of two sorted classes, or RMSE."""
    if truth.dtype.is_numeric():
        return np.sqrt(np.mean((outputs - truth.to_numpy()) ** 2))
    return roc_auc_score(truth == truth.unique().sort()[1], outputs)


def cross_validate(frame, options):
    """The mean score, and each fold's model."""
    scores, models = [], []
    for seen, held in folds(frame):
        models.append(model := train(seen, validation="none", **options))
        outputs = model.predict_proba(held)[:, 1] if model.classes else model.predict(held)
        scores.append(score(outputs, held[options["target"]]))
    return np.mean(scores), models


def flips(frame, options, n_pairs=3):
    """The share of new rows on which two models of different 80% samples disagree. Each declines a fifth."""
    shares = []
    for seen, held in folds(frame):
        for pair in range(n_pairs):
            samples = (seen.sample(fraction=0.8, seed=2 * pair + own) for own in range(2))
            models = [train(sample, validation="none", **options) for sample in samples]
            risks = [own.predict_proba(held)[:, own.target.positive_index] for own in models]
            one, other = (np.argsort(own, kind="stable").argsort() >= 0.8 * len(held) for own in risks)
            shares.append(np.mean(one != other))
    return np.mean(shares)


def with_copies(frame, options):
    """Add four noisy copies of each of the three strongest inputs: a number has 0.3 of its deviation added,
    and a tenth of a category's cells come from other rows. Also return the input that each one copies."""
    random, sources, copies = np.random.default_rng(0), {}, []
    for name in list(train(frame, algorithm="gbdt", **options).training.importances)[:3]:
        own, n_rows = frame[name], len(frame)
        for number in range(4):
            if name in options["columns"]:
                rows = np.where(random.random(n_rows) < 0.1, random.permutation(n_rows), np.arange(n_rows))
                copy = own.gather(rows)
            else:
                copy = own + 0.3 * own.std() * random.normal(size=n_rows)
            copies.append(copy.alias(f"{name} {number}"))
            sources[copies[-1].name] = name
    columns = {
        name: options["columns"][source] for name, source in sources.items() if source in options["columns"]
    }
    return frame.with_columns(copies), options | {"columns": options["columns"] | columns}, sources


def repeated_reasons(model, frame, sources):
    """The number of answers that give two versions of one input as reasons."""
    answers = (model.explain(record)["explanation"]["reasons"] for record in frame.head(500).to_dicts())
    named = [[sources.get(reason["feature"], reason["feature"]) for reason in own] for own in answers]
    return sum(len(set(own)) < len(own) for own in named)


def best_peer(name, metric, pick):
    results = reference.expected(name)["cv"]
    scores = {peer: result[metric] for peer, result in results.items() if metric in result}
    peer = pick(scores, key=scores.get)
    return peer, scores[peer]


def header(title):
    print(f"\n| {title} | {' | '.join(TWO_CLASS)} | mean |\n" + "|---" * (len(TWO_CLASS) + 2) + "|")


def row(label, figures, style=".4f"):
    print(f"| {label} | {' | '.join(f'{own:{style}}' for own in [*figures, np.mean(figures)])} |", flush=True)


def main():
    tables = [dataset(name) for name in TWO_CLASS]
    header("AUC")
    for label, settings in MODELS.items():
        row(label, [cross_validate(frame, options | settings)[0] for frame, options in tables])
    print({name: best_peer(name, "auc", max) for name in TWO_CLASS if name != "hmeq"})
    header("Decisions that flip")
    for label, settings in MODELS.items():
        row(label, [flips(frame, options | settings) for frame, options in tables], ".1%")
    header("With noisy copies")
    copied = [with_copies(*table) for table in tables]
    for label in ("The default tree", "`scorecard`"):
        results = [cross_validate(frame, options | MODELS[label]) for frame, options, _ in copied]
        row(f"{label}: AUC", [auc for auc, _ in results])
        pairs = zip(results, copied, strict=True)
        row(
            "Answers that repeat a reason",
            [repeated_reasons(models[0], own[0], own[2]) for (_, models), own in pairs],
            ".0f",
        )
    (rmse, _), (peer, theirs) = cross_validate(*dataset("ames")), best_peer("ames", "rmse", min)
    print(f"\nRMSE on ames: {rmse:,.0f}, and {theirs:,.0f} for {peer}")


if __name__ == "__main__":
    main()
