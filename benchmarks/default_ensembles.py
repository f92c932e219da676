"""The default forest and boosting on the shared folds, beside scikit-learn's and LightGBM's defaults."""

import numpy as np
import polars as pl
from lightgbm import LGBMClassifier
from sklearn.ensemble import RandomForestClassifier

from benchmarks.default_tree import TWO_CLASS, cross_validate, folds, score
from tests import reference


def as_categories(frame, names):
    return frame.to_pandas().astype(dict.fromkeys(names, "category"))


def as_dummies(frame, names):
    return frame.to_dummies(names).cast(pl.Float64).to_numpy()


PEERS = {
    "gbdt": (lambda: LGBMClassifier(verbose=-1, random_state=0), as_categories),
    "random_forest": (lambda: RandomForestClassifier(n_jobs=-1, random_state=0), as_dummies),
}


def peer_auc(name, make, encode):
    frame, options = reference.dataset(name)
    inputs, y = (
        encode(frame.drop(options["target"], "fold"), list(options["columns"])),
        frame[options["target"]],
    )
    scores = []
    for _, held, _ in folds(name):
        is_held = (frame["fold"] == held["fold"][0]).to_numpy()
        model = make().fit(inputs[~is_held], y.to_numpy()[~is_held])
        scores.append(score(model.predict_proba(inputs[is_held])[:, 1], held[options["target"]]))
    return np.mean(scores)


def main():
    print(f"| AUC | {' | '.join(TWO_CLASS)} | mean |\n" + "|---" * (len(TWO_CLASS) + 2) + "|")
    for algorithm, (make, encode) in PEERS.items():
        rows = {
            f"`{algorithm}`": [cross_validate(name, algorithm=algorithm)[0] for name in TWO_CLASS],
            type(make()).__name__: [peer_auc(name, make, encode) for name in TWO_CLASS],
        }
        for label, scores in rows.items():
            print(
                f"| {label} | {' | '.join(f'{auc:.4f}' for auc in [*scores, np.mean(scores)])} |", flush=True
            )


if __name__ == "__main__":
    main()
