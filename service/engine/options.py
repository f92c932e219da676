"""What a training request may say: the keywords of `train` and the body of `POST /train`."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    StrictBool,
    StrictFloat,
    StrictInt,
    StrictStr,
    model_validator,
)

Label = StrictBool | StrictInt | StrictFloat | StrictStr
Share = Annotated[float, Field(ge=0, le=1)]


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, serialize_by_alias=True)


class Reason(Options):
    code: str | None = Field(None, min_length=1)
    text: str | dict[Literal["en", "zh"], str] | None = None


class ColumnTexts(Options):
    """What can change about a column without training again."""

    label: str | None = None
    reason: Reason | None = None
    mutable: bool = False
    range: tuple[float, float] | None = None
    required: bool = False


class ColumnOptions(ColumnTexts):
    type: Literal["numeric", "categorical", "date"] | None = None
    special: list[float] = Field([], max_length=32)
    monotone: Literal["increasing", "decreasing"] | None = None
    order: list[Label] | None = None
    case_sensitive: bool = False


class Policy(Options):
    review: Share | None = None
    decline: Share | None = None
    grades: dict[str, Share] = {}
    unfamiliar: Literal["review", "score"] = "review"

    @model_validator(mode="after")
    def _review_comes_first(self) -> Self:
        if self.review is None and self.decline is None:
            raise ValueError("a policy needs `review`, `decline` or both")
        if self.review is not None and self.decline is not None and self.review > self.decline:
            raise ValueError("`review` must not be above `decline`")
        return self


class Validation(Options):
    fraction: float | None = Field(None, gt=0, lt=1)
    dataset: str | None = None
    column: str | None = None
    start: Label | None = Field(None, alias="from")
    folds: int | None = Field(None, ge=2, le=20)

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        kinds = [self.fraction, self.dataset, self.column, self.folds]
        if sum(kind is not None for kind in kinds) != 1 or (self.column is None) != (self.start is None):
            raise ValueError("give one of `fraction`, `dataset`, `folds`, or `column` with `from`")
        return self


class TrainOptions(Options):
    target: str
    algorithm: Literal["cart"] = "cart"
    task: Literal["classification", "regression"] | None = None
    positive_class: Label | None = None
    exclude_labels: list[Label] = []
    ignore: list[str] = []
    weight: str | None = None
    columns: dict[str, ColumnOptions] = {}
    params: dict[str, Any] = {}
    validation: Validation | Literal["none"] | None = None
    policy: Policy | None = None
