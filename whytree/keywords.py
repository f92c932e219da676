"""The nested options as types, so that an editor completes and checks their keys."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from service.engine.options import Direction, Label, Pruning


class Wording(TypedDict, total=False):
    code: str | None
    text: str | Mapping[Literal["en", "zh"], str] | None


class Reason(Wording, total=False):
    low: Wording | None
    high: Wording | None


class Column(TypedDict, total=False):
    type: Literal["numeric", "categorical", "date", "items"] | None
    separator: str | None
    label: str | None
    reason: Reason | None
    direction: Direction | None
    mutable: bool | Literal["up", "down"]
    range: Sequence[float] | None
    required: bool
    missing: Sequence[str | float]
    special: Sequence[float]
    monotone: Literal["increasing", "decreasing"] | None
    order: Sequence[Label] | None
    case_sensitive: bool
    protected: bool | None


class PolicyRule(TypedDict, total=False):
    id: str
    when: str
    then: Literal["decline", "review", "approve", "watch"]
    reason: Wording | None
    unknown: Literal["review", "pass"]


class Policy(TypedDict, total=False):
    review: float | None
    decline: float | None
    grades: Mapping[str, float] | None
    unfamiliar: Literal["review", "score"] | None
    rules: Sequence[PolicyRule] | None
    keep: Sequence[str] | None


Validation = TypedDict(
    "Validation",
    {"fraction": float, "folds": int, "dataset": Any, "column": str, "from": Label, "group": str},
    total=False,
)


class Params(TypedDict, total=False):
    criterion: Literal["gini", "entropy", "squared_error"] | None
    max_depth: int | None
    min_samples_split: float | None
    min_samples_leaf: float | None
    min_impurity_decrease: float | None
    max_leaf_nodes: int | None
    max_features: float | Literal["sqrt", "log2"] | None
    max_bins: int | None
    missing: Literal["learned", "surrogate", "fractional"] | None
    pruning: Pruning | None
    ccp_alpha: float | None
    confidence: float | None
    shrinkage: float | None
    class_weight: Literal["balanced"] | Mapping[Any, float] | None
    costs: Mapping[Any, float | Mapping[Any, float]] | Sequence[Sequence[float]] | None
    n_estimators: int | None
    learning_rate: float | None
    subsample: float | None
    l2_regularization: float | None
    early_stopping: bool | None
    teacher: Literal["gbdt", "none"] | None
    base_score: int | None
    base_odds: float | None
    pdo: float | None
    random_state: int
