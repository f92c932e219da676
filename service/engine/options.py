"""What a training request may say: the keywords of `train` and the body of `POST /train`."""

import operator
from collections import Counter
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Annotated, Any, Literal, Self, TypeVar

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    StrictBool,
    StrictFloat,
    StrictInt,
    StrictStr,
    ValidationError,
    field_validator,
    model_serializer,
    model_validator,
)

from service.errors import Invalid

Parsed = TypeVar("Parsed", bound=BaseModel)

Label = StrictBool | StrictInt | StrictFloat | StrictStr
Share = Annotated[StrictFloat, Field(ge=0, le=1)]
Fraction = Annotated[StrictFloat, Field(gt=0, le=1)]
Amount = Annotated[StrictFloat, Field(ge=0)]
Count = Annotated[StrictInt, Field(ge=1, lt=2**31)]
Several = Annotated[StrictInt, Field(ge=2, lt=2**31)]
Factor = Annotated[StrictFloat, Field(ge=1e-9, le=1e9)]
Cost = Annotated[StrictFloat, Field(ge=0, le=1e9)]
Task = Literal["classification", "regression"]
Direction = Literal["low", "high"]
Algorithm = Literal["cart", "c4.5", "id3", "random_forest", "gbdt", "scorecard"]
Pruning = Literal["none", "cost_complexity", "error_based", "pessimistic", "reduced_error", "mdl"]


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, serialize_by_alias=True)


class Wording(Options):
    code: str | None = Field(default=None, min_length=1)
    text: str | dict[Literal["en", "zh"], str] | None = None


class Reason(Wording):
    """A reason's own `code` and `text` are for a value that is off in the column's `direction`."""

    low: Wording | None = Field(default=None, description="For a value that is too low.")
    high: Wording | None = Field(default=None, description="For a value that is too high.")


class ColumnTexts(Options):
    """These settings of a column can change without training again."""

    label: str | None = None
    reason: Reason | None = None
    direction: Direction | None = Field(
        default=None, description="Which values are the riskier. By default, as `monotone` or the trees say."
    )
    mutable: bool | Literal["up", "down"] = False
    range: tuple[float, float] | None = None
    required: bool = False
    protected: StrictBool | None = Field(
        default=None,
        exclude_if=lambda value: value is None,
        description="True: nothing reads it, and it is measured for fairness. False: use it with no warning.",
    )


class ColumnOptions(ColumnTexts):
    type: Literal["numeric", "categorical", "date", "items"] | None = None
    separator: str | None = Field(
        default=None,
        min_length=1,
        max_length=8,
        exclude_if=lambda value: value is None,
        description="What parts the items in a cell of text. It makes the column one of `items`.",
    )
    missing: list[Annotated[str, Field(coerce_numbers_to_str=True), AfterValidator(str.strip)]] = Field(
        default_factory=list,
        max_length=100,
        exclude_if=lambda markers: not markers,
        description="More cells that stand for a null, such as -999. A dataset's `missing` adds to them.",
    )
    special: list[float] = Field(default_factory=list, max_length=32)
    monotone: Literal["increasing", "decreasing"] | None = None
    order: list[Label] | None = None
    case_sensitive: bool = False


class PolicyRule(Options):
    id: str = Field(min_length=1, max_length=64)
    when: str = Field(min_length=1, description="A condition, such as `age < 18`.")
    then: Literal["decline", "review", "approve", "watch"]
    reason: Wording | None = Field(default=None, description="Its `code` is by default the rule's `id`.")
    unknown: Literal["review", "pass"] = Field(
        default="review", description="With `pass`, a record may be approved though the rule is unknown."
    )

    @model_validator(mode="after")
    def _can_be_shown(self) -> Self:
        if ";" in self.id or not self.id.isprintable():  # A scored file lists ids with semicolons.
            raise ValueError("an `id` must be printable, and have no semicolon")
        if self.then in ("decline", "review") and not (
            self.reason and (self.reason.code or self.reason.text)
        ):
            raise ValueError(f"a `{self.then}` rule needs a `reason`, with a `code`, a `text` or both")
        return self


Rules = Annotated[list[PolicyRule], Field(max_length=200)]
Kept = Annotated[list[Annotated[str, Field(min_length=1, max_length=256)]], Field(max_length=100)]


