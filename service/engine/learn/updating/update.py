"""Update a model: read the new rows, fit them as its algorithm does, and assess both versions on them."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from service.engine.data.frames import Table
from service.engine.data.notice import Notice
from service.engine.explain.policy import cutoffs
from service.engine.explain.rules import describe
from service.engine.learn.problem import TrainingProblem
from service.engine.learn.training import ALGORITHMS, Progress, build_problem, fit_prepared, stage
from service.engine.learn.updating.booster import update_booster
from service.engine.learn.updating.changes import keep_change
from service.engine.learn.updating.columns import column_changes, underrated_levels, updated_statistics
from service.engine.learn.updating.declined import scarce_scores, without_unseen
from service.engine.learn.updating.fingerprints import known_fingerprints
from service.engine.learn.updating.rows import NewRows, read_new_rows
from service.engine.learn.updating.scorecard import update_scorecard
from service.engine.learn.updating.single import update_tree
from service.engine.learn.updating.statistics import Updated
from service.engine.model import Model
from service.engine.model.card import ModelChange, ScoreHistogram, StoredEvaluation, Training, Update
from service.engine.model.updatable import check_update
from service.engine.params import check_params
from service.engine.report.display import DisplayTree
from service.engine.report.drift import score_shares
from service.engine.report.metrics import Outcomes, compute_metrics, outcomes_of
from service.engine.tree.conditions import Conditions, merge

_UPDATERS = {"gbdt": update_booster, "scorecard": update_scorecard}
# These warnings stay true of a model whatever rows it learns next.
_LASTING = {"positive_class_assumed", "probable_special", "merged_levels", "edited"}


def update(model: Model, frame: Any, keep: float | None = None, progress: Progress | None = None) -> Model:
    """Return a new version, from this one and new rows alone. Its card's `changes` say what moved.

    `keep`, from 0 to 1, is the weight left to the rows that the model knew. It is chosen if it is None.
    """
    keep = keep.item() if isinstance(keep, np.generic) else keep
    check_update(model, Table(frame).names, keep)
    stage(progress, "preparing", 0, 0.1)
    if any(column.reason for column in model.columns):
        model = model.with_fixed_directions()
    new = read_new_rows(model, frame)
    del frame
    updater = _UPDATERS.get(model.training.algorithm, update_tree)
    algorithm = ALGORITHMS[model.training.algorithm]._replace(
        fit=lambda own, _: updater(model, new, keep, own)
    )
    draft = fit_prepared(new.prepared, _problem(model, new), new.options, algorithm, progress)
    fitted, result = draft.finished(), draft.result
    assert isinstance(result, Updated)

    learned = new.prepared.train
    population = new.population(learned)
    columns, counts = updated_statistics(model, fitted.columns, learned, population, result.keep)
    updated = replace(
        model,
        columns=columns,
        options=new.options,
        grouping=fitted.grouping,
        predictor=fitted.predictor,
        summary=fitted.summary,
        evaluation=None,
    )
    before, after = outcomes_of(model, population), outcomes_of(updated, population)
    assert fitted.evaluation is not None
    scores = _scores(model, fitted.evaluation, before, after, result.keep, len(learned))
    stored = {"earlier": known_fingerprints(model), "weighted_counts": counts, "scores": scores}
    changes = [
        keep_change(result.keep, keep is None, len(learned)),
        *_with_rules(updated, result.changes),
        *column_changes(model.columns, columns),
    ]
    judged = new.prepared.validation or learned
    summary = Update(
        number=model.training.update.number + 1 if model.training.update else 1,
        keep=result.keep,
        rows=len(learned),
        unlabelled_rows=len(new.unlabelled),
        previous_metrics=compute_metrics(outcomes_of(model, judged)),
        flipped=_flipped(model, before, after),
    )
    warnings = [*fitted.training.warnings, *underrated_levels(model, updated, new.labelled)]
    found = fitted.training.model_copy(update={"warnings": warnings, "changes": changes, "update": summary})
    training = _carried_over(model, found, len(fitted.predictor.trees))
    return replace(updated, training=training, evaluation=fitted.evaluation.model_copy(update=stored))


def _problem(model: Model, new: NewRows) -> TrainingProblem:
    prepared, options, train = new.prepared, new.options, new.prepared.train
    params = check_params(options)
    if params.get("teacher") == "gbdt" and params["missing"] == "learned" and not params["max_bins"]:
        options = options.model_copy(update={"params": options.params.model_copy(update={"max_bins": 255})})
    known = replace(prepared, train=replace(train, values=without_unseen(prepared.columns, train.values)))
    problem = build_problem(known, options, ALGORITHMS[options.algorithm])
    return replace(problem, sample=replace(problem.sample, values=train.values), costs=model.predictor.costs)


def _carried_over(model: Model, fitted: Training, n_trees: int) -> Training:
    """Keep the parameters and the groups of inputs, which decide how reasons read."""
    old, shares = model.training, fitted.importances
    params = dict(old.params)
    if "n_estimators" in params:
        params["n_estimators"] = n_trees // len(model.predictor.base)
    groups = [
        own.model_copy(
            update={
                "features": sorted(own.features, key=lambda name: -shares[name]),
                "importance": sum(shares[name] for name in own.features),
            }
        )
        for own in old.feature_groups or fitted.feature_groups
    ]
    is_regrown = any(change.kind == "regrown" and change.node == 0 for change in fitted.changes or [])
    edited = Notice(code="edited", detail="An earlier version of this tree was edited by hand.")
    lasting = [
        edited if notice.code == "edited" else notice
        for notice in old.warnings
        if notice.code in _LASTING and not (notice.code == "edited" and is_regrown)
    ]
    fields = {"params": params, "warnings": lasting + fitted.warnings}
    return fitted.model_copy(
        update=fields | {"feature_groups": sorted(groups, key=lambda own: -own.importance)}
    )


def _with_rules(model: Model, changes: list[ModelChange]) -> list[ModelChange]:
    """Give each change of a node the rule that leads to it."""
    display = DisplayTree(model)
    paths: dict[int, Conditions] = {0: {}}

    def path_to(node: int) -> Conditions:
        upward = [node]
        while upward[-1] not in paths:
            upward.append(int(display.tree.parents[upward[-1]]))
        for parent, child in pairwise(reversed(upward)):
            paths[child] = merge([display.entry(child)], paths[parent])
        return paths[node]

    return [
        own
        if own.node is None
        else own.model_copy(update={"rule": describe(path_to(own.node), model.columns)})
        for own in changes
    ]


def _flipped(model: Model, before: Outcomes, after: Outcomes) -> float | None:
    if not model.classes:
        return None
    if model.options.policy is None:
        return before.mean(before.predicted != after.predicted)
    was, now = (np.searchsorted(cutoffs(model.options.policy), own.score, "right") for own in (before, after))
    return before.mean(was != now)


def _scores(
    model: Model, fitted: StoredEvaluation, before: Outcomes, after: Outcomes, keep: float, n_new: int
) -> ScoreHistogram:
    """Return the scores that drift is measured from, as the mix of rows that the inputs' counts are of.

    The earlier rows cannot be scored again, so they are taken to move between bins as the new rows do.
    """
    n_old = keep * sum(model.columns[0].counts)
    if scarce_scores(model, before.score, before.weight).any():
        n_old, n_new = 1, 0  # The declined are absent, and the next update must still miss them.
    if model.evaluation is None or n_old < n_new / 2:
        edges = np.array(fitted.scores.edges)
        return ScoreHistogram(edges=edges.tolist(), shares=score_shares(edges, after).tolist())
    stored = model.evaluation.scores
    was, now = (score_shares(np.array(stored.edges), own) for own in (before, after))
    shares = np.maximum(np.array(stored.shares) + now - was, 0) * n_old + now * n_new
    return ScoreHistogram(edges=stored.edges, shares=(shares / shares.sum()).tolist())
