"""What the server answers. A field that is not declared here is still there, as an attribute."""

from datetime import datetime
from typing import Any, Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field

Item = TypeVar("Item")
Label = bool | int | float | str
Value = int | float | str
Verdict = Literal["approve", "review", "decline"]


class Result(BaseModel):
    model_config = ConfigDict(extra="allow", frozen=True, serialize_by_alias=True, defer_build=True)


class Page(Result, Generic[Item]):
    items: list[Item]
    next: str | None


class Problem(Result):
    status: int
    code: str
    detail: str


class Notice(Result):
    code: str
    feature: str | None = None
    detail: str


class Step(Result):
    node: int
    feature: str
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


class Column(Result):
    name: str
    type: str


class Dataset(Result):
    id: str
    rows: int
    columns: list[Column]
    warnings: list[Notice]


class Schema(Result):
    model: str
    inputs: list[Column]
    example: dict[str, Value | None]


class ModelEntry(Result):
    name: str
    latest: int
    aliases: dict[str, int]


class Card(Result):
    model: str
    aliases: list[str]
    algorithm: str
    target: str
    positive_class: Label | None
    params: dict[str, Any]
    policy: dict[str, Any] | None
    inputs: list[Column]
    n_trees: int
    n_leaves: int
    depth: int
    metrics: dict[str, Any] | None
    importances: dict[str, float]
    warnings: list[Notice]
    lineage: dict[str, Any]


class Challenger(Result):
    version: int
    share: float


class AliasMove(Result):
    alias: str
    version: int | None
    previous: int | None
    challenger: Challenger | None = None


class Observed(Result):
    samples: float
    bad_rate: float | None


class Rule(Observed):
    node: int
    parent: int | None
    depth: int
    is_leaf: bool
    condition: str
    rule: str
    prediction: Label
    risk: float | None
    decision: Verdict | None
    validation: Observed | None
    flags: list[str]


class Rules(Result):
    model: str
    items: list[Rule]
    approximate: bool
    fidelity: float | None


class Shift(Result):
    psi: float
    verdict: str


class InputShift(Shift):
    name: str
    missing_rate: float
    unseen_rate: float | None


class Drift(Result):
    model: str
    status: Literal["measured", "no_data"]
    rows: int
    score: Shift | None
    leaves: Shift | None
    inputs: list[InputShift]


class Job(Result):
    id: str
    status: Literal["queued", "running", "succeeded", "failed", "cancelled"]
    progress: float
    stage: str
    result: dict[str, Any] | None
    error: Problem | None


class Trained(Result):
    model: str
    live: bool
    note: str | None = None
    differences: list[str] = []


class ModelChange(Result):
    kind: str
    detail: str


class Updated(Trained):
    changes: list[ModelChange]


class RowSet(Result):
    rows: int
    share: float
    bad_rate: float | None


class RuleHits(RowSet):
    id: str
    then: str
    only: RowSet


class Evaluated(Result):
    model: str
    metrics: dict[str, Any]
    in_sample: bool
    unlabelled_rows: int = 0
    rules: list[RuleHits] | None = None


class Cohort(Result):
    value: str | None
    period: str | None = None
    rows: int
    approval_rate: float | None
    metrics: dict[str, Any]


class Swap(RowSet):
    model: Label
    against: Label


class Comparison(Result):
    model: str
    metrics: dict[str, Any]
    swaps: list[Swap] | None


class Performance(Evaluated):
    rows: int
    immature_rows: int
    approval_rate: float | None
    groups: list[Cohort]
    versions: list[Cohort]
    against: Comparison | None
    warnings: list[Notice]


class OutcomesRecorded(Result):
    recorded: int
    withdrawn: int
    unknown: list[str]
    unknown_count: int
    ignored_columns: list[str]


class Extracted(Result):
    dataset: str
    rows: int
    unlabelled_rows: int
    warnings: list[Notice]


class Scored(Result):
    model: str
    rows: int
    errors: int
    columns: list[str]
    output: str
