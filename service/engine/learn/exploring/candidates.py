"""The rules worth counting: single cuts of each column, and the paths of many shallow trees."""

import math
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from service.engine.data.target import Target
from service.engine.jit import Array
from service.engine.learn.exploring.population import Population
from service.engine.learn.forest import fit_forest
from service.engine.learn.problem import Report
from service.engine.learn.scorecard.fine import FineBins
from service.engine.learn.training import ALGORITHMS, build_problem
from service.engine.options import Params, TrainOptions
from service.engine.report.exploring import MiningOptions
from service.engine.sampling import systematic_sample
from service.engine.tree.additive import TOTAL, WEIGHT
from service.engine.tree.conditions import NOTHING, NULL, Condition, entry_condition
from service.engine.tree.nodes import Tree

_TREES = 100
_TREE_ROWS, _TREE_BADS = 30_000, 1_500  # The trees see a sample that has at least this many of each.
_MOST_LEVELS = 20  # in a list, which people must read
_INDEPENDENT_CUTS = 10  # Neighbouring cuts select nearly the same rows, so a column offers about this many.
_SHORTFALL = 0.75  # A node with this share of `min_lift` may have a part that reaches it.


class Clause(NamedTuple):
    """One comparison: a bound, a list of levels, a special code, `is missing` or `is present`."""

    feature: int
    condition: Condition


