"""The model card and its parts: what training found, the stored evaluation, and the inputs."""

from operator import not_
from typing import Any, Literal, NotRequired

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, NonNegativeInt
from typing_extensions import TypedDict

from service.engine.data.holdout import DEFAULT_FOLDS
from service.engine.data.notice import Notice
from service.engine.data.repeats import Grouping
from service.engine.explain.schemas import Example, Value
from service.engine.files.inference import ColumnType
from service.engine.model.points import PrintedScorecard
from service.engine.options import Algorithm, ColumnOptions, Label, Policy, TrainOptions

MeasuredOn = Literal[
    "validation", "cross_validation", "out_of_bag", "training", "all", "dataset", "decisions"
]
MOST_LISTED_ITEMS = 100


class Result(BaseModel):
    """The base of the stored evaluation and of every report."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class ClassFigures(TypedDict):
    label: Label
    share: float
    precision: float | None  # null for a class that is never predicted
    recall: float | None  # null for a class that never occurs


class Figures(TypedDict):
    """Only the task's own metrics are present, and all but `rows` are weighted.

    One that these rows cannot give is null, and `undefined` says why. `confusion` is [actual][predicted], in
    the order of `classes`.
    """

    rows: int
    sample_rows: NotRequired[int]  # how many of them were measured, where a large table is sampled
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
    """`in_sample` metrics come from rows that the model learned from, and so flatter it."""

    measured_on: MeasuredOn
    in_sample: bool


class Metrics(Measured):
    """The top level has the most trustworthy metrics at hand, and the others are nested in it."""

    training: NotRequired[Measured]
    out_of_bag: NotRequired[Measured]


class StoredCounts(Result):
    """The rows that reach each node of a tree. The fields mean what they do in `Tree`."""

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
    """A fingerprint recognises the training rows, but holds too little to rebuild any of them."""

    digest: str
    probes: list[int]  # short hashes of a few rows; none where unrelated rows are often alike


class StoredEvaluation(Result):
    """These measurements are stored with the model, because a model outlives its data."""

    metrics: Metrics
    fingerprint: Fingerprint
    earlier: list[Fingerprint] = []  # of the rows that it learned before its last update, oldest first
    scores: ScoreHistogram
    # Both count the display tree's nodes. A summary tree's own counts are not of real outcomes.
    validation_nodes: StoredCounts | None = None
    summary_nodes: StoredCounts | None = None
    validation_bins: list[StoredCounts] | None = None  # for each of a scorecard's tables
    # Each column's `counts` for the population that weighted rows stand for.
    weighted_counts: list[list[NonNegativeInt]] | None = None
    out_of_fold: str | None = None  # from `OutOfFold.packed`

    def fits(self, n_nodes: int, n_classes: int, n_bins: list[int]) -> bool:
        """Whether its shapes suit a model with so many nodes, classes and bins in each column."""
        nodes, scores = (self.validation_nodes, self.summary_nodes), self.scores
        return (
            all(counts.fits(n_nodes, max(n_classes, 1)) for counts in nodes if counts)
            and len(scores.shares) == len(scores.edges) + 1
            and (n_classes < 3 or len(scores.shares) == n_classes)
            and any(scores.shares)
            and (not self.weighted_counts or [len(counts) for counts in self.weighted_counts] == n_bins)
            and all(map(any, self.weighted_counts or []))
        )


class CardPart(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, serialize_by_alias=True)


class RootSplit(CardPart):
    """A feature's best split of all the training rows."""

    feature: str
    gain: float
    gain_ratio: float | None = None
    threshold: float | None = None


class PruningStep(CardPart):
    """This tree results from any `ccp_alpha` from this step's up to the next step's."""

    ccp_alpha: float | None = Field(description="Null in a self-tuned `cart`, which no `ccp_alpha` gives.")
    n_leaves: int
    impurity: float
    cv_error: float | None = Field(
        default=None, description="Cross-validated Brier score, or mean squared error."
    )
    cv_auc: float | None = None


class Tuning(CardPart):
    chosen: dict[str, int | float] = Field(
        description="The parameters that were left out, as training chose them."
    )
    method: str
    error: float = Field(description="The held-out error of that choice.")
    left_out: list[str] = Field(default=[], description="Inputs that could not be told from noise.")


class FeatureGroup(CardPart):
    """These inputs carry nearly the same information."""

    features: list[str] = Field(min_length=2, description="The most important first.")
    importance: float = Field(description="The sum of their `importances`.")


