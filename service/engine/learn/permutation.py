"""Importance by permutation (Breiman 2001), which unlike gain does not favour columns with many values."""

from collections.abc import Sequence

import numpy as np

from service.engine.data.sample import Sample, weights_of
from service.engine.learn.losses import summed_error
from service.engine.learn.problem import TrainingProblem
from service.engine.tree.estimates import ranked
from service.engine.tree.predictor import Predictor

_MOST_FEATURES = 50
_MOST_ROWS = 5_000


def permutation_importances(
    problem: TrainingProblem, trials: Sequence[tuple[Sample, Predictor]], by_gain: dict[str, float]
) -> dict[str, float]:
    """The rise in Brier score or mean squared error, for the features with most gain. Each trial pairs
    held-out rows with a predictor that did not see them."""
    names = list(by_gain)[:_MOST_FEATURES]
    positions = {column.name: index for index, column in enumerate(problem.columns)}
    random = np.random.default_rng(problem.params["random_state"])
    rises, total = np.zeros(len(names)), 0.0
    for sample, predictor in trials:
        rows = random.permutation(len(sample))[: _MOST_ROWS // len(trials)]
        values, y, weight = np.asfortranarray(sample.values[rows]), sample.y[rows], weights_of(sample)[rows]
        before = summed_error(predictor.outputs(values), y, weight)
        for at, name in enumerate(names):
            column = values[:, positions[name]]
            kept = column.copy()
            random.shuffle(column)
            rises[at] += summed_error(predictor.outputs(values), y, weight) - before
            column[:] = kept
        total += weight.sum()
    return ranked(names, rises / total)
