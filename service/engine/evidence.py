"""What was measured when a model was made. It is stored with the model, which outlives its data."""

from typing import Literal, NotRequired

from pydantic import BaseModel, ConfigDict
from typing_extensions import TypedDict

from service.engine.options import Label

MeasuredOn = Literal["validation", "cross_validation", "out_of_bag", "training", "all", "dataset"]


class Result(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class ClassFigures(TypedDict):
    label: Label
    share: float
    precision: float | None  # null for a class that is never predicted
    recall: float | None  # null for a class that never occurs


class Figures(TypedDict):
    """Only the task's own figures are present. One that these rows cannot give is null, and `undefined`
    says why. All but `rows` are weighted. `confusion` is [actual][predicted], in the order of `classes`."""

    rows: int
    auc: NotRequired[float | None]
    ks: NotRequired[float | None]
    gini: NotRequired[float | None]
    bad_rate: NotRequired[float]
    mean_risk: NotRequired[float]
    accuracy: NotRequired[float]
    brier: NotRequired[float]
    log_loss: NotRequired[float]
    classes: NotRequired[list[ClassFigures]]
    confusion: NotRequired[list[list[float]]]
    rmse: NotRequired[float]
    mae: NotRequired[float]
    r2: NotRequired[float | None]
    undefined: NotRequired[dict[str, str]]


class Measured(Figures):
    """`in_sample` figures come from rows that the model learned from, and so flatter it."""

    measured_on: MeasuredOn
    in_sample: bool


class Metrics(Measured):
    """The most trustworthy figures at hand, with the others beside them."""

    training: NotRequired[Measured]
    out_of_bag: NotRequired[Measured]


class NodeCounts(Result):
    """Rows that reach each node of a tree. The fields mean what they do in the tree itself."""

    samples: list[float]
    weight: list[float]
    totals: list[list[float]]


class ScoreHistogram(Result):
    """The score is the risk, the predicted value, or with many classes the predicted class's position."""

    edges: list[float]  # inclusive upper bounds of all bins but the last
    shares: list[float]


class Evidence(Result):
    metrics: Metrics
    scores: ScoreHistogram
    validation_nodes: NodeCounts | None = None  # for a single tree that has validation rows
