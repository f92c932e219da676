"""A new version's settings from an earlier one's: by a revision, or by training `based_on` it."""

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from service.engine.data.checks import check_column
from service.engine.data.column import Column
from service.engine.data.notice import near_spelling
from service.engine.data.target import Target
from service.engine.explain.rulebook import parsed_rules
from service.engine.options import (
    ColumnOptions,
    ColumnTexts,
    Inherited,
    Options,
    Policy,
    TrainOptions,
    merged_policy,
    parse,
)
from service.errors import Invalid

if TYPE_CHECKING:
    from service.engine.model import Model


_FOR_ANY_ALGORITHM = ("class_weight", "costs", "random_state")
# These parameters make one choice together, so a request that gives any of them inherits none.
_PRUNING = {"pruning", "ccp_alpha", "confidence", "teacher"}
_MOST_RISE = 0.15  # in the share of rows that an inherited date holds out


class Revision(Options):
    policy: Policy | None = None
    columns: dict[str, ColumnTexts]


def revise(
    columns: Sequence[Column], target: Target, options: TrainOptions, asked: Mapping[str, Any]
) -> tuple[list[Column], TrainOptions]:
    """Apply a revision to the columns, and to the options too, so that `based_on` inherits it."""
    change = asked.get("policy") or None
    revision = parse(Revision, {**asked, "policy": change and merged_policy(options.policy, change)})
    if revision.policy:
        _check_policy(target, options)
    revised, settings = {column.name: column for column in columns}, dict(options.columns)
    for name, texts in revision.columns.items():
        changes = {field: getattr(texts, field) for field in texts.model_fields_set}
        if texts.protected:
            _check_unread(name, revised, options)
        if name not in revised:
            _check_other_column(name, changes, revised, options)
            settings[name] = settings.get(name, ColumnOptions()).model_copy(update=changes)
            continue
        if texts.reason and (earlier := revised[name].reason):
            given = {field: getattr(texts.reason, field) for field in texts.reason.model_fields_set}
            changes["reason"] = earlier.model_copy(update=given)
        revised[name] = revised[name].model_copy(update=changes)
        check_column(name, revised[name], revised[name].type)
        settings[name] = settings.get(name, ColumnOptions()).model_copy(update=changes)
    changed = {"policy": revision.policy or options.policy, "columns": settings}
    return list(revised.values()), options.model_copy(update=changed)


def _check_unread(name: str, inputs: Collection[str], options: TrainOptions) -> None:
    if name in (*inputs, options.target, options.weight, options.holdout.column, options.holdout.group):
        detail = (
            f"Training read `{name}`, so a revision cannot protect it. "
            "Train `based_on` this version, with the column `protected`."
        )
        raise Invalid("protected_column", detail, field=f"columns.{name}.protected")


def _check_other_column(
    name: str, changes: Collection[str], inputs: Collection[str], options: TrainOptions
) -> None:
    """A column that is no input can only become protected, or cease to be."""
    # A slip in the name must not leave the user believing that an input is now protected.
    is_slip = any(name.strip().casefold() == other.strip().casefold() for other in inputs)
    if set(changes) != {"protected"} or (is_slip and name not in (*options.columns, *options.ignore)):
        near = f" Did you mean `{other}`?" if (other := near_spelling(name, inputs)) else ""
        raise Invalid("unknown_column", f"`{name}` is no input of the model.{near}", field=f"columns.{name}")


def _check_policy(target: Target, options: TrainOptions) -> None:
    if len(target.classes) != 2:
        raise Invalid("invalid_option", "A policy needs a target with two classes.", field="policy")
    if options.positive_class is None:
        detail = (
            f"A policy needs the bad outcome stated, and `{target.positive_class}` was only guessed. "
            "Train with `based_on` this version, the `policy` and `positive_class`."
        )
        raise Invalid("positive_class_needed", detail, field="policy")


def resolve(asked: Mapping[str, Any], base: "Model | None") -> tuple[TrainOptions, Inherited]:
    """Return a training request's options, with those that it inherits from `base`."""
    if base is None:
        options = parse(TrainOptions, asked)
    else:
        options = inherit(asked, base.with_fixed_directions().options)
    parsed_rules(options)  # A rule that cannot be parsed is refused before any job starts.
    if base is None:
        return options, Inherited()
    columns = [*(column.name for column in base.inputs), *base.options.ignore, *base.options.columns]
    named = {*asked.get("columns", ()), *asked.get("ignore", ())}
    return options, Inherited(
        columns=[name for name in dict.fromkeys(columns) if name not in named],
        most_held_out=None if "validation" in asked else _most_held_out(base),
    )


def inherit(asked: Mapping[str, Any], earlier: TrainOptions) -> TrainOptions:
    """Fill in what `asked` leaves out from `earlier`, down to one parameter or column setting."""
    old = earlier.model_dump(include=set(TrainOptions.model_fields))
    if asked.get("algorithm", earlier.algorithm) != earlier.algorithm:
        old["params"] = {name: value for name, value in old["params"].items() if name in _FOR_ANY_ALGORITHM}
    for name, opposite in (("features", "ignore"), ("ignore", "features")):
        if old[name] and isinstance(chosen := asked.get(opposite), list):
            old[name] = [column for column in old[name] if column not in chosen]
    merged = {**old, **asked}
    if isinstance(params := asked.get("params"), Mapping):
        replaced = _PRUNING if _PRUNING & set(params) else ()
        merged["params"] = {name: old["params"][name] for name in old["params"] if name not in replaced}
        merged["params"] |= params
    if isinstance(columns := asked.get("columns"), Mapping):
        merged["columns"] = old["columns"] | {
            name: _column(old["columns"].get(name, {}), column) for name, column in columns.items()
        }
    if asked.get("policy") is not None:
        merged["policy"] = merged_policy(earlier.policy, asked["policy"])
    options = parse(TrainOptions, merged)
    if options.features and "features" not in asked:
        kept = [name for name in options.features if name not in options.protected]
        return options.model_copy(update={"features": kept or options.features})
    return options


def _column(old: dict[str, Any], asked: Any) -> Any:
    if not isinstance(asked, Mapping):
        return asked
    reason = asked.get("reason")
    merges = old.get("reason") and isinstance(reason, Mapping)
    return {**old, **asked} | ({"reason": old["reason"] | reason} if merges else {})


def _most_held_out(base: "Model") -> float | None:
    """Cap the share of rows that an inherited date holds out, which grows with each newer table."""
    held = base.validation
    if held is None or held.method != "time":
        return None
    share = held.validation_rows / (held.validation_rows + held.training_rows)
    return min(share + _MOST_RISE, max(share + 0.01, 0.5))
