"""What a caller may ask to have explained, the limit on that work, and the schema of the answer."""

from typing import Annotated, Literal, TypeAlias

from pydantic import Field, StrictBool, StrictInt

from service.engine.data.notice import Notice
from service.engine.options import Direction, Label, Options
from service.errors import TooLarge

Part: TypeAlias = Literal["rule", "paths", "reasons", "contributions", "counterfactual"]
Language: TypeAlias = Literal["en", "zh"]
Decision: TypeAlias = Literal["approve", "review", "decline"]
Via: TypeAlias = Literal["value", "missing", "special", "unseen", "surrogate", "fractional"]
Value: TypeAlias = int | float | str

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
        default=True, description="`true` is `rule`, `paths` and `reasons`; for an ensemble, `reasons`."
    )
    language: Language = Field(default="en", description="The language of the reasons' texts.")
    max_reasons: Annotated[StrictInt, Field(ge=1, le=100)] = 4
    absent: Literal["error", "missing"] = Field(
        default="error", description="What an input that is left out means."
    )


class Step(Options):
    node: int
    feature: str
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
    samples: int | float = Field(description="Training rows that are left after this step.")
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
    code: str
    text: str
    direction: Direction | None = Field(
        None, description="`low` if a higher ordinary value is safer for this record, `high` if a lower one."
    )
    contribution: float | None = Field(description="Null for a reason that does not rest on a contribution.")


class Contributions(Options):
    base: float
    scale: Literal["probability", "log_odds", "value"]
    features: dict[str, float]


class Change(Options):
    feature: str
    before: Value = Field(alias="from")
    to: Value


class Counterfactual(Options):
    changes: list[Change] = Field(description="Empty for a record that is approved as it is.")
    prediction: Label
    risk: float | None
    decision: Decision | None


class Explanation(Options):
    rule: str | None = None
    paths: list[WeightedPath] | None = None
    omitted_weight: float | None = Field(None, description="The weight of the paths past the 16 heaviest.")
    approximate: bool | None = Field(None, description="`rule` and `paths` are those of the summary tree.")
    fidelity: float | None = Field(None, description="The summary tree's R² against the ensemble.")
    reasons: list[GivenReason] | None = None
    contributions: Contributions | None = None
    counterfactual: Counterfactual | None = Field(None, description="Null if no change reaches the goal.")


class Answer(Options):
    prediction: Label
    probabilities: dict[str, float] | None = None
    risk: float | None = Field(None, description="The probability of the positive class.")
    decision: Decision | None = None
    grade: str | None = None
    explanation: Explanation | None = None
    warnings: list[Notice]
