"""What may change from one version of a model to the next without training again."""

from collections.abc import Mapping, Sequence
from typing import Any

from service.engine.data.checks import check_column
from service.engine.data.column import Column
from service.engine.data.notice import near_spelling
from service.engine.data.target import Target
from service.engine.options import (
    ColumnOptions,
    ColumnTexts,
    Options,
    Policy,
    TrainOptions,
    merged_policy,
    parse,
)
from service.errors import Invalid


class Revision(Options):
    policy: Policy | None = None
    columns: dict[str, ColumnTexts]


def revise(
    columns: Sequence[Column], target: Target, options: TrainOptions, asked: Mapping[str, Any]
) -> tuple[list[Column], TrainOptions]:
    """The options change too, so that a model that is `based_on` this one keeps the revision."""
    change = asked.get("policy") or None
    revision = parse(Revision, {**asked, "policy": change and merged_policy(options.policy, change)})
    if revision.policy:
        _check_policy(target, options)
    revised, settings = {column.name: column for column in columns}, dict(options.columns)
    for name, texts in revision.columns.items():
        if name not in revised:
            near = f" Did you mean `{other}`?" if (other := near_spelling(name, revised)) else ""
            raise Invalid(
                "unknown_column", f"`{name}` is no input of the model.{near}", field=f"columns.{name}"
            )
        changes = {field: getattr(texts, field) for field in texts.model_fields_set}
        if texts.reason and (earlier := revised[name].reason):
            given = {field: getattr(texts.reason, field) for field in texts.reason.model_fields_set}
            changes["reason"] = earlier.model_copy(update=given)
        revised[name] = revised[name].model_copy(update=changes)
        check_column(name, revised[name], revised[name].type)
        settings[name] = settings.get(name, ColumnOptions()).model_copy(update=changes)
    changed = {"policy": revision.policy or options.policy, "columns": settings}
    return list(revised.values()), options.model_copy(update=changed)


def _check_policy(target: Target, options: TrainOptions) -> None:
    if len(target.classes) != 2:
        raise Invalid("invalid_option", "A policy needs a target with two classes.", field="policy")
    if options.positive_class is None:
        detail = (
            f"A policy needs the bad outcome stated, and `{target.positive_class}` was only guessed. "
            "Train with `based_on` this version, the `policy` and `positive_class`."
        )
        raise Invalid("positive_class_needed", detail, field="policy")
