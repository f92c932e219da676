"""Update a single tree: refresh its rates, graft what the evidence asks for, and keep its constraints."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from service.engine.jit import Array
from service.engine.learn.problem import TrainingProblem
from service.engine.learn.updating import rates
from service.engine.learn.updating.changes import TreeChanges
from service.engine.learn.updating.declined import Declined, absent_leaves, mostly_unlabelled
from service.engine.learn.updating.grafting import grafted, subtree_mask
from service.engine.learn.updating.proposals import Proposer, is_taught, teachers_outputs
from service.engine.learn.updating.restructuring import Graft, Restructuring, RoutedRows
from service.engine.learn.updating.rows import NewRows
from service.engine.learn.updating.screening import barred_inputs
from service.engine.learn.updating.statistics import (
    Updated,
    as_outputs,
    effective_weights,
    judging_rows,
    node_means,
    summed_upward,
)
from service.engine.model import Model
from service.engine.tree import estimates
from service.engine.tree.calibration import plausible
from service.engine.tree.counts import recounted
from service.engine.tree.nodes import Tree
from service.engine.tree.predictor import Predictor
from service.engine.tree.routing import end_nodes

_MOSTLY = 2 / 3  # of a hand-edited node's weight, whose rates must move before its shape may change
_PRIOR_ROWS = 200.0  # that a teacher's estimate, or a shrunk one, is worth


def update_tree(model: Model, new: NewRows, keep: float | None, problem: TrainingProblem) -> Updated:
    return _TreeUpdate(model, new, keep, problem).result()


class _TreeUpdate:
    def __init__(self, model: Model, new: NewRows, keep: float | None, problem: TrainingProblem) -> None:
        self._model, self._new, self._problem = model, new, problem
        self._old = old = model.predictor.trees[0]
        self._positive = model.target.positive_index
        self._shrinkage = model.training.params.get("shrinkage") or 0
        self._prior_rows = _PRIOR_ROWS if is_taught(problem) else min(self._shrinkage, _PRIOR_ROWS)
        self._everyones_ends = end_nodes(old, new.everyone.values)
        self._ends = self._everyones_ends[new.places]
        self._y = as_outputs(problem.sample.y, problem.n_classes)
        self._is_censored = self._is_absent = np.zeros(len(old.nodes), np.bool_)
        self._censored_rows = np.zeros(len(new.everyone), np.bool_)
        if self._positive is not None:
            ends, everyone = self._everyones_ends, new.everyone
            risks = old.output[:, self._positive]
            declined = Declined(model, problem, everyone, risks[ends])
            is_absent = old.is_leaf & (risks >= declined.absent_from)
            self._is_absent = is_absent | absent_leaves(old, ends, everyone, self._positive)
            self._is_censored = self._is_absent | mostly_unlabelled(old, ends, everyone)
            # A hard rule declines across the leaves, and its rows may be a minority in each.
            is_ruled = declined.regions(everyone.values, risks[ends]) >= 0
            self._censored_rows = is_ruled | self._is_censored[ends]
        self._weight = effective_weights(problem.weight) * ~self._censored_rows[new.places]
        self._found = found = rates.compare(old, self._ends, self._y, self._weight, self._prior_rows)
        self._is_steady = found.keep == 1 and not found.is_apart.any()
        self._keep = found.keep if keep is None else keep
        self._keeps = np.where(found.is_apart & (keep is None), 0.0, self._keep)
        # Earlier rows fade only where new ones can take their place.
        self._keeps[np.bincount(self._ends, self._weight, len(old.nodes)) == 0] = 1.0

    @cached_property
    def _judging(self) -> Array:
        return judging_rows(self._uncensored)

    @cached_property
    def _uncensored(self) -> TrainingProblem:
        return self._problem.without(np.flatnonzero(self._weight == 0))

    @cached_property
    def _teacher(self) -> Array | None:
        if not is_taught(self._problem) or not len(self._judging):
            return None
        if self._barred.all():
            return np.repeat(np.average(self._y, 1, self._weight)[:, None], len(self._weight), axis=1)
        return teachers_outputs(self._uncensored.leaving_out(self._barred), self._judging)

    @cached_property
    def _barred(self) -> Array:
        return barred_inputs(self._model, self._problem, self._ends, self._weight, self._is_steady)

    def result(self) -> Updated:
        """Refresh the old tree's rates, graft the subtrees that won, and then restore the constraints."""
        old, problem = self._old, self._problem
        counts = (self._weight > 0) | (self._is_censored[self._ends] & (problem.weight > 0))
        seen = recounted(old, problem.sample.where(counts if counts.any() else problem.weight))
        refreshed = self._refreshed(seen)
        grafts = self._grafts(refreshed) if len(self._judging) else {}
        alone = self._new_rows_alone(seen, self._ends, slice(None))
        subtrees = {
            at: self._estimated(at, own.subtree, alone, refreshed)
            for at, own in grafts.items()
            if own.subtree
        }
        pruned = np.isin(np.arange(len(old.nodes)), [at for at in grafts if at not in subtrees])
        tree, origins = grafted(refreshed, subtrees, pruned)
        floors = self._floors(tree, origins)
        tree = rates.summed_from_leaves(self._uncontradicted(tree, floors))
        tree = rates.summed_from_leaves(rates.constrained(tree, self._problem.signs, self._positive, floors))
        tree = self._measured(tree, origins)
        told = TreeChanges(self._model, self._problem.columns, tree, origins, seen)
        changes = told.all(grafts, floors > 0, self._keeps < self._keep)
        return Updated(Predictor([tree], costs=self._problem.costs), keep=self._keep, changes=changes)

    def _expected(self, seen: Tree, ends: Array, rows: Array | slice) -> Array:
        """Return what each node's new rows are shrunk towards: the teacher's mean, or their ancestors'."""
        if self._teacher is None:
            return estimates.estimated(seen, 0 * self._problem.signs, self._shrinkage).output
        return node_means(seen, ends, self._weight[rows], self._teacher[:, rows])[1]

    def _refreshed(self, seen: Tree) -> Tree:
        """Return the same splits, with the new rows in their counts and outputs."""
        old, means = self._old, np.nan_to_num(estimates.observed(seen))
        expected = self._expected(seen, self._ends, slice(None))
        output = rates.posterior_outputs(
            old, self._keeps, seen.nodes["samples"], means, expected, self._prior_rows
        )
        weight, keeps = seen.nodes["weight"], self._keeps
        if self._positive is not None:
            if len(self._new.unlabelled):
                learned = self._problem.sample.at(self._problem.rows)
                weight = recounted(old, self._new.population(learned)).nodes["weight"]
            weight = np.where(
                self._is_absent, old.nodes["weight"] / old.nodes["weight"][0] * weight[0], weight
            )
            is_held = self._is_censored.copy()
            is_held[self._everyones_ends[self._censored_rows]] = True
            flatters = is_held & (output[:, self._positive] <= old.output[:, self._positive])
            output[flatters], nodes = old.output[flatters], seen.nodes.copy()
            nodes["samples"][flatters], keeps = 0, np.where(flatters, 1.0, keeps)
            seen = replace(seen, nodes=nodes, counts=seen.counts * ~flatters[:, None])
        weight = weight + max(self._keep, 1e-6) * old.nodes["weight"]  # A leaf with no weight has no mean.
        return rates.summed_from_leaves(rates.with_counts(old, seen, keeps, weight).with_output(output))

    def _grafts(self, refreshed: Tree) -> dict[int, Graft]:
        old, problem, ends = self._old, self._problem, self._ends
        is_judging = np.zeros(len(ends), np.bool_)
        is_judging[self._judging] = True
        rows, means = node_means(old, ends, self._weight * ~is_judging, self._y)
        expected, soft_labels = old.output, None
        if self._teacher is not None:
            expected = node_means(old, ends, self._weight, self._teacher)[1]
        standing = rates.posterior_outputs(old, self._keeps, rows, means, expected, self._prior_rows)
        if self._teacher is not None:
            soft_labels = rates.shifted(self._teacher, expected[ends].T, standing[ends].T)
            problem = problem.leaving_out(self._barred)
        proposer = Proposer(problem, self._model.training.params)
        routed = RoutedRows(problem.sample.values, ends, self._y, self._weight, is_judging, soft_labels)
        restructuring = Restructuring(
            old, refreshed, standing, routed, self._fixed(), self._is_steady, proposer
        )
        return restructuring.grafts()

    def _fixed(self) -> Array:
        """Mark the nodes that keep their shape: those that lead to the declined, of whom nothing new is
        known, and in a tree that was edited by hand, those whose rates mostly still hold.

        A leaf in which the declined are a minority may still be split.
        """
        old = self._old
        censored = np.bincount(self._everyones_ends, self._censored_rows, len(old.nodes)) + self._is_censored
        is_fixed = np.where(old.is_leaf, self._is_censored, summed_upward(old, censored[:, None])[:, 0] > 0)
        if any(notice.code == "edited" for notice in self._model.training.warnings):
            moved = summed_upward(old, (self._found.has_moved * old.nodes["weight"])[:, None])[:, 0]
            is_fixed |= moved < _MOSTLY * old.nodes["weight"]
        return is_fixed

    def _new_rows_alone(self, seen: Tree, ends: Array, rows: Array | slice) -> Array:
        expected = self._expected(seen, ends, rows)
        if self._teacher is None:
            return expected
        sizes = seen.nodes["samples"][:, None]
        return np.asarray(
            (sizes * np.nan_to_num(estimates.observed(seen)) + _PRIOR_ROWS * expected) / (sizes + _PRIOR_ROWS)
        )

    def _estimated(self, node: int, subtree: Tree, before: Array, refreshed: Tree) -> Tree:
        """Count the new rows in a subtree, and scale its weights to those of the node that it replaces.

        `before` has the old nodes' outputs, as the new rows alone would have them.
        """
        rows = np.flatnonzero(subtree_mask(self._old, node)[self._ends] & (self._weight > 0))
        sample = self._problem.sample.at(rows)
        counted, ends, was = recounted(subtree, sample), end_nodes(subtree, sample.values), self._ends[rows]
        output = self._new_rows_alone(counted, ends, rows)
        sizes, means = node_means(
            subtree, ends, self._weight[rows], np.hstack([before, refreshed.output])[was].T
        )
        output[sizes > 0] = rates.shifted(output[sizes > 0].T, *np.split(means[sizes > 0].T, 2)).T
        weight = counted.nodes["weight"]
        if len(self._new.unlabelled):
            everyone = self._new.everyone.where(subtree_mask(self._old, node)[self._everyones_ends])
            weight = recounted(subtree, replace(everyone, y=0 * everyone.y)).nodes["weight"]
        weight = weight * (refreshed.nodes["weight"][node] / weight[0])
        return rates.with_counts(counted.with_output(output), counted, np.zeros(len(weight)), weight)

    def _floors(self, tree: Tree, origins: Array) -> Array:
        """Return each node's least risk: the highest that any censored row in it had."""
        if self._positive is None:
            return np.zeros(len(origins))
        risks = self._old.output[:, self._positive]
        floors = np.where((origins >= 0) & self._is_censored[origins], risks[origins], 0.0)
        if len(self._new.unlabelled):
            ends = end_nodes(tree, self._new.everyone.values)
            rows = self._censored_rows | mostly_unlabelled(tree, ends, self._new.everyone)[ends]
            np.maximum.at(floors, ends[rows], risks[self._everyones_ends[rows]])
        return floors

    def _uncontradicted(self, tree: Tree, floors: Array) -> Tree:
        """Where a teacher had a say, hold each risk within the 95% interval of its leaf's own rows."""
        if self._teacher is not None and self._positive is not None:
            rates_of_second = np.clip(tree.output[:, 1], *plausible(tree))
            moves = (rates_of_second != tree.output[:, 1]) & (floors == 0)
            tree.output[moves] = np.column_stack([1 - rates_of_second, rates_of_second])[moves]
        return tree

    def _measured(self, tree: Tree, origins: Array) -> Tree:
        """Give each node the impurity and the gain of its new counts."""
        problem, everywhere = self._problem, np.ones(len(tree.nodes), np.bool_)
        if problem.n_classes:
            criterion = problem.params.get("criterion") or "entropy"
            impurities = estimates.class_impurities(tree, criterion, problem.class_weight)
            return estimates.remeasured(tree, impurities, everywhere, problem.class_weight)
        means = np.nan_to_num(estimates.observed(tree))[:, 0]
        ends = end_nodes(tree, problem.sample.values)
        rows, within = node_means(tree, ends, self._weight, (self._y - means[ends]) ** 2)
        fresh = np.where(origins < 0, 1, np.minimum(rows / np.maximum(tree.nodes["samples"], 1e-300), 1))
        squares = fresh * within[:, 0] + (1 - fresh) * tree.nodes["impurity"] + (means - means[0]) ** 2
        weight = tree.nodes["weight"]
        squares = summed_upward(tree, (squares * weight)[:, None])[:, 0] / np.maximum(weight, 1e-300)
        return estimates.remeasured(tree, np.maximum(squares - (means - means[0]) ** 2, 0), everywhere, None)
