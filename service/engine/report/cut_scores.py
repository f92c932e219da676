"""A scorecard's cut-offs, as scores. A query that compares whole points cannot round to the other side."""

import math
from bisect import bisect_left
from collections.abc import Callable

import numpy as np

from service.engine.jit import kernel
from service.engine.tree.packed import Scale, risk_of
from service.engine.tree.predictor import Predictor
from service.engine.tree.scorecard import Scorecard


def score_range(card: Scorecard) -> range:
    """Return the scores from the lowest that a record can get to the highest."""
    low, high = (sum(int(end(table.points)) for table in card.tables) for end in (np.min, np.max))
    return range(card.base_points + low, card.base_points + high + 1)


def score_of(scale: Scale, risk: float) -> int:
    """Return the score that gave this risk."""
    odds = max(1 - risk, 1e-16) / max(risk, 1e-300)
    return round(scale.base_score + scale.pdo * math.log2(odds / scale.base_odds))


def last_score_at(card: Scorecard, cutoff: float) -> int:
    """Return the highest score whose risk is at least `cutoff`."""
    return _last_score(card, lambda risk: risk >= cutoff)


def last_bad_score(card: Scorecard, predictor: Predictor) -> int:
    """Return the highest score for which the prediction is the positive class."""
    positive = card.scale.positive

    def is_bad(risk: float) -> bool:
        outputs = np.where(np.arange(2) == positive, risk, 1 - risk)
        return bool(predictor.labels(outputs[None])[0] == positive)

    return _last_score(card, is_bad)


def _last_score(card: Scorecard, holds: Callable[[float], bool]) -> int:
    """If no score's risk is high enough, return the one just below the lowest."""
    scores = score_range(card)
    return (
        scores.start - 1 + bisect_left(scores, True, key=lambda at: not holds(_risk(card.scale, float(at))))
    )


@kernel
def _risk(scale: Scale, score: float) -> float:
    """Python's own power can differ in the last bit from the compiled one, which gives the answers."""
    return risk_of(scale, score)
