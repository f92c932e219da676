"""Predictions, their explanations, and recorded decisions."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from service.client.results.base import Label, Notice, Problem, Result, Value, Verdict


class Step(Result):
    node: int
    feature: str
    item: str | None = None
    value: Value | None
    operator: str
    threshold: Value | None = None
    low: Value | None = None
    high: Value | None = None
    values: list[Value] | None = None
    via: str
    samples: int | float
    estimate: float


class Leaf(Result):
    node: int
    samples: int | float
    counts: dict[str, int | float] | None = None
    estimate: float


class WeightedPath(Result):
    weight: float
    steps: list[Step]
    leaf: Leaf


class Reason(Result):
    feature: str | None
    item: str | None = None
    code: str
    text: str
    direction: str | None = None
    contribution: float | None


class Contributions(Result):
    base: float
    scale: str
    features: dict[str, float]


class Change(Result):
    feature: str
    before: Value = Field(alias="from")
    to: Value


class Counterfactual(Result):
    changes: list[Change]
    prediction: Label
    risk: float | None
    decision: Verdict | None


class Points(Result):
    feature: str
    item: str | None = None
    value: Value | None
    bin: str
    points: int
    max_points: int


class Explanation(Result):
    rule: str | None = None
    paths: list[WeightedPath] = []
    approximate: bool = False
    fidelity: float | None = None
    reasons: list[Reason] = []
    contributions: Contributions | None = None
    counterfactual: Counterfactual | None = None
    base_points: int | None = None
    points: list[Points] = []


class Prediction(Result):
    model: str
    prediction: Label
    probabilities: dict[str, float] | None = None
    risk: float | None = None
    decision: Verdict | None = None
    grade: str | None = None
    score: int | None = None
    decided_by: Literal["cutoff", "rule", "warning"] | None = None
    rules: list[str] = []
    explanation: Explanation = Field(default_factory=Explanation)
    warnings: list[Notice]
    decision_id: str | None = None
    replayed: bool = False


class Refusal(Result):
    error: Problem


class Predictions(Result):
    results: list[Prediction | Refusal]


class Decision(Result):
    id: str
    reference: str
    model: str
    created_at: datetime
    inputs: dict[str, Any]
    answer: Prediction
