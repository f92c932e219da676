"""How outcomes change along the risk scale: bands, and the curve that a cut-off is picked from."""

import numpy as np
from pydantic import Field

from service.engine.evidence import Result
from service.engine.jit import Array
from service.engine.report.metrics import Outcomes, quantile_edges, ratio

_MOST_CUTOFFS = 200


class Band(Result):
    """Rows of like risk, the riskiest first. Rows of one risk are never parted, so shares can be uneven."""

    low: float
    high: float
    rows: int
    share: float
    mean_risk: float
    bad_rate: float = Field(description="Close to `mean_risk` if the model is calibrated.")
    lift: float | None = Field(description="The bad rate over that of all rows.")
    bad_captured: float | None = Field(description="The share of all bad outcomes in this band or a riskier.")


class Cutoff(Result):
    """What declining every row with `risk >= cutoff` would do. The two last fields are a point of the ROC."""

    cutoff: float | None = Field(description="Null in the last entry, which approves every row.")
    approval_rate: float
    bad_rate: float | None = Field(description="Among the approved that have a label.")
    bad_declined: float | None = Field(description="The true positive rate.")
    good_declined: float | None = Field(description="The false positive rate.")


def bands(outcomes: Outcomes) -> list[Band]:
    risks, good, bad = outcomes.ranking
    edges = quantile_edges(risks, good + bad)
    rows = np.bincount(np.searchsorted(edges, outcomes.score))
    ends = np.append(np.searchsorted(risks, edges, "right"), len(risks))
    all_weight, all_bad = (good + bad).sum(), bad.sum()
    found = []
    for start, end, count in zip([0, *ends[:-1]], ends, rows, strict=True):
        weight = good[start:end] + bad[start:end]
        bad_rate = bad[start:end].sum() / weight.sum()
        band = Band(
            low=risks[start],
            high=risks[end - 1],
            rows=count,
            share=weight.sum() / all_weight,
            mean_risk=np.average(risks[start:end], weights=weight),
            bad_rate=bad_rate,
            lift=ratio(bad_rate, all_bad / all_weight),
            bad_captured=ratio(bad[start:].sum(), all_bad),
        )
        found.append(band)
    return found[::-1]


def cutoffs(outcomes: Outcomes) -> list[Cutoff]:
    """From approving no row to approving all: at every distinct risk, or evenly spread if there are many."""
    (risks, others, all_bad), known = outcomes.ranking, outcomes.labelled.ranking
    below = np.append(np.searchsorted(known.risks, risks), len(known.risks))
    good, bad = (np.append(0, np.cumsum(side))[below] for side in known[1:])  # approved at each cut-off
    approved = np.append(0, np.cumsum(others + all_bad))
    return [
        Cutoff(
            cutoff=risks[at] if at < len(risks) else None,
            approval_rate=approved[at] / approved[-1],
            bad_rate=ratio(bad[at], good[at] + bad[at]),
            bad_declined=ratio(bad[-1] - bad[at], bad[-1]),
            good_declined=ratio(good[-1] - good[at], good[-1]),
        )
        for at in _spread(approved)
    ]


def _spread(rising: Array) -> Array:
    if len(rising) <= _MOST_CUTOFFS:
        return np.arange(len(rising))
    evenly = np.searchsorted(rising, np.linspace(0, rising[-1], _MOST_CUTOFFS, endpoint=False))
    return np.unique(np.append(evenly, len(rising) - 1))