class Candidates:
    """A rule is a tuple of ascending positions in `clauses`. Every subset of a rule is listed too."""

    def __init__(self, population: Population, options: MiningOptions) -> None:
        self._population, self._options = population, options
        self.rows, self._fine = population.binned()
        self._effects = [population.design_effect(self.rows, at) for at in range(len(self._fine))]
        self.clauses: dict[Clause, int] = {}
        self.rules: dict[tuple[int, ...], None] = {(): None}

    def penalty(self, clause: Clause) -> float:
        """Return the chi-squared that chance gives the best of all the clauses like this one."""
        fine, n_listed = self._fine[clause.feature], len(clause.condition.accepted)
        if not fine.column.is_ordered:
            choices = math.comb(len(fine.levels), n_listed)
        elif clause.condition in (NULL, Condition()):
            choices = 1
        else:
            choices = min(2 * len(fine.cuts) + 1, _INDEPENDENT_CUTS)
        choices *= self._population.n_items.get(fine.column.source, 1)
        return 2 * math.log(2 * choices * len(self._fine)) * self._effects[clause.feature]

    def add_cuts(self) -> None:
        for feature, fine in enumerate(self._fine):
            counts = self.rows.counts(feature)
            is_risky = counts[TOTAL] >= self._options.min_lift * self.rows.rate * counts[WEIGHT]
            codes = [] if fine.column.type == "categorical" else sorted(fine.column.special)
            apart = [NULL, *(_one_of([code]) for code in codes)]
            found = [own for place, own in enumerate(apart) if is_risky[place] and counts[WEIGHT, place]]
            found += [Condition()] * bool(counts[WEIGHT, 0])
            for condition in (*found, *self._tails(fine, counts[:, fine.n_further :])):
                self._add([Clause(feature, condition)])

    def _tails(self, fine: FineBins, counts: Array) -> Iterator[Condition]:
        """Yield the ends of a range, and the riskiest levels, that are large and risky enough."""
        options, least = self._options, self._options.min_hit_rate * self.rows.weight.sum()

        def lengths(order: Array) -> list[int]:
            weight, bad = counts[WEIGHT, order].cumsum(), counts[TOTAL, order].cumsum()
            is_worth = (weight >= least) & (bad >= options.min_lift * self.rows.rate * weight)
            return [length + 1 for length in np.flatnonzero(is_worth).tolist()]

        places = np.arange(counts.shape[1])
        if not fine.column.is_ordered:
            # One more row of average risk keeps a level with no weight from being divided by it.
            unit = self.rows.weight.mean()
            order = np.argsort(
                -(counts[TOTAL] + self.rows.rate * unit) / (counts[WEIGHT] + unit), kind="stable"
            )
            order = order[:_MOST_LEVELS]
            yield from (_one_of(fine.levels[order[:length]].tolist()) for length in lengths(order))
            yield from (_one_of([fine.levels[place]]) for place in order if lengths(places[[place]]))
            return
        if fine.column.monotone != "increasing":
            yield from (Condition(high=fine.cuts.item(length - 1)) for length in lengths(places[:-1]))
        if fine.column.monotone != "decreasing":
            yield from (Condition(low=fine.cuts.item(-length)) for length in lengths(places[:0:-1]))

    def add_paths(self, report: Report) -> None:
        for tree in self._forest(report):
            rates = tree.totals[:, 1] / np.maximum(tree.nodes["weight"], 1e-300)
            paths: list[list[list[Clause]]] = [[]]  # Each step has the clauses that it joins with `or`.
            for node in range(1, len(tree.nodes)):
                paths.append(
                    [*paths[tree.parents[node]], list(self._alternatives(*entry_condition(tree, node)))]
                )
                if rates[node] >= _SHORTFALL * self._options.min_lift * rates[0]:
                    for clauses in product(*paths[node]):
                        self._add(list(clauses))

    def _forest(self, report: Report) -> list[Tree]:
        """Grow on the top of each value's fine bin, so that every threshold lies just above a short cut."""
        population, options = self._population, self._options
        most = max(_TREE_ROWS, math.ceil(_TREE_BADS / population.train.y.mean()))
        rows = systematic_sample(len(population.train), most)
        sample = deepcopy(population.train.at(rows))
        for at, fine in enumerate(self._fine):
            if fine.column.type != "categorical":
                last = math.nextafter(fine.cuts.max(initial=fine.column.high or 0), math.inf)
                tops = np.array([math.nan, *sorted(fine.column.special), *fine.cuts, last])
                sample.values[:, at] = tops[self.rows.bins[at, rows]]
        params = Params(
            n_estimators=_TREES,
            max_depth=options.max_conditions,
            max_features=min(max(math.ceil(2 * math.sqrt(len(self._fine))), 1), max(len(self._fine) // 2, 1)),
            min_samples_leaf=max(math.ceil(min(options.min_hit_rate, 0.05) * len(rows) / 2), 5),
        )
        target = Target(
            name=population.options.target, task="classification", classes=[0, 1], positive_class=1
        )
        problem = build_problem(
            replace(population.prepared, target=target, train=sample),
            TrainOptions(target=target.name, algorithm="random_forest", params=params),
            ALGORITHMS["random_forest"],
        )
        return list(fit_forest(problem, report).predictor.trees)

    def _alternatives(self, feature: int, branch: Condition) -> Iterator[Clause]:
        """Part a branch into single comparisons. A list names only common levels, and so never a new one."""
        fine = self._fine[feature]
        column = fine.column
        found = [NULL] * (branch.missing and column.missing_rate > 0)
        if column.type == "categorical":
            common = range(len(column.levels)) if column.is_ordered else fine.levels.tolist()
            levels = [level for level in common if branch.admits(level)]
            found += [_one_of(levels)] * (0 < len(levels) <= _MOST_LEVELS)
        else:
            found += [_one_of([code]) for code in column.special if branch.admits(code)]
            if branch.has_range:
                found += _bounds(fine, branch)
        return (Clause(feature, condition) for condition in found)

    def _add(self, clauses: list[Clause]) -> None:
        places = sorted({self.clauses.setdefault(self._canonical(own), len(self.clauses)) for own in clauses})
        for length in range(1, len(places) + 1):
            self.rules.update(dict.fromkeys(combinations(places, length)))

    def _canonical(self, clause: Clause) -> Clause:
        """Write a bound on an ordered category as its levels, and a list of every level as `is present`."""
        column, condition = self._fine[clause.feature].column, clause.condition
        if column.source is not None and condition in (NULL, Condition()):  # These are of the whole cell.
            names = [own.name for own in self._population.columns]
            return Clause(names.index(column.source), condition)
        if column.type != "categorical" or condition == NULL:
            return clause
        levels = list(filter(condition.admits, range(len(column.levels))))
        return Clause(clause.feature, _one_of(levels) if len(levels) < len(column.levels) else Condition())


def _bounds(fine: FineBins, branch: Condition) -> list[Condition]:
    """Move a branch's threshold down to the fine cut that parts the rows in the same way."""
    is_upper = branch.low > -math.inf
    if not is_upper and branch.high == math.inf:
        return [Condition()]
    place = int(fine.cuts.searchsorted(branch.low if is_upper else branch.high, "right")) - 1
    if place < 0 or fine.column.monotone == ("decreasing" if is_upper else "increasing"):
        return []
    return [Condition(low=fine.cuts.item(place)) if is_upper else Condition(high=fine.cuts.item(place))]


def _one_of(values: list[int] | list[float]) -> Condition:
    return replace(NOTHING, accepted=frozenset(map(float, values)))
