"""What a caller may ask to have explained, the limit on that work, and the schema of the answer."""

from typing import Annotated, Literal, TypeAlias

from pydantic import Field, StrictBool, StrictInt

from service.engine.data.notice import Notice
from service.engine.options import Direction, Label, Options
from service.errors import TooLarge

Part: TypeAlias = Literal["rule", "paths", "points", "reasons", "contributions", "counterfactual"]
Language: TypeAlias = Literal["en", "zh"]
Decision: TypeAlias = Literal["approve", "review", "decline"]
DecidedBy: TypeAlias = Literal["cutoff", "rule", "warning"]
Via: TypeAlias = Literal["value", "missing", "special", "unseen", "surrogate", "fractional"]
Value: TypeAlias = int | float | str
Example: TypeAlias = Value | list[str] | None

MAX_STEPS = 500_000


class Budget:
    """The steps that one request may still take, along paths or in the search for counterfactuals."""

    def __init__(self, limit: int) -> None:
        self.limit = self.left = limit

    def exhaust(self) -> None:
        """Stop work that still runs in another thread, at its next step."""
        self.left = -1

    def spend(self, steps: int) -> None:
        self.left -= steps
        if self.left < 0:
            raise TooLarge(
                "too_many_steps",
                f"The answer would take more than {self.limit:,} steps. Send fewer records at a time, "
                "or leave `paths` and `counterfactual` out of `explain`.",
                field="explain",
            )


class ExplainOptions(Options):
    explain: StrictBool | list[Part] = Field(
        default=True,
        description="`true` is `reasons`, with a tree's `rule` and `paths` or a scorecard's `points`.",
    )
    language: Language = Field(default="en", description="The language of the reasons' texts.")
    max_reasons: Annotated[StrictInt, Field(ge=1, le=100)] = 4
    absent: Literal["error", "missing"] = Field(
        default="error", description="What an input that is left out means."
    )


class Step(Options):
    node: int
    feature: str
    item: str | None = Field(None, description="In a column of items, the one whose count is the `value`.")
    value: Value | None
    operator: Literal["<=", ">", "between", "in", "is missing", "is present"]
    threshold: Value | None = None
    low: Value | None = Field(None, description="For `between`: low < value <= high.")
    high: Value | None = None
    values: list[Value] | None = None
    via: Via = Field(description="Why the branch was taken. With `value`, the test is true of the record.")
    instead_of: str | None = Field(None, description="For a surrogate: the feature that it stood in for.")
    note: Literal["empty_branch", "no_branch"] | None = Field(
        None, description="No training row went this way, so the answer is that of the step's own node."
    )
    samples: int | float = Field(
        description="Training rows left after this step. An update discounts earlier ones."
    )
    estimate: float = Field(description="The risk, value or predicted class's probability after this step.")


class Leaf(Options):
    node: int
    samples: int | float
    counts: dict[str, int | float] | None = Field(None, description="Training rows by class.")
    estimate: float


class WeightedPath(Options):
    weight: float
    steps: list[Step]
    leaf: Leaf


class GivenReason(Options):
    feature: str | None
    item: str | None = Field(
        None, description="In a column of items, the one that `direction` is about. No default text shows it."
    )
    code: str
    text: str
    direction: Direction | None = Field(
        None, description="`low` if a higher ordinary value is safer for this record, `high` if a lower one."
    )
    contribution: float | None = Field(
        description="The contribution, or a scorecard's lost points. Null for a reason that rests on neither."
    )


class PointsLine(Options):
    feature: str
    item: str | None = None
    value: Value | None
    bin: str = Field(description="The bin's condition, which is true of the record.")
    points: int
    max_points: int = Field(description="Those of the best ordinary bin, or this bin's if they are more.")


class Contributions(Options):
    base: float
    scale: Literal["probability", "log_odds", "value"]
    features: dict[str, float] = Field(description="That of a column of items is the sum of its items'.")


class Change(Options):
    feature: str
    before: Value = Field(alias="from")
    to: Value


class Counterfactual(Options):
    changes: list[Change] = Field(description="Empty for a record that is approved as it is.")
    prediction: Label
    risk: float | None
    decision: Decision | None
    score: int | None = None


class Explanation(Options):
    rule: str | None = None
    paths: list[WeightedPath] | None = None
    omitted_weight: float | None = Field(None, description="The weight of the paths past the 16 heaviest.")
    approximate: bool | None = Field(None, description="`rule` and `paths` are those of the summary tree.")
    fidelity: float | None = Field(None, description="The summary tree's R² against the ensemble.")
    base_points: int | None = None
    points: list[PointsLine] | None = Field(None, description="With `base_points`, they add up to `score`.")
    reasons: list[GivenReason] | None = None
    contributions: Contributions | None = None
    counterfactual: Counterfactual | None = Field(None, description="Null if no change reaches the goal.")


class Answer(Options):
    prediction: Label
    probabilities: dict[str, float] | None = None
    risk: float | None = Field(None, description="The probability of the positive class.")
    decision: Decision | None = None
    grade: str | None = None
    score: int | None = Field(None, description="A scorecard's points. More are safer.")
    decided_by: DecidedBy | None = None
    rules: list[str] | None = Field(None, description="The ids of the rules that matched, `watch` ones too.")
    explanation: Explanation | None = None
    warnings: list[Notice]
