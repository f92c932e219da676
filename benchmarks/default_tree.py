"""The self-tuned default on the shared folds, beside the best tuned single tree of other programs."""

import numpy as np
from sklearn.metrics import roc_auc_score

from service.engine import train
from tests import reference

TWO_CLASS = ["german_credit", "credit_data", "lending_club", "vote", "adult"]


def folds(name):
    frame, options = reference.dataset(name)
    for fold in frame["fold"].unique().sort():
        yield frame.filter(frame["fold"] != fold), frame.filter(frame["fold"] == fold), options


def score(outputs, truth):
    """AUC for the second of two sorted classes, or RMSE."""
    if truth.dtype.is_numeric():
        return np.sqrt(np.mean((outputs - truth.to_numpy()) ** 2))
    return roc_auc_score(truth == truth.unique().sort()[1], outputs)


def cross_validate(name, **settings):
    """The mean score, and each fold's number of leaves."""
    scores, leaves = [], []
    for seen, held, options in folds(name):
        model = train(seen, validation="none", **options, **settings)
        outputs = model.predict_proba(held)[:, 1] if model.classes else model.predict(held)
        scores.append(score(outputs, held[options["target"]]))
        leaves.append(model.card()["n_leaves"])
    return np.mean(scores), leaves


def best_peer(name, metric, pick):
    results = reference.expected(name)["cv"]
    scores = {peer: result[metric] for peer, result in results.items() if metric in result}
    peer = pick(scores, key=scores.get)
    return peer, scores[peer]


def main():
    print("| Dataset | whytree | Best peer | Its score | Lead | Leaves |\n|---|---|---|---|---|---|")
    leads = []
    for name in TWO_CLASS:
        (auc, leaves), (peer, theirs) = cross_validate(name), best_peer(name, "auc", max)
        leads.append(auc - theirs)
        sizes = f"{min(leaves)} to {max(leaves)}"
        print(f"| {name} | {auc:.4f} | {peer} | {theirs:.4f} | {leads[-1]:+.4f} | {sizes} |")
    print(f"| mean | | | | {np.mean(leads):+.4f} | |")
    (rmse, leaves), (peer, theirs) = cross_validate("ames"), best_peer("ames", "rmse", min)
    print(f"| ames (RMSE) | {rmse:,.0f} | {peer} | {theirs:,.0f} | | {min(leaves)} to {max(leaves)} |")


if __name__ == "__main__":
    main()
