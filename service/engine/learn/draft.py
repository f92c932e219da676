"""A model that is fitted but not yet assessed. A search over parameters never needs the assessment."""

import math
import threading
from dataclasses import replace
from typing import Any

from service.engine.data.preparation import Prepared
from service.engine.data.sample import Sample
from service.engine.learn import diagnostics
from service.engine.learn.correlation import feature_groups
from service.engine.learn.problem import Fit, TrainingProblem
from service.engine.learn.summary import summarise
from service.engine.learn.underrated import with_underrated
from service.engine.model import Model
from service.engine.model.card import Training
from service.engine.options import TrainOptions
from service.engine.report.assess import OutOfFold, assess
from service.engine.tree.estimates import by_field, importances
from service.engine.tree.predictor import Predictor

_MOST_HELD = 500_000  # values that a draft may keep in memory while it waits


class Draft:
    """`model` predicts as the finished one will. Its card lacks the metrics and diagnostics."""

    def __init__(
        self,
        prepared: Prepared,
        problem: TrainingProblem,
        options: TrainOptions,
        result: Fit,
        out_of_fold: OutOfFold | None,
        held_out: list[tuple[Sample, Predictor]],
    ) -> None:
        if result.items:
            problem = replace(
                problem,
                columns=prepared.columns,
                sample=replace(problem.sample, values=prepared.train.values),
            )
        self.result, self._prepared, self._problem = result, prepared, problem
        self._out_of_fold, self._held_out = out_of_fold, held_out
        predictor, names = result.predictor, [column.name for column in problem.columns]
        shares = importances(predictor.trees, names, problem.class_weight)
        found = diagnostics.probable_items(problem.columns, options)
        found += diagnostics.leakage(problem, shares) + diagnostics.single_leaf(predictor)
        shares = by_field(shares, problem.columns)
        columns, underrated = with_underrated(
            prepared.columns, prepared.train, predictor, prepared.target.positive_index
        )
        training = Training(
            algorithm=options.algorithm,
            params=problem.params | result.chosen,
            importances=shares,
            warnings=prepared.warnings + found + underrated,
            tuning=result.tuning,
            pruning_path=result.pruning_path,
        )
        self.model = Model(
            columns,
            prepared.target,
            predictor,
            options,
            training,
            grouping=prepared.grouping,
            other_columns=prepared.other_columns,
        )

    @property
    def may_wait(self) -> bool:
        """Whether it is small, and its assessment can add no warning."""
        prepared, options = self._prepared, self.model.options
        may_warn = options.policy or options.holdout.dataset or len(prepared.unlabelled)
        return not may_warn and not self.result.items and math.prod(prepared.train.values.shape) <= _MOST_HELD

    def finished(self) -> Model:
        prepared, problem, result, training = self._prepared, self._problem, self.result, self.model.training
        shares, is_ensemble, permuted = training.importances, result.fitted is not None, None
        if is_ensemble and self._held_out:
            permuted = diagnostics.permutation_importances(problem, self._held_out, shares)
        details = {
            "permutation_importances": permuted,
            "feature_groups": feature_groups(problem, shares),
            "root_splits": result.root_splits and result.root_splits(),
        }
        needs_summary = is_ensemble and not result.predictor.scorecard
        summary = summarise(problem, result, prepared.validation) if needs_summary else None
        model = replace(self.model, training=training.model_copy(update=details), summary=summary)
        evaluation = assess(
            model,
            prepared.train,
            prepared.validation,
            self._out_of_fold,
            out_of_bag=result.out_of_bag,
            fitted=result.fitted,
        )
        model = replace(model, evaluation=evaluation)
        found = diagnostics.in_sample(evaluation) + diagnostics.unlike_labelled(model, prepared.unlabelled)
        return replace(
            model, training=model.training.model_copy(update={"warnings": training.warnings + found})
        )


class Deferred:
    """Puts off a small draft's assessment until it is asked for, and then lets the training rows go."""

    def __init__(self, model: Model | Draft) -> None:
        self._draft = model if isinstance(model, Draft) else None
        self.model = model.model if isinstance(model, Draft) else model
        self._lock = threading.Lock()
        if self._draft and not self._draft.may_wait:
            self.finished()

    def finished(self) -> Model:
        with self._lock:
            if self._draft:
                self.model, self._draft = self._draft.finished(), None
        return self.model

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the model, and none of the training rows."""
        return Deferred, (self.finished(),)
