"""Update a scorecard: fit its points again in the same bins, and add the levels and inputs that it lacks."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from service.engine.explain.rules import describe
from service.engine.jit import Array
from service.engine.learn.problem import TrainingProblem
from service.engine.learn.scorecard import fit_scorecard
from service.engine.learn.updating.ensemble import EnsembleRows, with_gains
from service.engine.learn.updating.floors import Floor
from service.engine.learn.updating.rates import summed_from_leaves, with_counts
from service.engine.learn.updating.rows import NewRows
from service.engine.learn.updating.screening import used_or_grouped
from service.engine.learn.updating.statistics import Updated
from service.engine.model import Model
from service.engine.model.card import ModelChange
from service.engine.tree.additive import BinnedRows, pool_violators
from service.engine.tree.nodes import Tree
from service.engine.tree.packed import log_odds_per_unit
from service.engine.tree.predictor import Predictor
from service.engine.tree.refit import FEWEST_ROWS, Prior, binned, fit_points, rare_bins
from service.engine.tree.routing import end_nodes
from service.engine.tree.scorecard import PointsTable, Scorecard

_AGREEING_Z = 0.5  # The learner has already tested a new input, so the judging rows need only agree.
_STEADINESS = 10.0  # the precision of a bin's earlier log-odds, even if none of its rows are kept
_NOTABLE = 0.1  # A bin is listed if its log-odds moved so far: 3 points, at 20 to double the odds.
_MOST_BINS = 64


def update_scorecard(model: Model, new: NewRows, keep: float | None, problem: TrainingProblem) -> Updated:
    data = EnsembleRows(model, new, problem)
    refit = _Refit(data, problem)
    tables = [refit.with_levels(table) for table in refit.card.tables]
    if len(data.judging):
        judged, candidate_tables = data.values[data.judged], refit.candidate_tables()

        def outputs(own: Sequence[PointsTable], keep: float) -> Array:
            return refit.fitted(own, keep, data.proposing_weight).outputs(judged)

        keep = data.choose_keep(lambda own: outputs(tables + candidate_tables, own)) if keep is None else keep
        standing = outputs(tables, keep)
        for table in candidate_tables:
            if data.gain(standing, rival := outputs([*tables, table], keep)).beyond(_AGREEING_Z) > 0:
                tables, standing = [*tables, table], rival
    keep = 1.0 if keep is None else keep
    predictor = refit.fitted(tables, keep, data.weight)
    if data.is_censored.any():
        predictor = refit.floored(predictor, tables)
    predictor = refit.counted(predictor, tables, keep)
    changes = [*data.changes(predictor), *refit.changes(predictor)]
    return Updated(predictor, fitted=predictor.outputs(problem.sample.values), keep=keep, changes=changes)


def _card(predictor: Predictor) -> Scorecard:
    assert predictor.scorecard is not None
    return predictor.scorecard


class _Refit:
    def __init__(self, data: EnsembleRows, problem: TrainingProblem) -> None:
        self._data, self._problem, self.card = data, problem, _card(data.model.predictor)
        self._params, self._unit = data.model.training.params, log_odds_per_unit(self.card.scale)
        self._least = self._params["min_samples_leaf"]
        self._hessian = data.before.prod(axis=0)

    def with_levels(self, table: PointsTable) -> PointsTable:
        """List each level that now has rows enough: in the bin that it is most like, or in one of its own."""
        data, column = self._data, self._problem.columns[table.feature]
        if column.is_ordered:
            return table
        bins, values = table.level_bins(len(column.levels)), data.values[:, table.feature]
        rows = data.is_uncensored & (values >= 0)
        residuals = data.y[1] - data.before[1]
        residuals = residuals - np.average(
            residuals, weights=data.weight * (table.bins_of(data.values) < table.n_ordinary) + 1e-12
        )
        sizes, gradient, hessian = (
            np.bincount(values[rows].astype(np.intp), own[rows], len(bins))
            for own in (rows, data.weight * residuals, data.weight * self._hessian)
        )
        effects = list(table.points[: table.n_ordinary] * self._unit)
        for level in np.flatnonzero((bins < 0) & (sizes >= FEWEST_ROWS)).tolist():
            effect = table.points[-2] * self._unit + gradient[level] / (hessian[level] + 1)
            distances = np.abs(np.array(effects) - effect)
            is_apart = distances.min() * np.sqrt(hessian[level]) > 2 and sizes[level] >= self._least
            bins[level] = (
                len(effects) if is_apart and len(effects) < self._params["max_bins"] else distances.argmin()
            )
            effects += [effect] * bool(bins[level] == len(effects))
        tree, old = PointsTable.of_levels(table.feature, bins).tree, table.tree
        places = np.r_[: table.n_ordinary + 1, -2, -1]
        tree.output[1 + table.n_ordinary :] = old.output[-2]
        tree.output[places], tree.totals[places] = old.output, old.totals
        for field in ("samples", "weight"):
            tree.nodes[field][places] = old.nodes[field]
        return PointsTable(tree)

    def candidate_tables(self) -> list[PointsTable]:
        """Return blank tables for the further inputs that a scorecard of the new rows alone would have."""
        problem = self._data.uncensored.without(self._data.judging)
        if not np.ptp(problem.sample.y[problem.rows]):
            return []
        is_known = used_or_grouped(self._data.model)
        tables = _card(fit_scorecard(problem, lambda _: None).predictor).tables
        return [_blank(table) for table in tables if not is_known[table.feature]]

    def fitted(self, tables: Sequence[PointsTable], keep: float, weight: Array) -> Predictor:
        """The earlier rows are stood in for by the new ones, labelled with the risk that they had.

        A row has fewer such stand-ins if it is in a bin that few earlier rows were in.
        """
        data = self._data
        sample = data.sample(data.y[1], weight)
        rows, usual = binned(tables, sample), data.n_old / max(weight.sum(), 1e-300)
        sizes = [
            np.bincount(*own) for own in zip(rows.bins, [rows.weight] * len(tables), rows.sizes, strict=True)
        ]
        stand_ins = np.full(len(sample), usual)
        for table, bins, own in zip(tables, rows.bins, sizes, strict=True):
            if table.rows.any():
                stand_ins = np.minimum(stand_ins, (2 * table.rows / np.maximum(own, 1e-300))[bins])
        stand_ins *= keep
        y = (rows.y + stand_ins * data.before[1, sample.rows]) / (1 + stand_ins)
        rows = BinnedRows(rows.bins, rows.sizes, y, rows.weight * (1 + stand_ins))
        priors = []
        for table, own in zip(tables, sizes, strict=True):
            unmatched = keep * np.maximum(table.rows - usual * own, 0) * self._hessian.mean()
            precision = (unmatched + np.where(table.rows > 0, _STEADINESS, 1)) * rows.unit
            sign = self._problem.signs[table.feature, -1]
            priors.append(Prior(table.points * self._unit, precision, self._rare(table), sign))
        return fit_points(tables, priors, rows, self.card.scale, self._problem.costs)

    def _rare(self, table: PointsTable) -> Array:
        bins = table.bins_of(self._data.values)[self._data.is_uncensored]
        return rare_bins(table, table.rows + np.bincount(bins, minlength=len(table.rows)), self._least)

    def floored(self, predictor: Predictor, tables: Sequence[PointsTable]) -> Predictor:
        """`Floor` takes higher values to be riskier, so the points are negated."""
        data, found = self._data, {own.feature: own for own in _card(predictor).tables}
        ends = [*(table.bins_of(data.values) for table in tables), np.zeros(len(data.weight), np.intp)]
        are_rare = list(map(self._rare, tables))

        def project(at: int, values: Array) -> Array:
            if at < len(tables):
                table, values = tables[at], values.copy()
                sign = self._problem.signs[table.feature, self.card.scale.positive]
                pool_violators(values[: table.n_ordinary], table.rows[: table.n_ordinary] + 1, sign)
                safest, is_rare = np.rint(values[: table.n_ordinary].min()), are_rare[at]
                values[is_rare] = np.maximum(values[is_rare], safest + 1)
            return np.rint(values)

        least = np.where(data.is_censored, -self.card.scores(data.values), -np.inf)
        old = [*(-1.0 * own.points for own in tables), np.array([-1.0 * self.card.base_points])]
        new = [-1.0 * found.get(own.feature, _blank(own)).points for own in tables]
        floor = Floor(ends.__getitem__, project, least, data.weight * self._hessian)
        *values, base = floor.held(old, [*new, -predictor.base])
        trees = [
            own.tree.with_output(0.0 - np.append(0, points)[:, None])
            for own, points in zip(tables, values, strict=True)
            if points.any()
        ]
        return self._predictor(
            trees or (predictor.trees if not found else [_blank(tables[0]).tree]), 0.0 - base
        )

    def counted(self, predictor: Predictor, tables: Sequence[PointsTable], keep: float) -> Predictor:
        """A bin keeps enough of its earlier rows not to become rare, until new ones take their place."""
        earlier, trees = {table.feature: table.tree for table in tables}, []
        for tree in predictor.trees:
            old = (
                earlier[PointsTable(tree).feature] if len(tree.tests) else self._data.model.predictor.trees[0]
            )
            old = old if len(old.nodes) == len(tree.nodes) else tree
            seen, weight = self._data.counted(old, end_nodes(old, self._data.values))
            keeps = np.clip(
                (self._least - seen.nodes["samples"]) / np.maximum(old.nodes["samples"], 1), keep, 1
            )
            rates = old.with_output(np.full_like(old.output, self._data.before[1].mean()))
            counted = with_counts(rates, seen, keeps, weight + max(keep, 1e-6) * old.nodes["weight"])
            counted = with_gains(summed_from_leaves(counted.with_output(tree.output.copy())), self._unit)
            trees.append(counted.with_output(np.rint(counted.output) + 0.0))
        return self._predictor(trees, predictor.base)

    def _predictor(self, trees: Sequence[Tree], base: Array) -> Predictor:
        return Predictor(trees, "logit", base, self._problem.costs, self.card.scale)

    def changes(self, predictor: Predictor) -> Iterator[ModelChange]:
        data, columns, moved = self._data, self._problem.columns, []
        old, new = ({own.feature: own for own in card.tables} for card in (self.card, _card(predictor)))
        for feature in old.keys() - new.keys():
            detail = f"The table of `{columns[feature].name}` was dropped: its bins now have equal points."
            yield ModelChange(kind="pruned", feature=columns[feature].name, detail=detail)
        for feature, table in new.items():
            name, bins = columns[feature].name, table.bins_of(data.values)
            if feature not in old:
                detail = (
                    f"`{name}` has a new table, of {table.points.min()} to {table.points.max()} points, "
                    "since it told the outcomes of new rows apart by more than chance explains."
                )
                yield ModelChange(
                    kind="added", feature=name, rows=int(data.is_uncensored.sum()), detail=detail
                )
                continue
            sizes, counts = (np.bincount(bins, own, len(table.points)) for own in (None, data.is_learned))
            points = np.bincount(bins, old[feature].points[old[feature].bins_of(data.values)], len(sizes))
            for at in np.flatnonzero(sizes).tolist():
                was, now, rows = round(points[at] / sizes[at]), table.points[at], round(counts[at])
                if abs((now - was) * self._unit) >= _NOTABLE:
                    rule = describe({feature: table.conditions[at]}, columns)
                    detail = f"The points for {rule} went from {was} to {now}, with {rows:,} new rows."
                    change = ModelChange(
                        kind="effect",
                        feature=name,
                        rule=rule,
                        before=was,
                        after=now,
                        rows=rows,
                        detail=detail,
                    )
                    moved.append((abs(now - was) * sizes[at], change))
        yield from (change for _, change in sorted(moved, key=lambda pair: -pair[0])[:_MOST_BINS])


def _blank(table: PointsTable) -> PointsTable:
    nodes = table.tree.nodes.copy()
    nodes["samples"] = nodes["weight"] = 0
    return PointsTable(
        replace(
            table.tree, nodes=nodes, totals=0 * table.tree.totals, output=np.zeros_like(table.tree.output)
        )
    )
