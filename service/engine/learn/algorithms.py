"""Each algorithm: how it splits and how it is fitted. Its parameters are in `engine/params.py`."""

from collections.abc import Callable
from dataclasses import dataclass

from service.engine.learn.boosting import fit_boosted
from service.engine.learn.forest import fit_forest
from service.engine.learn.grower.grower import BINARY, C45, ID3, Splitter
from service.engine.learn.problem import Fit, Report, TrainingProblem
from service.engine.learn.single import fit_tree


@dataclass(frozen=True)
class Algorithm:
    splitter: Splitter
    fit: Callable[[TrainingProblem, Report], Fit]


ALGORITHMS = {
    "cart": Algorithm(BINARY, fit_tree),
    "c4.5": Algorithm(C45, fit_tree),
    "id3": Algorithm(ID3, fit_tree),
    "random_forest": Algorithm(BINARY, fit_forest),
    "gbdt": Algorithm(BINARY, fit_boosted),
}
