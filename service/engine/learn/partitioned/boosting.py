"""Boost on the workers' rows. The depth and the regularisation, if left out, are chosen on the sample."""

from dataclasses import replace
from functools import partial

import numpy as np

from service.engine.data.partitions import Partition, Workers
from service.engine.jit import Array
from service.engine.jit.exact import exact_sum
from service.engine.learn import boosting, losses
from service.engine.learn.grower.dataset import Dataset
from service.engine.learn.grower.sharded import ShardedGrower
from service.engine.learn.partitioned.binned import HELD, Totals
from service.engine.learn.partitioned.shards import RemoteShards, make_task, with_row_limits
from service.engine.learn.partitioned.worker import WorkerShard
from service.engine.learn.problem import Fit, Report, TrainingProblem

_CHOOSING = 0.1  # of the progress


def fit_boosted(
    problem: TrainingProblem, data: Dataset, totals: Totals, workers: Workers, report: Report
) -> Fit:
    most, chosen, done = boosting.most_rounds(problem), {}, 0.0
    if problem.params["early_stopping"]:
        chosen, *others = candidates = boosting.candidates_of(problem)
        most = most if totals.holds_out else min(most, boosting.ROUNDS)
        if others and totals.holds_out and len(held := problem.held_out(0.2, 2)):
            chosen = boosting.choose(problem, candidates, held, most, lambda own: report(_CHOOSING * own))[0]
        problem = problem.with_params(**chosen)

    def note(share: float) -> None:
        nonlocal done
        done = _CHOOSING + (1 - _CHOOSING) * share

    note(0)
    weight, factors = totals.weight.sum(axis=0), problem.class_weight
    base = totals.amount.sum(axis=0) / weight
    if problem.n_classes:
        base = losses.scores_of_totals(weight if factors is None else weight * factors)
    task = make_task(problem, totals, base, is_boosted=True)
    shards = RemoteShards(workers, data, totals, task, lambda: report(done))
    settings = boosting.settings_of(with_row_limits(problem, totals))
    booster, n_rounds, loss = boosting.Boosting(problem, ShardedGrower(shards, settings), base), most, np.inf
    if totals.holds_out:
        held_weight = (totals.weight[HELD] * task.factors).sum()
        for best in booster.improvements(lambda: shards.held_loss / held_weight, most, note):
            (n_rounds, loss), shards.keeps_scores = best, factors is not None
    else:
        for n_rounds in booster.rounds(most):
            note(n_rounds / most)
    shift = np.zeros(len(base))
    if factors is not None:  # Class weights skew the odds, and risk must be a real rate.
        sums = partial(workers.run, _sum_outputs, shards.keeps_scores)
        shift = losses.calibrating_shift(
            losses.scores_of_totals(weight),
            lambda own: np.sum(sums(own), axis=0).astype(float) / weight.sum(),
        )
    predictor = booster.predictor(n_rounds, shift)
    fit = Fit(predictor, {"n_estimators": n_rounds}, fitted=predictor.outputs(problem.sample.values))
    if not totals.holds_out:
        return replace(fit, chosen=chosen | fit.chosen)
    return boosting.stopped_early(problem, fit, chosen, int(totals.rows[HELD].sum()), loss)


def _sum_outputs(partition: Partition, last_is_best: bool, shift: Array) -> Array:
    """Return each class's weighted sum of probabilities at the best round, as fractions."""
    shard: WorkerShard = partition.state["shard"]
    scores = shard.scores if last_is_best else shard.kept_scores

    def total(part: slice) -> Array:
        outputs = losses.outputs(scores[:, part] + shift[:, None], shard.task.n_classes)
        return np.array([exact_sum(own) for own in outputs.T * shard.binned.weights(part)])

    return np.asarray(sum(shard.binned.map_slices(total)))
