"""Each algorithm: how it splits and how it is fitted. Its parameters are in `engine/params.py`."""

from collections.abc import Callable
from dataclasses import dataclass

from service.engine.learn.boosting import fit_boosted
from service.engine.learn.forest import fit_forest
from service.engine.learn.grower.state import BINARY, EVERY_VALUE, GAIN_RATIO
from service.engine.learn.problem import Fit, Problem, Report
from service.engine.learn.single import fit_tree


@dataclass(frozen=True)
class Algorithm:
    style: int
    fit: Callable[[Problem, Report], Fit]


ALGORITHMS = {
    "cart": Algorithm(BINARY, fit_tree),
    "c4.5": Algorithm(GAIN_RATIO, fit_tree),
    "id3": Algorithm(EVERY_VALUE, fit_tree),
    "random_forest": Algorithm(BINARY, fit_forest),
    "gbdt": Algorithm(BINARY, fit_boosted),
}
