"""What an evaluation is asked, and what it can refuse before it reads any row."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, Self

from pydantic import Field, field_serializer, model_validator

from service.engine.data.frames import Table, require_columns
from service.engine.jit import Array
from service.engine.model import Model
from service.engine.options import Options, PolicyChange
from service.engine.report.groups import Bins, Parts, Period, rows_by_value, settings_of
from service.engine.report.profit import Payoffs
from service.errors import Invalid


class EvaluateOptions(Options):
    subset: Literal["validation", "train", "all"] | None = Field(
        default=None,
        description="Which rows of the model's own dataset. The default is what it was validated on.",
    )
    by: str | None = Field(default=None, description="A column to give figures for each value of.")
    period: Period | None = Field(default=None, description="For a date in `by`. The default is `month`.")
    bins: Bins = None
    amount: str | None = Field(
        default=None, description="A column, such as exposure, that weights every figure."
    )
    rules: bool = Field(default=True, description="False leaves out the rules of both versions' policies.")
    profit: Payoffs | None = None
    keep: list[str] = Field(default=[], description="Columns to copy to the rows on which `against` differs.")
    policy: PolicyChange | None = Field(
        default=None, description="A change to try, as `revise` takes it. No version is stored."
    )

    @field_serializer("policy")
    def _only_what_was_given(self, policy: PolicyChange | None) -> dict[str, Any] | None:
        """A field that was left out must not come back as a null, which would remove it."""
        return policy.model_dump(mode="json", exclude_unset=True) if policy else None

    def tried_on(self, model: Model) -> Model:
        return model.revised(self.policy) if self.policy else model

    def groups_in(self, table: Table, rows: Array, model: Model) -> Parts:
        if self.by is None:
            return []
        return rows_by_value(table, rows, self.by, self.period, self.bins, settings_of(model, self.by))

    @model_validator(mode="after")
    def _divides_one_way(self) -> Self:
        if self.period and self.by is None:
            raise ValueError("`period` needs `by`, the column of dates")
        if self.bins and (self.by is None or self.period):
            raise ValueError("`bins` needs `by`, a column of numbers, and no `period`")
        return self


def check_evaluation(
    model: Model,
    options: EvaluateOptions,
    names: Sequence[str],
    against: Model | None,
    needs_labels: bool = True,
) -> None:
    """Raise the errors that the table's column names already show."""
    other, present = against or model, set(names)
    needed: list[tuple[str | None, str | None]] = [
        ("by", options.by),
        ("amount", options.amount),
        *(("keep", name) for name in options.keep),
    ]
    if _needs_labels(model, options, names, against, needs_labels):
        needed.append((None, model.target.name))
    needed += [(None, column.name) for column in (*model.inputs, *other.inputs)]
    require_columns(needed, names, [column.name for column in model.inputs])
    for own in (model, other) if options.rules else ():
        if lacking := [each.field for each in own.fields if not each.optional and each.field not in present]:
            detail = (
                f"A rule reads `{lacking[0]}`, which the table lacks. Add that column, "
                'or set "rules": false to judge the model and its cut-offs alone.'
            )
            raise Invalid("unknown_column", detail, field=lacking[0])
    check_comparable(model, other)
    if options.keep and against is None:
        detail = "`keep` needs `against`, since it names columns for the rows on which two versions differ."
        raise Invalid("invalid_option", detail, field="keep")
    if options.profit and model.target.positive_class is None:
        raise Invalid("needs_two_classes", "`profit` needs a target with two classes.", field="profit")
    if options.profit and model.options.positive_class is None:
        detail = (
            f"`profit` needs the bad outcome stated, and `{model.target.positive_class}` was only guessed. "
            "Train with `based_on` this version and `positive_class`."
        )
        raise Invalid("positive_class_needed", detail, field="profit")


def _needs_labels(
    model: Model, options: EvaluateOptions, names: Sequence[str], against: Model | None, by_default: bool
) -> bool:
    """A profit always needs labels. Two versions can be compared without them, and fairness measured."""
    has_other_use = against is not None or any(name in names for name in model.options.protected)
    return bool(options.profit) or (by_default and not has_other_use)


def check_comparable(model: Model, other: Model) -> None:
    if (other.classes, other.target.positive_class) != (model.classes, model.target.positive_class):
        detail = "`against` has other classes or another positive class, so the two cannot be compared."
        raise Invalid("not_comparable", detail, field="against")


def as_judged(
    model: Model,
    names: Sequence[str],
    options: EvaluateOptions,
    against: Model | None,
    needs_labels: bool = True,
) -> tuple[Model, Model | None, bool]:
    """Check the request. Return the versions as the options change them, and whether labels are needed."""
    model = options.tried_on(model)
    needs_labels = _needs_labels(model, options, names, against, needs_labels)
    check_evaluation(model, options, names, against, needs_labels)
    if not options.rules:
        model, against = _without_rules(model), against and _without_rules(against)
    return model, against, needs_labels


def _without_rules(model: Model) -> Model:
    policy = model.options.policy and model.options.policy.model_copy(update={"rules": []})
    return replace(model, options=model.options.model_copy(update={"policy": policy}))
