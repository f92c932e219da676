"""What screening and mining can refuse before they read any row."""

from collections.abc import Sequence

from service.engine.conditions.binding import bind
from service.engine.conditions.syntax import Parsed, leaves
from service.engine.data.checks import NO_OPTIONS, refuse_protected
from service.engine.data.column import Column
from service.engine.data.encoding import require_fields
from service.engine.data.preflight import check_options
from service.engine.data.profile import Profile
from service.engine.model import Model
from service.engine.model.preflight import check_levels
from service.engine.options import TrainOptions
from service.engine.report.exploring import MiningOptions, ScreenOptions
from service.errors import Invalid

# These settings change what a condition selects.
_READING = {"type", "missing", "special", "order", "case_sensitive", "separator"}


def check_exploring(asked: ScreenOptions, found: Profile, after: Model | None = None) -> None:
    """Raise what is sure to fail on a table with this profile."""
    columns, options = {column.name: column for column in found.columns}, asked.for_training()
    if isinstance(asked, MiningOptions):
        options = for_mining(asked, after, list(columns))
        _check_tries(asked.parsed_tries(), options, found)
    task, target = check_options(options, found), columns[options.target]
    if task == "regression":
        raise needs_two_classes(target.name, 0)
    may_lose_classes = options.exclude_labels or options.weight or target.type != "categorical"
    if task and target.distinct > 2 and not may_lose_classes:
        raise needs_two_classes(target.name, target.distinct)


def _check_tries(tries: list[Parsed], options: TrainOptions, found: Profile) -> None:
    names = {column.name for column in found.columns}
    for condition in tries:
        for test in leaves(condition.root):
            if test.name not in names:  # Binding it raises the fault, with its position and a suggestion.
                columns = [Column(name=column.name, type=column.type) for column in found.columns]
                bind(Parsed(test, condition.field), columns)
    check_levels(tries, options, found)


def for_mining(asked: MiningOptions, after: Model | None, names: Sequence[str]) -> TrainOptions:
    """Return the options to prepare a table with these column names by."""
    options = asked.for_training() if after is None else _following(after, asked.for_training(), names)
    for condition in asked.parsed_tries():
        refuse_protected(options, condition.names, condition.field)
    return options


def _following(model: Model, options: TrainOptions, names: Sequence[str]) -> TrainOptions:
    """The rules are meant for this model's policy, so by default they read the table as it does."""
    if not isinstance(model, Model):
        raise Invalid("invalid_option", "In Python, `after` must be a Model.", field="after")
    if model.options.policy is None:
        detail = "The `after` model has no `policy`, so it approves nobody. Revise it with cut-offs."
        raise Invalid("invalid_option", detail, field="after")
    require_fields(model.fields, names)
    columns = dict(options.columns)
    for name, its in model.options.columns.items():
        if name in names:
            own = columns.get(name, NO_OPTIONS)
            taken = {field: getattr(its, field) for field in _READING - own.model_fields_set}
            columns[name] = own.model_copy(update=taken | ({"protected": True} if its.protected else {}))
    followed: dict[str, object] = {}
    if options.target == model.options.target:
        followed["exclude_labels"] = options.exclude_labels or model.options.exclude_labels
        if options.positive_class is None:
            followed["positive_class"] = model.options.positive_class
    return options.model_copy(update=followed | {"columns": columns})


def needs_two_classes(target: str, n_classes: int) -> Invalid:
    has = f"has {n_classes}" if n_classes else "is a number to predict"
    detail = f"Screening and mining need a target with two classes, and `{target}` {has}."
    return Invalid("needs_two_classes", detail, field="target")