class Policy(Options):
    review: Share | None = None
    decline: Share | None = None
    grades: dict[str, Share] = {}
    unfamiliar: Literal["review", "score"] = "review"
    rules: Rules = Field(default=[], exclude_if=operator.not_)
    keep: Kept = Field(default=[], exclude_if=operator.not_, description="Further fields to record.")

    @field_validator("rules")
    @classmethod
    def _ids_differ(cls, rules: list[PolicyRule]) -> list[PolicyRule]:
        for id, count in Counter(rule.id for rule in rules).items():
            if count > 1:
                raise ValueError(f"{count} rules have the id `{id}`")
        return rules

    @model_validator(mode="after")
    def _review_comes_first(self) -> Self:
        if self.review is None and self.decline is None:
            raise ValueError("a policy needs `review`, `decline` or both")
        if self.review is not None and self.decline is not None and self.review > self.decline:
            raise ValueError("`review` must not be above `decline`")
        return self


class PolicyChange(Options):
    """A field that is left out keeps its value, and a null removes it."""

    review: Share | None = None
    decline: Share | None = None
    grades: dict[str, Share] | None = None
    unfamiliar: Literal["review", "score"] | None = None
    rules: Rules | None = Field(default=None, description="They replace all the earlier rules.")
    keep: Kept | None = None


class Validation(Options):
    fraction: float | None = Field(default=None, gt=0, lt=1)
    dataset: str | None = None
    column: str | None = None
    start: Label | None = Field(default=None, alias="from")
    folds: int | None = Field(default=None, ge=2, le=20)
    group: str | None = Field(default=None, description="A column. Rows that share its value stay together.")

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        n_kinds = sum(kind is not None for kind in (self.fraction, self.dataset, self.column, self.folds))
        if n_kinds > 1 or not (n_kinds or self.group) or (self.column is None) != (self.start is None):
            raise ValueError("give one of `fraction`, `dataset`, `folds`, or `column` with `from`")
        if self.group is not None and (self.dataset is not None or self.column is not None):
            raise ValueError("`group` goes with `fraction` or `folds`")
        return self


class NumPyOptions(Options):
    @field_validator("*", mode="before")
    @classmethod
    def _plain(cls, value: Any) -> Any:
        return value.item() if isinstance(value, np.generic) else value


class Params(NumPyOptions):
    """A parameter that is left out takes its algorithm's default, so it differs from one that is null."""

    criterion: Literal["gini", "entropy", "squared_error"] | None = None
    max_depth: Count | None = None
    min_samples_split: Several | Fraction | None = None
    min_samples_leaf: Count | Fraction | None = None
    min_impurity_decrease: Amount | None = None
    max_leaf_nodes: Several | None = None
    max_features: Count | Fraction | Literal["sqrt", "log2"] | None = None
    max_bins: Annotated[StrictInt, Field(ge=2, le=255)] | None = None
    missing: Literal["learned", "surrogate", "fractional"] | None = None
    pruning: Pruning | None = None
    ccp_alpha: Amount | None = None
    confidence: Annotated[StrictFloat, Field(ge=1e-9, le=0.5)] | None = None
    shrinkage: Amount | None = None
    class_weight: Literal["balanced"] | dict[Label, Factor] | None = None
    costs: dict[Label, Cost | dict[Label, Cost]] | list[list[Cost]] | None = None
    n_estimators: Annotated[StrictInt, Field(ge=1, le=5_000)] | None = None
    learning_rate: Fraction | None = None
    subsample: Fraction | None = None
    l2_regularization: Amount | None = None
    early_stopping: StrictBool | None = None
    teacher: Literal["gbdt", "none"] | None = None
    base_score: Annotated[StrictInt, Field(ge=-100_000, le=100_000)] | None = None
    base_odds: Annotated[StrictFloat, Field(ge=1e-6, le=1e6)] | None = None
    pdo: Annotated[StrictFloat, Field(ge=1, le=10_000)] | None = None
    random_state: Annotated[StrictInt, Field(ge=0, lt=2**32)] = 0

    @model_serializer(mode="wrap")
    def _as_given(self, dump: SerializerFunctionWrapHandler):  # type: ignore[no-untyped-def]
        # A return annotation would replace the fields in OpenAPI.
        return {name: value for name, value in dump(self).items() if name in self.model_fields_set}

    @property
    def given(self) -> dict[str, Any]:
        return {name: value for name, value in self if name in self.model_fields_set}


