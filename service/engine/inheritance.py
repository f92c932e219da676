"""`based_on`: the settings that a new version takes from an earlier one."""

from collections.abc import Mapping
from typing import Any

from service.engine.model import Model
from service.engine.options import Inherited, TrainOptions, merged_policy, parse

_FOR_ANY_ALGORITHM = ("class_weight", "costs", "random_state")
_PRUNING = {"pruning", "ccp_alpha", "confidence"}  # One choice, so a new one replaces all of the old.
_MOST_RISE = 0.15  # in the share of rows that an inherited date holds out


def resolve(asked: Mapping[str, Any], base: Model | None) -> tuple[TrainOptions, Inherited]:
    if base is None:
        return parse(TrainOptions, asked), Inherited()
    options = inherit(asked, base.with_fixed_directions().options)
    columns = [*(column.name for column in base.columns), *base.options.ignore, *base.options.columns]
    named = {*asked.get("columns", ()), *asked.get("ignore", ())}
    return options, Inherited(
        columns=[name for name in dict.fromkeys(columns) if name not in named],
        most_held_out=None if "validation" in asked else _most_held_out(base),
    )


def inherit(asked: Mapping[str, Any], earlier: TrainOptions) -> TrainOptions:
    """`earlier` supplies what `asked` leaves out, down to a single parameter or setting of a column."""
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
    return parse(TrainOptions, merged)


def _column(old: dict[str, Any], asked: Any) -> Any:
    if not isinstance(asked, Mapping):
        return asked
    reason = asked.get("reason")
    merges = old.get("reason") and isinstance(reason, Mapping)
    return {**old, **asked} | ({"reason": old["reason"] | reason} if merges else {})


def _most_held_out(base: Model) -> float | None:
    """A later file has ever more rows after the same date. They may not come to outnumber the others."""
    held = base.validation
    if held is None or held.method != "time":
        return None
    share = held.validation_rows / (held.validation_rows + held.training_rows)
    return min(share + _MOST_RISE, max(share + 0.01, 0.5))