class ModelChange(CardPart):
    """One thing that an update moved, or held still."""

    kind: Literal["keep", "regrown", "split", "pruned", "rate", "effect", "added", "held", "levels", "range"]
    detail: str = Field(description="What moved and why, in a sentence.")
    node: int | None = Field(default=None, description="As numbered in the new version's rules.")
    rule: str | None = Field(default=None, description="The rows that it concerns.")
    feature: str | None = None
    before: float | None = None
    after: float | None = None
    rows: int | None = Field(default=None, description="The new rows behind it.")


class Update(CardPart):
    """How this version came from an earlier one and new rows."""

    number: int = Field(ge=1, description="Of updates since it was trained.")
    keep: float = Field(ge=0, le=1, description="The weight left to the rows that the earlier one knew.")
    rows: int = Field(description="The new rows that it learned from.")
    unlabelled_rows: int
    previous_metrics: Figures = Field(description="The earlier version's, on the rows of `metrics`.")
    flipped: float | None = Field(description="The share of new rows whose cut-off decision or class moved.")


class Training(CardPart):
    algorithm: Algorithm
    params: dict[str, Any] = Field(description="Every parameter, as resolved.")
    importances: dict[str, float] = Field(
        default={}, description="Each feature's share of the gain, largest first."
    )
    permutation_importances: dict[str, float] | None = Field(
        default=None, description="The rise in validation error when a feature's values are shuffled."
    )
    feature_groups: list[FeatureGroup] = []
    warnings: list[Notice] = []
    tuning: Tuning | None = None
    pruning_path: list[PruningStep] | None = None
    root_splits: list[RootSplit] | None = None
    update: Update | None = None
    changes: list[ModelChange] | None = Field(default=None, description="What the update moved, and why.")


class Input(ColumnOptions):
    name: str
    type: ColumnType
    used: bool = Field(description="Whether any tree or rule reads it. A record must have it either way.")
    rules_only: bool = Field(False, exclude_if=not_, description="It is no input of the trees.")
    optional: bool = Field(
        False, exclude_if=not_, description="A record may lack it: only `watch` rules read it."
    )
    levels: list[str] | None = None
    low: Value | None = Field(None, description="The least value in the training rows, or number of items.")
    high: Value | None = None
    missing_rate: float
    empty_rate: float | None = Field(
        None, exclude_if=lambda rate: rate is None, description="The share of cells that listed no item."
    )
    n_items: int | None = Field(
        None, exclude_if=lambda count: count is None, description="How many items the trees or rules test."
    )
    items: list[str] | None = Field(
        None,
        exclude_if=lambda items: items is None,
        description=f"Up to {MOST_LISTED_ITEMS} of those, the most important first.",
    )


class Schema(CardPart):
    inputs: list[Input]
    example: dict[str, Example] = Field(description="A record of typical values.")


class SummaryTree(CardPart):
    n_leaves: int
    fidelity: float = Field(description="R² against the ensemble's outputs.")


class ValidationSummary(CardPart):
    method: Literal["fraction", "time", "dataset", "folds", "none"]
    training_rows: int
    validation_rows: int = Field(description="With `folds`, every training row is held out once.")
    folds: int | None
    column: str | None
    start: Label | None = Field(alias="from")
    group: str | None = Field(description="Rows that share a value of this column were kept together.")
    copies: int = Field(description="Rows that repeat another, and were kept with it.")
    groups: int | None = Field(description="How many groups the rows make, if any were kept together.")
    estimated: bool = Field(
        False, exclude_if=not_, description="In a large table, `copies` and `groups` are estimates."
    )


class Card(Training):
    task: str
    target: str
    classes: list[Label]
    positive_class: Label | None
    policy: Policy | None
    inputs: list[Input]
    n_trees: int
    n_leaves: int = Field(description="Of all the trees together.")
    depth: int = Field(description="Of the deepest tree.")
    validation: ValidationSummary | None = None
    metrics: Metrics | None
    summary_tree: SummaryTree | None
    scorecard: PrintedScorecard | None = Field(default=None, exclude_if=not_)


def summarised_validation(options: TrainOptions, grouping: Grouping, metrics: Metrics) -> ValidationSummary:
    asked, on = options.holdout, metrics["measured_on"]
    held_out = "time" if asked.column is not None else "fraction" if asked.dataset is None else "dataset"
    method = {"validation": held_out, "cross_validation": "folds"}.get(on, "none")
    units = grouping.groups or metrics["rows"]
    return ValidationSummary.model_validate(
        {
            "method": method,
            "training_rows": metrics.get("training", metrics)["rows"],
            "validation_rows": 0 if method == "none" else metrics["rows"],
            "folds": (asked.folds or min(DEFAULT_FOLDS, units)) if method == "folds" else None,
            "column": asked.column,
            "from": asked.start,
            **grouping.model_dump(include={"group", "copies", "groups"}),
            "estimated": grouping.hashed is not None,
        }
    )
