"""Estimators for scikit-learn. Each trains as `train` does, on all the rows and columns that it is given."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.exceptions import NotFittedError
except ModuleNotFoundError as error:
    raise ImportError("The estimators need scikit-learn: pip install scikit-learn") from error

from service.engine.data.preparation import prepare
from service.engine.jit import Array
from service.engine.learn.draft import Deferred
from service.engine.learn.training import draft, resolve_keywords
from service.engine.model import Model
from service.engine.options import Algorithm, Label, Params, Pruning, Task
from service.engine.params import check_params
from service.engine.tree.costs import class_weights
from service.engine.tree.estimates import importances
from service.interactive import warn, watched
from whytree import arrays, keywords

_MAY_BE_UNLIMITED = ("max_depth", "max_leaf_nodes", "max_features")
_OPTIONS = ("algorithm", "columns", "ignore", "validation", "positive_class", "policy")


@dataclass(kw_only=True, eq=False, repr=False)
class _Tree(BaseEstimator):  # type: ignore[misc]
    algorithm: Algorithm = field(default="cart", kw_only=False)
    columns: Mapping[str, keywords.Column] | None = None
    ignore: Sequence[str] | None = None
    validation: keywords.Validation | Literal["none"] = "none"
    criterion: Literal["gini", "entropy", "squared_error"] | None = None
    max_depth: int | Literal["auto"] | None = "auto"
    max_leaf_nodes: int | Literal["auto"] | None = "auto"
    max_features: float | Literal["auto", "sqrt", "log2"] | None = "auto"
    min_samples_split: float | None = None
    min_samples_leaf: float | None = None
    min_impurity_decrease: float | None = None
    max_bins: int | None = None
    missing: Literal["learned", "surrogate", "fractional"] | None = None
    pruning: Pruning | None = None
    ccp_alpha: float | None = None
    shrinkage: float | None = None
    teacher: Literal["gbdt", "none"] | None = None
    n_estimators: int | None = None
    learning_rate: float | None = None
    subsample: float | None = None
    l2_regularization: float | None = None
    early_stopping: bool | None = None
    random_state: int | np.random.RandomState | None = None

    @property
    def model_(self) -> Model:
        """The fitted `Model`, which explains, exports and can be put on a server."""
        return self._checked().finished()

    @property
    def feature_importances_(self) -> Array:
        """Each column's share of the gain, in the order of `X`."""
        model = self._checked().model
        if not self._is_sparse:
            return np.array([model.training.importances.get(name, 0.0) for name in self._names])
        names, costs = [column.item or "" for column in model.columns], model.predictor.costs
        shares = np.zeros(self.n_features_in_)
        for item, share in importances(model.predictor.trees, names, class_weights(costs)).items():
            shares[int(item or 0)] += share
        return shares

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.input_tags.sparse = self.algorithm not in ("c4.5", "id3")
        return tags

    def _checked(self) -> Deferred:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call `fit` first.")
        return self._fitted

    def _table(self, X: Any, y: Any, sample_weight: Any) -> arrays.TrainingTable:
        if self.__sklearn_is_fitted__():  # A fit that fails must not leave the last one under new names.
            del self._fitted
        table = arrays.training_table(self, X, y, sample_weight)
        if table.is_sparse and not self.__sklearn_tags__().input_tags.sparse:
            raise ValueError(
                f"`{self.algorithm}` cannot learn from a sparse matrix. Use `cart`, or make it dense."
            )
        self._names, self._is_sparse = table.inputs, table.is_sparse
        return table

    def _trained(self, table: arrays.TrainingTable, task: Task, classes: Array | None = None) -> Deferred:
        asked = self._keywords()
        asked |= {"target": table.target, "weight": table.weight, "task": task}
        if classes is not None and "costs" in asked["params"]:
            asked["params"]["costs"] = arrays.costs_by_label(asked["params"]["costs"], classes)
        if classes is not None and arrays.differ_by_case(classes):
            asked["columns"] = {table.target: {"case_sensitive": True}, **(self.columns or {})}
        with arrays.value_errors(), watched() as progress:
            options, validation, _ = resolve_keywords(asked, None)
            check_params(options)
            return Deferred(draft(prepare(table.columns, options, validation), options, progress))

    def _keep(self, fitted: Deferred, silenced: str | None = None) -> Self:
        self._fitted = fitted
        warn(notice for notice in fitted.model.warnings if notice.code != silenced)
        return self

    def _keywords(self) -> dict[str, Any]:
        own = vars(self)
        given = {name: own[name] for name in _OPTIONS if own.get(name) is not None}
        params = {
            name: own[name]
            for name in Params.model_fields
            if name in own and own[name] != ("auto" if name in _MAY_BE_UNLIMITED else None)
        }
        if isinstance(self.random_state, np.random.RandomState):
            params["random_state"] = self.random_state.randint(2**31)
        split = self.validation if isinstance(self.validation, Mapping) else {}
        unread = {*(self.ignore or ()), split.get("column"), split.get("group")}
        unread.update(name for name, asked in (self.columns or {}).items() if asked.get("protected"))
        features = [name for name in self._names if name not in unread]
        return given | {"features": features, "params": params}

    def _outputs(self, method: Callable[[Model, Any], Array], X: Any) -> Array:
        model = self._checked().model
        with arrays.value_errors():
            return method(model, arrays.table_to_predict(self, X, self._names, self._is_sparse))


