"""Update a booster: refit its leaves' values, mix them with the old, and add trees for what is missing."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from service.engine.data.parsing import UNSEEN
from service.engine.explain.profiles import build_profiles
from service.engine.jit import Array
from service.engine.learn import losses
from service.engine.learn.boosting import Booster
from service.engine.learn.problem import TrainingProblem
from service.engine.learn.updating.ensemble import EnsembleRows, with_gains
from service.engine.learn.updating.floors import Floor
from service.engine.learn.updating.rates import summed_from_leaves, with_counts
from service.engine.learn.updating.rows import NewRows
from service.engine.learn.updating.statistics import Updated, summed_upward
from service.engine.model import Model
from service.engine.model.card import ModelChange
from service.engine.model.format import MAX_TREES
from service.engine.sampling import systematic_sample
from service.engine.tree.estimates import estimated, importances
from service.engine.tree.nodes import Tree
from service.engine.tree.predictor import Predictor
from service.engine.tree.routing import end_nodes

_MOST_ROUNDS, _MOST_ADDED = 1_000, 100
_MOST_CACHED = 30_000_000  # leaves, each of one row in one tree
_ADDING_Z = 1.65  # standard errors
_ROUNDING = 1e-9  # A floor is raised by this, since a predictor adds the trees in its own order.
_NOTABLE = 0.05  # An effect is listed if it moved by this share of the spread of the scores.
_MOST_EFFECTS = 20


class _Ensemble(NamedTuple):
    """A booster: tree t adds to score t % len(base)."""

    trees: list[Tree]
    base: Array

    def scores(self, values: Array) -> Array:
        scores = np.repeat(self.base[:, None], len(values), axis=1)
        for at, tree in enumerate(self.trees):
            scores[at % len(scores)] += tree.output[end_nodes(tree, values), 0]
        return scores


def update_booster(model: Model, new: NewRows, keep: float | None, problem: TrainingProblem) -> Updated:
    problem = problem.with_params(
        **{name: model.training.params[name] for name in model.training.params if name != "n_estimators"}
    )
    data = EnsembleRows(model, new, problem)
    old = _Ensemble(list(model.predictor.trees), model.predictor.base)
    is_chosen, added = keep is None, []
    keep = 1.0 if keep is None else keep
    if len(data.judging):
        _, scores = _refit(old, data, data.proposing_weight, problem)
        was, refitted = old.scores(data.values[data.judged]), scores[:, data.judged]

        def mixed(keep: float) -> Array:
            return np.asarray(was + data.share(keep, data.proposing_weight) * (refitted - was))

        if is_chosen:
            keep = data.choose_keep(lambda own: losses.outputs(mixed(own), problem.n_classes))
        share = data.share(keep, data.proposing_weight)
        # The earlier rows say nothing of a level that they did not have.
        has_new_levels = [own.levels for own in problem.columns] != [own.levels for own in model.columns]
        steps = {share, (share + 1) / 2, 1.0} if is_chosen or has_new_levels else {share}
        added = _added_trees(data, scores, mixed(keep), steps)
    refit, share = _refit(old, data, data.weight, problem)[0], data.share(keep, data.weight)
    # A mix of two monotone trees with the same splits is monotone.
    pairs = zip(old.trees, refit.trees, strict=True)
    trees = [was.with_output(was.output + share * (now.output - was.output)) for was, now in pairs]
    whole = _Ensemble(trees + added, old.base + share * (refit.base - old.base))
    if data.is_censored.any():
        whole = _floored(old, whole, data, problem)
    trees = [_counted(tree, data, keep, at >= len(old.trees)) for at, tree in enumerate(whole.trees)]
    whole = _within_limit(_Ensemble(trees, whole.base), _most_rounds(model))
    predictor = Predictor(whole.trees, model.predictor.link, whole.base, problem.costs)
    changes = [*data.changes(predictor), *_effects(data, problem, predictor)]
    if added:
        changes.insert(0, _added(added, len(old.trees) + len(added) - len(whole.trees), data, problem))
    return Updated(predictor, fitted=predictor.outputs(problem.sample.values), keep=keep, changes=changes)


def _most_rounds(model: Model) -> int:
    return model.options.params.n_estimators or min(_MOST_ROUNDS, MAX_TREES // len(model.predictor.base))


def _refit(
    old: _Ensemble, data: EnsembleRows, weight: Array, problem: TrainingProblem
) -> tuple[_Ensemble, Array]:
    """Take one more boosting step in each tree, on the new rows alone. Return the rows' scores too.

    Starting from the old values, and not from nothing, leaves those of the rows that are absent as they are.
    """
    n_classes, width, rate = problem.n_classes, len(old.base), problem.params["learning_rate"]
    y, l2 = data.y[-width:], max(problem.params["l2_regularization"], 1.0)
    was, now = (
        ((own * weight).sum(axis=1) + data.before.mean(axis=1)) / (weight.sum() + 1)
        for own in (data.before, data.y)
    )
    shift = losses.as_scores(np.log((now + 1e-12) / (was + 1e-12))) if n_classes else now - was
    scores, trees = old.scores(data.values) + shift[:, None], []
    for at, tree in enumerate(old.trees):
        if not (k := at % width):
            outputs = losses.outputs(scores, n_classes).T[-width:]
        ends = end_nodes(tree, data.values)
        hessians = weight * (outputs[k] * (1 - outputs[k]) if n_classes else 1)
        gradient, hessian = (
            np.bincount(ends, own, len(tree.nodes)) for own in (weight * (y[k] - outputs[k]), hessians)
        )
        values = _made_monotone(tree, tree.output[:, 0] + rate * gradient / (hessian + l2), problem)
        scores[k] += (values - tree.output[:, 0])[ends]
        trees.append(tree.with_output(values[:, None]))
    return _Ensemble(trees, old.base + shift), scores


def _made_monotone(tree: Tree, values: Array, problem: TrainingProblem) -> Array:
    signs = np.ascontiguousarray(problem.signs[:, -1:])
    if not signs[tree.tests["feature"]].any():
        return values
    nodes = tree.nodes.copy()
    nodes["weight"] = summed_upward(tree, nodes["weight"][:, None] + 1e-9)[:, 0]
    totals = summed_upward(tree, (values * nodes["weight"])[:, None])
    return np.asarray(estimated(replace(tree, nodes=nodes, totals=totals), signs).output[:, 0])


def _added_trees(data: EnsembleRows, refitted: Array, mixed: Array, steps: set[float]) -> list[Tree]:
    """Boost on from the `refitted` scores. The trees are kept, times the best of the `steps`, if they add
    significantly to the `mixed` scores of the judging rows."""
    model, problem, n_classes = data.model, replace(data.uncensored, costs=None), data.uncensored.n_classes
    most, n_rounds = _most_rounds(model), len(model.predictor.trees) // len(mixed)
    room = min(_MOST_ADDED, max(most - n_rounds, 0 if data.is_censored.any() else most // 10))
    if not room:
        return []
    booster = Booster(problem, problem.without(data.judging))
    booster.scores[:] = refitted[:, data.places]
    stopped = booster.stop_early(data.judging, room)
    more = stopped.scores[:, data.judging] - refitted[:, data.judged]
    before = losses.outputs(mixed, n_classes)
    gains = {
        step: data.gain(before, losses.outputs(mixed + step * more, n_classes)) for step in sorted(steps)
    }
    step = max(gains, key=lambda own: gains[own].beyond(_ADDING_Z))
    if gains[step].beyond(_ADDING_Z) <= 0:
        return []
    trees = booster.fit(stopped.n_rounds, stopped.scores).predictor.trees
    return [tree.with_output(step * tree.output) for tree in trees]


def _floored(old: _Ensemble, new: _Ensemble, data: EnsembleRows, problem: TrainingProblem) -> _Ensemble:
    sign, trees = 1 if problem.target.positive_index else -1, new.trees
    least = np.full(len(data.weight), -np.inf)
    least[data.is_censored] = sign * old.scores(data.values[data.is_censored])[0] + _ROUNDING

    @lru_cache(_MOST_CACHED // len(least))
    def ends(at: int) -> Array:
        return end_nodes(trees[at], data.values) if at < len(trees) else np.zeros(len(least), np.intp)

    floor = Floor(
        ends,
        lambda at, values: (
            sign * _made_monotone(trees[at], sign * values, problem) if at < len(trees) else values
        ),
        least,
        data.weight * data.before.prod(axis=0),
    )
    was, now = ([*(sign * tree.output[:, 0] for tree in own.trees), sign * own.base] for own in (old, new))
    was[-1:-1] = [0 * values for values in now[len(old.trees) : -1]]  # An added tree was all zeros.
    *values, base = floor.held(was, now)
    return _Ensemble(
        [tree.with_output(sign * own[:, None]) for tree, own in zip(trees, values, strict=True)], sign * base
    )


def _counted(tree: Tree, data: EnsembleRows, keep: float, is_added: bool) -> Tree:
    """An added tree has only the new rows, but the same total weight as the others."""
    seen, weight = data.counted(tree, end_nodes(tree, data.values))
    earlier = (
        data.model.predictor.trees[0].nodes["weight"][0] * weight / weight[0]
        if is_added
        else tree.nodes["weight"]
    )
    keeps = np.full(len(weight), 0 if is_added else keep)
    tree = with_gains(summed_from_leaves(with_counts(tree, seen, keeps, weight + max(keep, 1e-6) * earlier)))
    return replace(tree, totals=tree.output * tree.nodes["weight"][:, None])


def _within_limit(whole: _Ensemble, most_rounds: int) -> _Ensemble:
    """Drop the rounds whose trees vary least. The base takes over their means."""
    width = len(whole.base)
    if len(whole.trees) <= most_rounds * width:
        return whole
    spreads = [
        np.average((own.output[:, 0] - own.output[0]) ** 2, weights=own.nodes["weight"] * own.is_leaf)
        for own in whole.trees
    ]
    ranks = np.argsort(np.argsort(-np.reshape(spreads, (-1, width)).sum(axis=1), kind="stable"))
    means = np.reshape([tree.output[0, 0] for tree in whole.trees], (-1, width))
    trees = [tree for at, tree in enumerate(whole.trees) if ranks[at // width] < most_rounds]
    return _Ensemble(trees, whole.base + means[ranks >= most_rounds].sum(axis=0))


def _added(
    trees: Sequence[Tree], n_dropped: int, data: EnsembleRows, problem: TrainingProblem
) -> ModelChange:
    name = next(iter(importances(trees, [column.name for column in problem.columns], None)))
    detail = f"{len(trees):,} trees were added, chiefly on `{name}`, for a pattern that the others miss."
    detail += f" To stay within its limit, the {n_dropped:,} that did least were dropped." * bool(n_dropped)
    before = len(data.model.predictor.trees)
    return ModelChange(
        kind="added",
        feature=name,
        before=before,
        after=before + len(trees) - n_dropped,
        rows=int(data.is_uncensored.sum()),
        detail=detail,
    )


def _effects(data: EnsembleRows, problem: TrainingProblem, predictor: Predictor) -> Iterator[ModelChange]:
    """Compare each input's risk profile before and after, at the new rows' ordinary values."""
    old, new = (
        build_profiles(own, problem.columns, problem.target) for own in (data.model.predictor, predictor)
    )
    found = np.zeros((3, len(problem.columns)))
    for feature, column in enumerate(problem.columns):
        values = data.values[systematic_sample(data.n_real, 1_000), feature]
        values = values[
            ~np.isnan(values) & ~np.isin(values, column.special or [UNSEEN] * bool(column.levels))
        ]
        if len(values):
            was, now = old.at(feature, values), new.at(feature, values)
            found[:, feature] = [np.sqrt(own.var(axis=1).mean()) for own in (was, now, now - was)]
    unit = "log-odds" if problem.n_classes else f"`{problem.target.name}`"
    for feature in np.argsort(-found[2], kind="stable")[:_MOST_EFFECTS].tolist():
        (was, now, moved), name = found[:, feature].tolist(), problem.columns[feature].name
        if moved > _NOTABLE * np.linalg.norm(found[1]):
            detail = (
                f"Fitted to the new rows, the effect of `{name}` moved by about {moved:.2g} in {unit}. "
                f"Its standard deviation among them went from {was:.2g} to {now:.2g}."
            )
            yield ModelChange(kind="effect", feature=name, before=was, after=now, detail=detail)
