"""What may change from one version of a model to the next, and what callers would notice."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from service.engine.data.checks import check_column
from service.engine.data.column import Column
from service.engine.data.notice import near_spelling
from service.engine.data.target import Target
from service.engine.options import ColumnOptions, ColumnTexts, Options, Policy, TrainOptions, parse
from service.errors import Invalid


class Revision(Options):
    policy: Policy | None = None
    columns: dict[str, ColumnTexts]


def revise(
    columns: Sequence[Column], target: Target, options: TrainOptions, asked: Mapping[str, Any]
) -> tuple[list[Column], TrainOptions]:
    """The options change too, so that a model that is `based_on` this one keeps the revision."""
    revision = parse(Revision, asked)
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


class Interface(NamedTuple):
    """What a version's callers depend on. It is known before any tree is grown."""

    columns: Sequence[Column]
    target: Target
    policy: Policy | None

    def breaking_changes(self, older: "Interface") -> list[str]:
        """What would break the callers of `older`, were this one to answer them."""
        changes = [*_input_changes(older.columns, self.columns), *_target_changes(older.target, self.target)]
        lost_policy = older.policy and not self.policy
        return [*changes, "It has no policy, so its answers have no `decision`."] if lost_policy else changes


def _input_changes(older: Sequence[Column], newer: Sequence[Column]) -> list[str]:
    types = {column.name: column.type for column in older}
    return [
        f"It reads `{column.name}` as {column.type}, not {types[column.name]}."
        if column.name in types
        else f"It adds the input `{column.name}`."
        for column in newer
        if types.get(column.name) != column.type
    ]


def _target_changes(older: Target, newer: Target) -> list[str]:
    """Labels are compared as written, since `1` and `true` differ to a caller."""
    if older.task != newer.task:
        return [f"Its task is {newer.task}, not {older.task}."]
    if set(map(repr, older.classes)) != set(map(repr, newer.classes)):
        return [f"Its classes are {newer.classes}, not {older.classes}."]
    if older.positive_class != newer.positive_class:
        return [f"Its positive class is {newer.positive_class!r}, not {older.positive_class!r}."]
    return []
