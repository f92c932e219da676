"""What screening and rule mining are asked, and what they answer. The work is in `learn/exploring`."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field, StrictFloat, StrictInt

from service.engine.conditions import parse
from service.engine.conditions.syntax import Parsed
from service.engine.data.notice import Notice
from service.engine.explain.rulebook import MOST_CHARACTERS
from service.engine.files.inference import ColumnType
from service.engine.model.card import Result
from service.engine.options import ColumnOptions, Label, NumPyOptions, PolicyRule, TrainOptions, Validation
from service.errors import Invalid

ScreenFlag = Literal["leakage", "telling_nulls", "overfit", "chance", "unstable"]
RuleVerdict = Literal["holds", "weaker", "fails", "unproven", "untested"]


class ScreenOptions(NumPyOptions):
    """Each field means what it does in training."""

    target: str
    positive_class: Label | None = None
    exclude_labels: list[Label] = []
    features: list[str] | None = Field(default=None, min_length=1, description="By default, all the columns.")
    ignore: list[str] = []
    weight: str | None = None
    columns: dict[str, ColumnOptions] = {}
    validation: Validation | Literal["none"] | None = None

    def for_training(self) -> TrainOptions:
        return TrainOptions(**{name: getattr(self, name) for name in ScreenOptions.model_fields})


class MiningOptions(ScreenOptions):
    model_config = ConfigDict(validate_by_name=True)  # `try` cannot be a keyword in Python.

    max_conditions: Annotated[StrictInt, Field(ge=1, le=5)] = 3
    min_lift: Annotated[StrictFloat, Field(ge=1)] = 2.0
    min_hit_rate: Annotated[StrictFloat, Field(ge=0, le=1)] = 0.005
    max_rules: Annotated[StrictInt, Field(ge=0, le=200)] = 20
    try_: list[str] = Field(default=[], alias="try", max_length=200, description="Conditions to measure.")

    def parsed_tries(self) -> list[Parsed]:
        """Parse each condition of `try`, and raise the faults that show without any table."""
        if sum(map(len, self.try_)) > MOST_CHARACTERS:
            detail = f"The conditions of `try` may have {MOST_CHARACTERS:,} characters in all."
            raise Invalid("invalid_option", detail, field="try")
        parsed = [parse(text, f"try.{at}") for at, text in enumerate(self.try_)]
        for condition in parsed:
            if self.target in condition.names:
                detail = f"`{condition.field}` reads the target `{self.target}`, which no new record has."
                raise Invalid("invalid_condition", detail, field=condition.field)
        return parsed


class Hits(Result):
    """The rows that a condition selects. Rates are weighted."""

    rows: int
    hit_rate: float = Field(description="Their share of all the rows.")
    bad_rate: float | None = Field(description="Null without rows.")
    lift: float | None = Field(description="The bad rate over that of all the rows.")


class ScreenedBin(Hits):
    """A bin's own figures are those of the training rows."""

    condition: str
    woe: float | None = Field(description="ln(share of the good / share of the bad), so higher is safer.")
    validation: Hits | None


class Strength(Result):
    iv: float
    ks: float
    auc: float


class ScreenedColumn(Strength):
    name: str
    type: ColumnType
    missing_rate: float
    psi: float | None = Field(description="Between the training and the validation rows.")
    similar: list[str] = Field(description="The columns that it nearly repeats, the most alike first.")
    flags: list[ScreenFlag] = Field(description="Each has a sentence among the result's `warnings`.")
    validation: Strength | None = Field(description="Of the same bins. Null without both outcomes.")
    bins: list[ScreenedBin]


class ScreenedItem(ScreenedColumn):
    item: str


class ScreenedFeature(ScreenedColumn):
    """A column of items has the strength and the bins of its strongest item, and the flags of all."""

    items: list[ScreenedItem] | None = Field(
        default=None,
        exclude_if=lambda items: items is None,
        description="Its strongest items that are beyond luck, the highest IV first.",
    )


class SampleSize(Result):
    rows: int
    bad_rate: float


class Exploration(Result):
    """`rows` and `bad_rate` are those of the training rows."""

    target: str
    positive_class: Label
    rows: int
    bad_rate: float
    validation: SampleSize | None
    left_out: list[Notice] = Field(description="Each column that was not looked at, and why.")
    warnings: list[Notice]


class Screening(Exploration):
    features: list[ScreenedFeature] = Field(description="The highest IV first.")

    def with_items(self) -> list[ScreenedColumn]:
        """Return the features, with a column's `items` in its place if it has any."""
        listed: list[ScreenedColumn] = []
        for feature in self.features:
            listed.extend(feature.items or (feature,))
        return listed


class RuleFigures(Hits):
    marginal: Hits = Field(description="Of its rows that no rule above it selects.")
    cumulative: Hits = Field(description="Of the rows that it or any rule above it selects.")


class MeasuredRule(RuleFigures):
    """A rule's own figures are those of the training rows."""

    when: str
    validation: RuleFigures | None = Field(description="On rows that took no part in finding or choosing it.")
    verdict: RuleVerdict = Field(description="Whether it has `min_lift` on those rows, and not by chance.")
    policy_rule: PolicyRule = Field(description="For a policy's `rules`. It declines only if the rule holds.")


class MinedRules(Exploration):
    rules: list[MeasuredRule] = Field(description="In the order of choice. Each adds to those above it.")
    tried: list[MeasuredRule] = Field(description="In the order of `try`.")
