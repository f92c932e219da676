"""Measure a new model while its training and validation rows are at hand."""

from typing import TypeAlias, cast

import numpy as np

from service.engine.data.repeats import overlaps
from service.engine.data.sample import Sample
from service.engine.evidence import Evidence, Measured, MeasuredOn, Metrics, ScoreHistogram
from service.engine.jit import Array
from service.engine.model import Model
from service.engine.report.drift import input_counts, score_shares
from service.engine.report.fingerprint import fingerprint
from service.engine.report.metrics import Outcomes, figures, quantile_edges
from service.engine.report.out_of_fold import OutOfFold
from service.engine.report.outcomes import counted_outcomes, outcomes_of
from service.engine.report.shown import Shown, counts_of
from service.engine.report.tally import recounted

_Found: TypeAlias = dict[MeasuredOn, tuple[Outcomes, int]]  # with their rows; the most trustworthy first


def assess(
    model: Model,
    train: Sample,
    validation: Sample | None,
    out_of_fold: OutOfFold | None = None,
    *,
    out_of_bag: Array | None = None,
    fitted: Array | None = None,
) -> Evidence:
    """The arrays are outputs for the training rows: from cross-validation, from a forest's trees that did not
    see the row (NaN where there was none), and the model's own, which spare a pass over the rows."""
    shown, is_single = Shown(model), not model.predictor.is_ensemble
    found: _Found = {}
    held = None
    if validation is not None:
        held = recounted(shown.tree, validation) if is_single or model.summary else None
        found["validation"] = counted_outcomes(model, validation, held), len(validation)
    if out_of_fold is not None:
        found["cross_validation"] = outcomes_of(model, train, *out_of_fold), len(train)
    if out_of_bag is not None and (known := ~np.isnan(out_of_bag[:, 0])).any():
        found["out_of_bag"] = outcomes_of(model, train, out_of_bag)[known], int(known.sum())
    found["training"] = counted_outcomes(model, train, model.predictor.trees[0], fitted), len(train)
    # An ensemble is far surer of its training rows than of new ones, which would look like drift.
    typical, _ = found["training"] if is_single else next(iter(found.values()))
    metrics = _metrics(found)
    if validation is not None and model.options.holdout.dataset is not None:
        metrics["in_sample"] = overlaps(train, validation)
    return Evidence(
        metrics=metrics,
        fingerprint=fingerprint(train),
        scores=_histogram(typical),
        validation_nodes=counts_of(held) if held else None,
        summary_nodes=shown.count(train) if model.summary else None,
        weighted_counts=None if train.weight is None else input_counts(model.columns, train),
        out_of_fold=out_of_fold.packed() if out_of_fold else None,
    )


def _metrics(found: _Found) -> Metrics:
    first, *others = (
        Measured(measured_on=on, in_sample=on == "training", **figures(*found[on])) for on in found
    )
    metrics = cast(Metrics, first)
    for other in others:
        if other["in_sample"]:
            metrics["training"] = other
        elif other["measured_on"] == "out_of_bag":
            metrics["out_of_bag"] = other
    return metrics


def _histogram(outcomes: Outcomes) -> ScoreHistogram:
    if len(outcomes.classes) > 2:
        edges = np.arange(len(outcomes.classes) - 1.0)
    else:
        edges = quantile_edges(outcomes.score, outcomes.weight)
    return ScoreHistogram(edges=edges.tolist(), shares=score_shares(edges, outcomes).tolist())
