"""What a training request may say: the keywords of `train` and the body of `POST /train`."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Annotated, Any, Literal, Self, TypeVar

import numpy as np
from pydantic import (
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
Part = Annotated[StrictFloat, Field(gt=0, le=1)]
Amount = Annotated[StrictFloat, Field(ge=0)]
Count = Annotated[StrictInt, Field(ge=1, lt=2**31)]
Several = Annotated[StrictInt, Field(ge=2, lt=2**31)]
Factor = Annotated[StrictFloat, Field(ge=1e-9, le=1e9)]
Cost = Annotated[StrictFloat, Field(ge=0, le=1e9)]
Algorithm = Literal["cart", "c4.5", "id3", "random_forest", "gbdt"]
Pruning = Literal["none", "cost_complexity", "error_based", "pessimistic", "reduced_error", "mdl"]


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, serialize_by_alias=True)


class Reason(Options):
    code: str | None = Field(default=None, min_length=1)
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
    special: list[float] = Field(default_factory=list, max_length=32)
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
    fraction: float | None = Field(default=None, gt=0, lt=1)
    dataset: str | None = None
    column: str | None = None
    start: Label | None = Field(default=None, alias="from")
    folds: int | None = Field(default=None, ge=2, le=20)

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        kinds = [self.fraction, self.dataset, self.column, self.folds]
        if sum(kind is not None for kind in kinds) != 1 or (self.column is None) != (self.start is None):
            raise ValueError("give one of `fraction`, `dataset`, `folds`, or `column` with `from`")
        return self


class _TakesNumPy(Options):
    @field_validator("*", mode="before")
    @classmethod
    def _plain(cls, value: Any) -> Any:
        return value.item() if isinstance(value, np.generic) else value


class Params(_TakesNumPy):
    """A parameter that is left out takes its algorithm's default, so it differs from one that is null."""

    criterion: Literal["gini", "entropy", "squared_error"] | None = None
    max_depth: Count | None = None
    min_samples_split: Several | Part | None = None
    min_samples_leaf: Count | Part | None = None
    min_impurity_decrease: Amount | None = None
    max_leaf_nodes: Several | None = None
    max_features: Count | Part | Literal["sqrt", "log2"] | None = None
    max_bins: Annotated[StrictInt, Field(ge=2, le=255)] | None = None
    missing: Literal["learned", "surrogate", "fractional"] | None = None
    pruning: Pruning | None = None
    ccp_alpha: Amount | None = None
    confidence: Annotated[StrictFloat, Field(ge=1e-9, le=0.5)] | None = None
    shrinkage: Amount | None = None
    class_weight: Literal["balanced"] | dict[Label, Factor] | None = None
    costs: dict[Label, Cost | dict[Label, Cost]] | list[list[Cost]] | None = None
    n_estimators: Annotated[StrictInt, Field(ge=1, le=5_000)] | None = None
    learning_rate: Part | None = None
    subsample: Part | None = None
    l2_regularization: Amount | None = None
    early_stopping: StrictBool | None = None
    random_state: Annotated[StrictInt, Field(ge=0, lt=2**32)] = 0

    @model_serializer(mode="wrap")
    def _as_given(self, dump: SerializerFunctionWrapHandler):  # type: ignore[no-untyped-def]
        # A return annotation would replace the fields in OpenAPI.
        return {name: value for name, value in dump(self).items() if name in self.model_fields_set}

    @property
    def given(self) -> dict[str, Any]:
        return {name: value for name, value in self if name in self.model_fields_set}


class TrainOptions(_TakesNumPy):
    target: str
    algorithm: Algorithm = "cart"
    task: Literal["classification", "regression"] | None = None
    positive_class: Label | None = None
    exclude_labels: list[Label] = []
    ignore: list[str] = []
    weight: str | None = None
    columns: dict[str, ColumnOptions] = {}
    params: Params = Params()
    validation: Validation | Literal["none"] | None = None
    policy: Policy | None = None


def parse(kind: type[Parsed], given: Any) -> Parsed:
    try:
        return kind.model_validate(given)
    except ValidationError as error:
        raise _first_fault(error, given) from None


def inherit(asked: Mapping[str, Any], earlier: TrainOptions) -> TrainOptions:
    """`earlier` supplies what `asked` leaves out, down to a single parameter or setting of a column."""
    settings = earlier.model_dump(include=set(TrainOptions.model_fields))
    if asked.get("algorithm", earlier.algorithm) != earlier.algorithm:
        shared = (
            "class_weight",
            "costs",
            "random_state",
        )  # The rest mean something else to another algorithm.
        settings["params"] = {name: value for name, value in settings["params"].items() if name in shared}
    return parse(TrainOptions, _merged(settings, asked))


def _merged(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    merged = {**old, **new}
    if isinstance(params := new.get("params"), Mapping):
        pruning = {"pruning", "ccp_alpha", "confidence"}  # One choice, so a new one replaces all of the old.
        kept = {
            name: value
            for name, value in old["params"].items()
            if name not in pruning or not pruning & set(params)
        }
        merged["params"] = {**kept, **params}
    if isinstance(columns := new.get("columns"), Mapping):
        merged["columns"] = old["columns"] | {
            name: {**old["columns"].get(name, {}), **column} if isinstance(column, Mapping) else column
            for name, column in columns.items()
        }
    return merged


def _first_fault(error: ValidationError, given: Any) -> Invalid:
    # A union fails once for each of its members: the deepest failure says most.
    faults = [(_path(fault["loc"], given, fault["type"] == "missing"), fault) for fault in error.errors()]
    first = faults[0][0]
    path, fault = max(
        (pair for pair in faults if pair[0][: len(first)] == first), key=lambda pair: len(pair[0])
    )
    field = ".".join(path)
    if fault["type"] == "extra_forbidden":
        known = [name for kind in (TrainOptions, Params, ColumnOptions, Policy) for name in kind.model_fields]
        near = [name for name in get_close_matches(path[-1], known, 1) if name != path[-1]]
        cure = f"Did you mean `{near[0]}`?" if near else "Leave it out."
        return Invalid("unknown_option", f"`{field}` is not an option. {cure}", field=field)
    causes = dict.fromkeys(other["msg"].removeprefix("Value error, ") for at, other in faults if at == path)
    detail = "; or: ".join(causes)
    return Invalid("invalid_option", f"`{field}`: {detail}." if field else f"{detail}.", field=field or None)


def _path(location: tuple[int | str, ...], given: Any, is_absent: bool) -> list[str]:
    """The location without the names of union members that pydantic puts in it."""
    path = []
    for step in location[: -1 if is_absent else None]:
        if step in (
            given if isinstance(given, Mapping) else range(len(given) if isinstance(given, list) else 0)
        ):
            given = given[step]
            path.append(str(step))
    return [*path, str(location[-1])] if is_absent else path
