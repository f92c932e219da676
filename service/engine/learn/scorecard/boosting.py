"""Boost a scorecard: in each round, every input in turn is fitted to what the others leave unexplained."""

import heapq
import math
from collections.abc import Callable

import numpy as np

from service.engine.jit import Array, in_threads
from service.engine.learn.problem import Report
from service.engine.learn.scorecard.merging import LEAST_VARIANCE
from service.engine.learn.scorecard.term import Proposal, Term
from service.engine.tree.additive import BinnedRows

_MOST_ROUNDS, _CHOOSING_ROUNDS = 12, 5
_SETTLED = 0.1  # the chi-squared of a round's largest step
_LONGEST_STEP, _MOST_STEPS = 1.0, 8  # A longer Newton step may overshoot, so it is taken in parts.
# The evidence that an input needs. Noise reaches it once in 25, and half as often for each 1 more.
_EVIDENCE = 0.5
# The further evidence that an input needs against a near copy: to replace it, or to be kept beside it.
_TO_REPLACE, _TO_REPLACE_TYPICAL, _TO_JOIN = 2.0, 6.0, 8.0
_THREADS_FROM = 10_000  # rows


class Booster:
    def __init__(self, rows: BinnedRows, terms: list[Term]) -> None:
        self._rows, self._terms = rows, terms
        self._usable = [feature for feature, term in enumerate(terms) if term.is_usable]
        self._n_tests = len(self._usable)  # A group of near copies is one test.
        self._similar: dict[int, list[int]] = {}
        self.kept: list[int] = []  # in the order in which they came in

    def fit(self, find_groups: Callable[[list[int]], list[list[int]]], report: Report) -> None:
        """`find_groups` groups the near copies among some inputs, each with its most typical member first."""
        for done in range(_MOST_ROUNDS if self._usable else 0):
            before = list(self.kept)
            largest = max((self._refit(feature) for feature in reversed(before)), default=0.0)
            if done < _CHOOSING_ROUNDS:
                for feature in [feature for feature in self.kept if feature in self._similar]:
                    self._try_copies(feature)
                queue = self._candidates()
                if not done:
                    groups = find_groups([feature for _, feature in queue])
                    self._similar = {feature: group for group in groups for feature in group}
                    self._n_tests -= len(self._similar) - len(groups)
                self._admit(queue)
            report((done + 1) / _MOST_ROUNDS)
            if self.kept == before and largest < _SETTLED:
                break

    def merge(self, feature: int, most_bins: int, point: float) -> Array:
        """Fit an input once more, as a table. Return the bin of each of its ordinary fine bins."""
        bins, values = self._terms[feature].merged(self._propose(feature), most_bins, point)
        self._move(feature, values)
        return bins

    def _candidates(self) -> list[tuple[float, int]]:
        """List the inputs that are not kept, each after its negated evidence, strongest first."""
        others = sorted(set(self._usable) - set(self.kept))
        spread = in_threads if len(self._rows.y) >= _THREADS_FROM else map
        proposals = spread(self._propose, others)
        return sorted((-own.evidence, feature) for own, feature in zip(proposals, others, strict=True))

    def _admit(self, queue: list[tuple[float, int]]) -> None:
        """Take the best first. Evidence seldom grows as others come in, so only the top is measured again."""
        while queue and -queue[0][0] > _EVIDENCE:
            _, feature = heapq.heappop(queue)
            proposal = self._propose(feature)
            if queue and proposal.evidence < -queue[0][0]:
                heapq.heappush(queue, (-proposal.evidence, feature))
            elif self._is_worth_keeping(feature, proposal):
                self.kept.append(feature)
                self._step(feature, proposal)

    def _refit(self, feature: int) -> float:
        """Return the chi-squared of the step."""
        proposal, values = self._propose(feature), self._terms[feature].values
        if self._is_worth_keeping(feature, proposal):
            self._step(feature, proposal)
        else:
            self.kept.remove(feature)
            self._clear(feature, proposal)
        return float((proposal.precision * (self._terms[feature].values - values) ** 2).sum())

    def _try_copies(self, feature: int) -> None:
        """Once the other inputs are in, another member of its group may prove clearly better."""
        self._clear(feature, self._propose(feature))
        group = self._similar[feature]
        proposals = {own: self._propose(own) for own in group if own == feature or own not in self.kept}
        leads = {feature: _TO_REPLACE, group[0]: _TO_REPLACE_TYPICAL}
        best = max(proposals, key=lambda own: proposals[own].evidence + leads.get(own, 0))
        self.kept[self.kept.index(feature)] = best
        self._step(best, proposals[best])

    def _clear(self, feature: int, proposal: Proposal) -> None:
        values = self._terms[feature].values
        self._move(feature, np.full(len(values), np.average(values, weights=proposal.precision)))

    def _is_worth_keeping(self, feature: int, proposal: Proposal) -> bool:
        """The fewer inputs are kept, the more each must show, as in Benjamini and Hochberg (1995)."""
        n_kept = len(self.kept) + (feature not in self.kept)
        needed = _EVIDENCE + math.log2(max(self._n_tests / n_kept, 1))
        needed += LEAST_VARIANCE * proposal.precision.sum()
        similar = self._similar.get(feature, [])
        first = next((other for other in self.kept if other in similar), feature)
        return bool(proposal.evidence > needed + _TO_JOIN * (first != feature))

    def _step(self, feature: int, proposal: Proposal) -> None:
        for _ in range(_MOST_STEPS):
            values = self._terms[feature].values
            longest = np.abs(proposal.values - values).max()
            self._move(feature, values + (proposal.values - values) / max(longest / _LONGEST_STEP, 1))
            if longest <= _LONGEST_STEP:
                break
            proposal = self._propose(feature)

    def _propose(self, feature: int) -> Proposal:
        return self._terms[feature].propose(self._rows.histogram(feature))

    def _move(self, feature: int, values: Array) -> None:
        self._rows.add(feature, values - self._terms[feature].values)
        self._terms[feature].values = values
