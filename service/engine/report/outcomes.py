"""A model's answers on labelled rows."""

from dataclasses import replace

import numpy as np

from service.engine.data.sample import Sample
from service.engine.jit import Array
from service.engine.model import Model
from service.engine.report.metrics import Outcomes
from service.engine.report.tally import weights_of
from service.engine.tree.nodes import Tree


def outcomes_of(
    model: Model, sample: Sample, outputs: Array | None = None, folds: Array | None = None
) -> Outcomes:
    """`outputs` are the model's own on these rows, unless given."""
    outputs = model.predictor.outputs(sample.values) if outputs is None else outputs
    return replace(_outcomes(model, outputs, sample.y, weights_of(sample)), folds=folds)


def counted_outcomes(
    model: Model, sample: Sample, counted: Tree | None, outputs: Array | None = None
) -> Outcomes:
    """The same, from the leaves alone where the model's tree has `counted` each of these rows in one."""
    if (
        counted is None
        or model.predictor.is_ensemble
        or not model.target.classes
        or counted.is_fractional.any()
    ):
        return outcomes_of(model, sample, outputs)
    leaves = np.flatnonzero(counted.is_leaf)
    if counted.nodes["samples"][leaves].sum() != len(sample):
        return outcomes_of(model, sample, outputs)
    places, actual = np.nonzero(counted.totals[leaves])
    return _outcomes(model, counted.output[leaves[places]], actual, counted.totals[leaves[places], actual])


def _outcomes(model: Model, outputs: Array, actual: Array, weight: Array) -> Outcomes:
    classes = model.target.classes
    predicted = model.predictor.labels(outputs) if classes else outputs[:, 0]
    return Outcomes(outputs, predicted, actual, weight, classes, model.target.positive_index)
