"""Boost a scorecard: in each round, every input in turn is fitted to what the others leave unexplained.

First the inputs are chosen that are proven to add to the others. But a few rows cannot say which of two
related inputs deserves the credit, and it is safer to split it. So the inputs that predict when alone then
join them, and each is drawn towards the effect that it has alone. The more rows, the less that matters.
"""

import heapq
import math
from collections.abc import Callable

import numpy as np

from service.engine.jit import Array
from service.engine.learn.problem import Report
from service.engine.learn.scorecard.merging import LEAST_VARIANCE
from service.engine.learn.scorecard.term import Proposal, Term
from service.engine.tree.additive import AdditiveRows

_CHOOSING_ROUNDS, _SHARING_ROUNDS = 4, 8
_SETTLED = 0.1  # the chi-squared of a round's largest step
_LONGEST_STEP, _MOST_STEPS = 1.0, 8  # A longer Newton step may overshoot, so it is taken in parts.
# Noise has evidence of 0.5 once in 25, and half as often for each 1 more. The evidence that an input needs
# falls to 0 as more are kept, since a false table becomes an applicant's reason only among a few true ones.
_EVIDENCE, _MANY_INPUTS = 4.0, 10
# The further evidence that an input needs against a near copy: to replace it, or to be kept beside it.
_TO_REPLACE, _TO_REPLACE_TYPICAL, _TO_JOIN = 2.0, 6.0, 8.0
_WORTH_A_TABLE = 0.004  # the variance of log-odds that an unproven input needs: some 2 points each way
_TRUST = 2 / 3  # Inputs keep unequal shares of their effects, so less than the usual share is expected.
_BIN_FROM = 0.03  # the chi-squared that a further bin must be worth, once an input is known to matter


