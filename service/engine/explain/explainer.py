"""All that can be found out about encoded rows: their figures, paths, reasons and counterfactuals."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from service.engine.data.column import Column
from service.engine.data.target import Target
from service.engine.explain.counterfactual import Counterfactuals
from service.engine.explain.findings import Findings, Terms, blank_findings, examine
from service.engine.explain.paths import Paths
from service.engine.explain.policy import cutoffs, reviews_unfamiliar
from service.engine.explain.profiles import Profiles
from service.engine.explain.reasons import Reasons
from service.engine.explain.tour import build_tour
from service.engine.explain.verdicts import class_keys
from service.engine.explain.warnings import limits_of
from service.engine.jit import Array, Bound, in_threads
from service.engine.options import Policy
from service.engine.tree.nodes import Tree
from service.engine.tree.predictor import Predictor
from service.errors import Invalid

_BLOCK_NODES = 1 << 20  # A thread's share of a batch: a few milliseconds of work.


class Summary(NamedTuple):
    """A shallow tree fitted to an ensemble's outputs, and its R² against them."""

    tree: Tree
    fidelity: float


class Explainer:
    def __init__(
        self,
        columns: Sequence[Column],
        target: Target,
        predictor: Predictor,
        policy: Policy | None,
        summary: Summary | None,
        profiles: Profiles,
    ) -> None:
        self.predictor, self.summary = predictor, summary
        self._columns, self._classes = columns, class_keys(target)
        packed = predictor.packed
        visits = len(packed.roots) * packed.most_visits, len(packed.nodes)  # without contributions, and with
        self._blocks = [_BLOCK_NODES // (count + len(columns)) + 1 for count in visits]
        self.reasons = Reasons(columns, target, packed, profiles)
        self._terms = Terms(
            limits_of(columns),
            self.reasons.grounds,
            build_tour(packed, len(predictor.features)),
            predictor.n_outputs,
            -1 if target.positive_index is None else target.positive_index,
            *cutoffs(policy),
            reviews_unfamiliar(policy),
        )
        self._examine = Bound(examine, packed, self._terms)

    @cached_property
    def paths(self) -> Paths:
        """Through the model's one tree, or an ensemble's summary tree."""
        if not self.predictor.is_ensemble:
            return Paths(self.predictor, self._columns, self._classes)
        if self.summary is None:
            detail = "This ensemble has no summary tree. Ask for `reasons` or `contributions`."
            raise Invalid("no_summary_tree", detail, field="explain")
        return Paths(Predictor([self.summary.tree]), self._columns, self._classes)

    @cached_property
    def counterfactuals(self) -> Counterfactuals:
        if self.predictor.is_ensemble or not self._classes:
            detail = "A counterfactual needs a single tree that predicts classes. Ask for `reasons`."
        elif not any(column.mutable for column in self._columns):
            detail = (
                "A counterfactual needs a feature that it may change. Revise the model with a `mutable` one."
            )
        else:
            return Counterfactuals(self.predictor.trees[0], self._columns, self._terms)
        raise Invalid("no_counterfactual", detail, field="explain")

    def examine(self, rows: Array, max_reasons: int = 0, contributions: bool = False) -> Findings:
        """The figures behind the answers to encoded rows, as arrays."""
        found = blank_findings(len(rows), self._terms, max_reasons, contributions)
        size = self._blocks[bool(max_reasons or contributions)]

        def fill(start: int) -> None:
            part = Findings._make(array[start : start + size] for array in found)
            self._examine(np.array(rows[start : start + size], float, order="C"), part)

        if len(rows) <= size:
            self._examine(np.array(rows, float, order="C"), found)
        else:
            in_threads(fill, range(0, len(rows), size))
        return found
