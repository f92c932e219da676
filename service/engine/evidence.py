"""What was measured when a model was made. It is stored with the model, which outlives its data."""

from typing import Literal, NotRequired

from pydantic import BaseModel, ConfigDict, NonNegativeFloat, NonNegativeInt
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

    samples: list[NonNegativeFloat]
    weight: list[NonNegativeFloat]
    totals: list[list[float]]

    def fits(self, n_nodes: int, width: int) -> bool:
        lengths = {len(self.samples), len(self.weight), len(self.totals)}
        return lengths == {n_nodes} and set(map(len, self.totals)) == {width} and self.weight[0] > 0


class ScoreHistogram(Result):
    """The score is the risk, the predicted value, or with many classes the predicted class's position."""

    edges: list[float]  # inclusive upper bounds of all bins but the last
    shares: list[NonNegativeFloat]


class Fingerprint(Result):
    """Enough to know the training rows again, and too little to rebuild one."""

    digest: str
    probes: list[int]  # short hashes of a few rows; none where unrelated rows are often alike


class Evidence(Result):
    metrics: Metrics
    fingerprint: Fingerprint
    scores: ScoreHistogram
    # Of the one tree, or of an ensemble's summary tree, whose own counts are not of real outcomes.
    validation_nodes: NodeCounts | None = None
    summary_nodes: NodeCounts | None = None
    # Each column's `counts` for the population that weighted rows stand for.
    weighted_counts: list[list[NonNegativeInt]] | None = None
    out_of_fold: str | None = None  # see `report.out_of_fold`

    def fits(self, n_nodes: int, n_classes: int, n_bins: list[int]) -> bool:
        """Whether it can be of a model with such a tree or summary tree, and such columns' histograms."""
        nodes, scores = (self.validation_nodes, self.summary_nodes), self.scores
        return (
            all(counts.fits(n_nodes, max(n_classes, 1)) for counts in nodes if counts)
            and len(scores.shares) == len(scores.edges) + 1
            and (n_classes < 3 or len(scores.shares) == n_classes)
            and any(scores.shares)
            and (not self.weighted_counts or [len(counts) for counts in self.weighted_counts] == n_bins)
            and all(map(any, self.weighted_counts or []))
        )