class Booster:
    def __init__(self, rows: AdditiveRows, terms: list[Term]) -> None:
        self._rows, self._terms = rows, terms
        self._usable = [feature for feature, term in enumerate(terms) if term.is_usable]
        self._n_tests = len(self._usable)  # A group of near copies is one test.
        self._similar: dict[int, list[int]] = {}
        self.kept: list[int] = []  # in the order in which they came in

    def fit(self, find_groups: Callable[[list[int]], list[list[int]]], report: Report) -> None:
        """`find_groups` groups the near copies among some inputs, each with its most typical member first."""
        alone = self._proposals()
        groups = find_groups(sorted(alone, key=lambda feature: -alone[feature].evidence)) if alone else []
        self._similar = {feature: group for group in groups for feature in group}
        self._n_tests -= len(self._similar) - len(groups)
        self._admit(alone)
        for done in range(_CHOOSING_ROUNDS if self.kept else 0):
            report(done / (_CHOOSING_ROUNDS + _SHARING_ROUNDS))
            if not self._choose_again():
                break
        proven = set(self.kept)
        self.kept += self._related(alone)
        self._expect(alone)
        for done in range(_SHARING_ROUNDS):
            report((_CHOOSING_ROUNDS + done) / (_CHOOSING_ROUNDS + _SHARING_ROUNDS))
            if not self._share(proven):
                break

    def merge(self, feature: int, most_bins: int, point: float) -> Array:
        """Fit an input once more, as a table. Return the bin of each of its ordinary fine bins."""
        bins, values = self._terms[feature].merged(self._propose(feature), most_bins, point, _BIN_FROM)
        self._move(feature, values)
        return bins

    def _proposals(self) -> dict[int, Proposal]:
        """Return a proposal for each input that is not kept."""
        others = sorted(set(self._usable) - set(self.kept))
        return dict(zip(others, self._rows.map_tables(self._propose, others), strict=True))

    def _choose_again(self) -> bool:
        """Test each input beside those that are now kept. Return whether that changed them."""
        before = list(self.kept)
        for feature in reversed(before):
            proposal = self._propose(feature)
            if self._is_worth_keeping(feature, proposal):
                self._step(feature, proposal)
            else:
                self._drop(feature, proposal)
        for feature in [feature for feature in self.kept if feature in self._similar]:
            self._try_copies(feature)
        self._admit(self._proposals())
        return self.kept != before

    def _related(self, alone: dict[int, Proposal]) -> list[int]:
        """List the other inputs that are no noise, since they predict when alone. A group has one at most."""
        tested = [feature for feature in alone if self._similar.get(feature, [feature])[0] == feature]
        tested.sort(key=lambda feature: -alone[feature].evidence)
        while tested and alone[tested[-1]].evidence <= self._needed(len(tested)):
            tested.pop()
        return [own for own in tested if set(self.kept).isdisjoint(self._similar.get(own, [own]))]

    def _expect(self, alone: dict[int, Proposal]) -> None:
        """Expect every kept input to have the same share of the effect that it has alone."""
        # One Newton step overshoots far where an outcome is rare, and arcsinh undoes most of that.
        effects = {own: alone[own].centred(np.arcsinh(alone[own].effect)) for own in self.kept}
        pulls = {feature: alone[feature].precision * effect for feature, effect in effects.items()}
        found = sum(pull @ self._terms[feature].values for feature, pull in pulls.items())
        whole = sum(pull @ effects[feature] for feature, pull in pulls.items())
        for feature, effect in effects.items():
            self._terms[feature].expected = _TRUST * min(max(found / (whole or 1), 0), 1) * effect

    def _share(self, proven: set[int]) -> bool:
        """Fit each kept input again. Return whether any of them moved."""
        has_moved = False
        for feature in self.kept[::-1]:
            term, proposal = self._terms[feature], self._propose(feature)
            before, precision = term.values, proposal.precision
            matters = precision @ proposal.effect**2 > _WORTH_A_TABLE * precision.sum()
            agrees = (precision * proposal.centred(proposal.estimates)) @ term.expected > 0
            if feature in proven or (matters and agrees):
                self._step(feature, proposal)
            else:
                self._drop(feature, proposal)
            has_moved |= bool(precision @ (term.values - before) ** 2 > _SETTLED)
        return has_moved

    def _admit(self, proposals: dict[int, Proposal]) -> None:
        """Take the best first. Evidence seldom grows as others come in, so only the top is measured again."""
        queue = sorted((-proposal.evidence, feature) for feature, proposal in proposals.items())
        while queue and -queue[0][0] > 0:
            _, feature = heapq.heappop(queue)
            proposal = self._propose(feature)
            if queue and proposal.evidence < -queue[0][0]:
                heapq.heappush(queue, (-proposal.evidence, feature))
            elif self._is_worth_keeping(feature, proposal):
                self.kept.append(feature)
                self._step(feature, proposal)

    def _try_copies(self, feature: int) -> None:
        """Once the other inputs are in, another member of its group may prove clearly better."""
        self._clear(feature, self._propose(feature))
        group = self._similar[feature]
        proposals = {own: self._propose(own) for own in group if own == feature or own not in self.kept}
        # The lead that the luckiest copy has by chance grows as the root of the evidence.
        luck = 2 * math.sqrt(max(proposals[feature].evidence, 0))
        leads = {feature: _TO_REPLACE, group[0]: _TO_REPLACE_TYPICAL + luck}
        best = max(proposals, key=lambda own: proposals[own].evidence + leads.get(own, 0))
        self.kept[self.kept.index(feature)] = best
        self._step(best, proposals[best])

    def _clear(self, feature: int, proposal: Proposal) -> None:
        values = self._terms[feature].values
        self._move(feature, np.full(len(values), np.average(values, weights=proposal.precision)))

    def _drop(self, feature: int, proposal: Proposal) -> None:
        self.kept.remove(feature)
        self._clear(feature, proposal)

    def _needed(self, n_kept: int) -> float:
        """The fewer inputs are kept, the more each must show, as in Benjamini and Hochberg (1995)."""
        return _EVIDENCE * max(1 - n_kept / _MANY_INPUTS, 0) + math.log2(max(self._n_tests / n_kept, 1))

    def _is_worth_keeping(self, feature: int, proposal: Proposal) -> bool:
        needed = self._needed(len(self.kept) + (feature not in self.kept))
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
