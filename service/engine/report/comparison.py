"""Every way in which two models differ: in their settings, their policies and their trees."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Literal

import orjson
from pydantic import Field

from service.engine.data.column import named_fields
from service.engine.model import Model
from service.engine.model.card import Result
from service.engine.options import ColumnOptions
from service.engine.report.rules import Rule, RulesOptions, rules
from service.engine.tree.document import to_document

Part = Literal["training", "params", "policy", "rule", "column", "table", "node"]
Place = tuple[Part, str | None, str]

_ON_CARD = ("algorithm", "task", "target", "classes", "positive_class", "n_trees", "n_leaves")
_OF_READING = ("decimal", "day_first", "first_year")


class SettingDifference(Result):
    part: Part
    name: str | None = Field(description="Of a rule, a column or a scorecard's table; or a node's number.")
    setting: str
    model: Any = Field(description="Null where this model has no such thing.")
    against: Any


def differences(model: Model, other: Model) -> list[SettingDifference]:
    """If the list is empty, the two models give every record the same answer."""
    ours, theirs = dict(_settings(model)), dict(_settings(other))
    # A column that is an input of one model alone differs in that, and not in each of its settings.
    lone = {place[:2] for place in ours.keys() ^ theirs.keys() if place[2] == "input"}
    found = [
        SettingDifference(part=place[0], name=place[1], setting=place[2], model=mine, against=yours)
        for place in ours | theirs
        if (mine := ours.get(place)) != (yours := theirs.get(place))
        and (place[:2] not in lone or place[2] in ("input", "protected"))
    ]
    if not any(each.predictor.is_ensemble or each.predictor.scorecard for each in (model, other)):
        found += _splits(model, other)
    return found


def _settings(model: Model) -> Iterator[tuple[Place, Any]]:
    card, options = model.card(), model.options.model_dump(mode="json")
    training = {name: card[name] for name in _ON_CARD}
    training |= {name: options[name] or None for name in ("exclude_labels", "weight", "validation")}
    training["base_points"] = card.get("scorecard", {}).get("base_points")
    yield from _each("training", None, training | {"learned": _digest(model)})
    yield from _each("params", None, card["params"])
    policy = dict(card["policy"] or {})
    listed = policy.pop("rules", [])
    yield from _each("policy", None, policy | {"grades": policy.get("grades") or None})
    yield ("policy", None, "rules"), [rule["id"] for rule in listed] or None
    for rule in listed:
        yield from _each("rule", rule["id"], {name: rule[name] for name in rule if name != "id"})
    for column, shown in zip(named_fields(model.fields), card["inputs"], strict=True):
        settings = {name: shown.get(name) for name in ColumnOptions.model_fields}
        settings |= {name: getattr(column, name) for name in _OF_READING}
        yield from _each(
            "column", column.name, {"input": True, "rules_only": "rules_only" in shown} | settings
        )
    for name in model.options.protected:
        yield ("column", name, "protected"), True
    for table in card.get("scorecard", {}).get("tables", []):
        yield from _each("table", table["feature"], {line["bin"]: line["points"] for line in table["bins"]})


def _each(part: Part, name: str | None, settings: dict[str, Any]) -> Iterator[tuple[Place, Any]]:
    return (((part, name, setting), value) for setting, value in settings.items())


def _digest(model: Model) -> str:
    """Sum up what was learned, since two ensembles, or two trees' estimates, differ in too much to list."""
    predictor = model.predictor
    known: list[Any] = [(own.levels, own.variants, own.low, own.high) for own in model.columns]
    known += [(column.item, column.source) for column in model.columns if column.source is not None]
    digest = hashlib.sha256()
    for part in (known, predictor.base, predictor.costs):
        digest.update(orjson.dumps(part, option=orjson.OPT_SERIALIZE_NUMPY))
    for tree in predictor.trees:
        digest.update(orjson.dumps(to_document(tree), option=orjson.OPT_SERIALIZE_NUMPY))
    return digest.hexdigest()[:16]


def _splits(model: Model, other: Model) -> Iterator[SettingDifference]:
    """Walk down both trees together, for as long as they split on the same input into as many branches."""
    ours, theirs = _children(model), _children(other)
    pairs = [(ours[None][0], theirs[None][0])]
    for mine, yours in pairs:
        branches = ours[mine.node], theirs[yours.node]
        first, second = ([child.condition for child in each] or None for each in branches)
        if first != second:
            yield SettingDifference(
                part="node", name=str(mine.node), setting="split", model=first, against=second
            )
        if (mine.feature, mine.item) == (yours.feature, yours.item) and len(branches[0]) == len(branches[1]):
            pairs.extend(zip(*branches, strict=True))


def _children(model: Model) -> dict[int | None, list[Rule]]:
    found = defaultdict(list)
    for rule in rules(model, RulesOptions()).items:
        found[rule.parent].append(rule)
    return found