@dataclass(kw_only=True, eq=False, repr=False)
class TreeClassifier(ClassifierMixin, _Tree):  # type: ignore[misc]
    """A tree, forest, booster or scorecard that predicts classes.

    `algorithm`, `columns`, `ignore`, `validation`, `positive_class` and `policy` are as in `train`, and the
    other keywords are its `params`. One that is left out takes the algorithm's default.
    """

    positive_class: Label | None = None
    policy: keywords.Policy | None = None
    class_weight: Literal["balanced"] | Mapping[Any, float] | None = None
    costs: Mapping[Any, float | Mapping[Any, float]] | Sequence[Sequence[float]] | None = None
    confidence: float | None = None
    base_score: int | None = None
    base_odds: float | None = None
    pdo: float | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """`X` is a 2-D array or a frame, which may hold text and nulls, or else a sparse matrix."""
        table = self._table(X, y, sample_weight)
        classes = arrays.classes_of(table.columns[table.target])
        if len(classes) > 2 and self.algorithm == "scorecard":
            raise ValueError(f"Only binary classification is supported. `y` has {len(classes)} classes.")
        fitted = self._trained(table, "classification", classes)
        self.classes_, self._positions = classes, arrays.class_positions(fitted.model.target, classes)
        # scikit-learn takes the last class as the positive one, so warn only of another guess.
        is_usual = self._positions[fitted.model.target.positive_index or 0] == len(classes) - 1
        return self._keep(fitted, "positive_class_assumed" if is_usual else None)

    def predict(self, X: Any) -> Array:
        """Return each row's likeliest class, or with `class_weight` or `costs`, its least costly one."""
        found = self._outputs(Model.class_indexes, X)
        return self.classes_.take(self._positions).take(found)

    def predict_proba(self, X: Any) -> Array:
        """Return the probabilities, in a column for each of `classes_`."""
        found = self._outputs(Model.predict_proba, X)
        if self._positions.tolist() == list(range(len(self.classes_))):
            return found
        spread = np.zeros((len(found), len(self.classes_)))
        spread[:, self._positions] = found
        return spread

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = self.algorithm != "scorecard"
        return tags


@dataclass(kw_only=True, eq=False, repr=False)
class TreeRegressor(RegressorMixin, _Tree):  # type: ignore[misc]
    """A tree, forest or booster that predicts a number.

    `algorithm`, `columns`, `ignore` and `validation` are as in `train`, and the other keywords are its
    `params`. One that is left out takes the algorithm's default.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """`X` is a 2-D array or a frame, which may hold text and nulls, or else a sparse matrix."""
        table = self._table(X, y, sample_weight)
        if table.columns[table.target].dtype == bool:  # scikit-learn's regressors read it as 0 and 1.
            table.columns[table.target] = table.columns[table.target].astype(float)
        return self._keep(self._trained(table, "regression"))

    def predict(self, X: Any) -> Array:
        return self._outputs(Model.predict, X)