class TrainOptions(NumPyOptions):
    target: str
    algorithm: Algorithm = "cart"
    task: Task | None = None
    positive_class: Label | None = None
    exclude_labels: list[Label] = []
    features: list[str] | None = Field(default=None, min_length=1, description="The inputs. By default, all.")
    ignore: list[str] = []
    weight: str | None = None
    columns: dict[str, ColumnOptions] = {}
    params: Params = Params()
    validation: Validation | Literal["none"] | None = None
    policy: Policy | None = None

    @property
    def holdout(self) -> Validation:
        """Return `validation`, with every field null if it is left out or `none`."""
        return self.validation if isinstance(self.validation, Validation) else _NO_VALIDATION

    @property
    def protected(self) -> list[str]:
        return [name for name, column in self.columns.items() if column.protected]


_NO_VALIDATION = Validation.model_construct()


class Inherited(Options):
    """Training needs these facts about the version that it is `based_on`."""

    columns: list[str] = []  # It read these or had settings for them. The new table may lack them.
    most_held_out: float | None = None  # the share of rows that may come after its validation date


def merged_policy(old: Policy | None, change: Any) -> Any:
    """Apply a change to a policy field by field. The caller validates the result."""
    change = change.model_dump(exclude_unset=True) if isinstance(change, BaseModel) else change
    if not isinstance(change, Mapping):
        return change
    merged = {**(old.model_dump() if old else {}), **change}
    return {
        name: value for name, value in merged.items() if value is not None or name not in Policy.model_fields
    }


def parse(kind: type[Parsed], given: Any) -> Parsed:
    try:
        return kind.model_validate(given)
    except ValidationError as error:
        raise _first_fault(kind, error, given) from None


def _first_fault(kind: type[BaseModel], error: ValidationError, given: Any) -> Invalid:
    # A union fails once for each of its members: the deepest failure says most.
    faults = [(_path(fault["loc"], given, fault["type"] == "missing"), fault) for fault in error.errors()]
    first = faults[0][0]
    path, fault = max(
        (pair for pair in faults if pair[0][: len(first)] == first), key=lambda pair: len(pair[0])
    )
    field = ".".join(path)
    if fault["type"] == "extra_forbidden":
        return Invalid("unknown_option", f"`{field}` is not an option. {_cure(kind, path)}", field=field)
    causes = dict.fromkeys(other["msg"].removeprefix("Value error, ") for at, other in faults if at == path)
    detail = "; or: ".join(causes)
    return Invalid("invalid_option", f"`{field}`: {detail}." if field else f"{detail}.", field=field or None)


def _cure(kind: type[BaseModel], path: list[str]) -> str:
    """Suggest where an unknown option belongs, or which one it misspells."""
    homes: dict[str, type[BaseModel]] = {
        "params": Params,
        "policy": Policy,
        "validation": Validation,
        "columns.NAME": ColumnOptions,
    }
    if path[:2] == ["policy", "rules"]:
        kind, path = Wording if "reason" in path[2:-1] else PolicyRule, path[-1:]
    places = {field.alias or name: "" for name, field in kind.model_fields.items()}
    for home, options in homes.items():
        if home.partition(".")[0] in kind.model_fields:
            places = {
                field.alias or name: f"{home}." for name, field in options.model_fields.items()
            } | places
    for near in get_close_matches(path[-1], places, 1, cutoff=0.75):
        if places[near].partition(".")[0] != (path[0] if len(path) > 1 else ""):
            return f"Did you mean `{places[near]}{near}`?"
        if near != path[-1]:
            return f"Did you mean `{near}`?"
    return "Leave it out."


def _path(location: tuple[int | str, ...], given: Any, is_absent: bool) -> list[str]:
    """Return an error's location without the names of union members that pydantic puts in it."""
    path = []
    for step in location[: -1 if is_absent else None]:
        if step in (
            given if isinstance(given, Mapping) else range(len(given) if isinstance(given, list) else 0)
        ):
            given = given[step]
            path.append(str(step))
    return [*path, str(location[-1])] if is_absent else path
