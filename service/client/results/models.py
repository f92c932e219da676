"""Datasets, versions and aliases."""

from typing import Any, Literal

from service.client.results.base import Label, Notice, Result, Value, Verdict


class Column(Result):
    name: str
    type: str


class Dataset(Result):
    id: str
    location: str | None = None
    rows: int
    columns: list[Column]
    warnings: list[Notice]


class Schema(Result):
    model: str
    inputs: list[Column]
    example: dict[str, Value | list[Value] | dict[str, int | float] | None]


class ModelEntry(Result):
    name: str
    latest: int
    aliases: dict[str, int]


class Card(Result):
    model: str
    aliases: list[str]
    algorithm: str
    target: str
    positive_class: Label | None
    params: dict[str, Any]
    policy: dict[str, Any] | None
    inputs: list[Column]
    n_trees: int
    n_leaves: int
    depth: int
    metrics: dict[str, Any] | None
    importances: dict[str, float]
    warnings: list[Notice]
    lineage: dict[str, Any]


class VersionSettings(Result):
    model: str
    options: dict[str, Any]


class SettingDifference(Result):
    part: str
    name: str | None
    setting: str
    model: Any
    against: Any


class Differences(Result):
    model: str
    against: str
    items: list[SettingDifference]


class Challenger(Result):
    version: int
    share: float


class AliasMove(Result):
    alias: str
    version: int | None
    previous: int | None
    challenger: Challenger | None = None


class Observed(Result):
    samples: float
    bad_rate: float | None


class Rule(Observed):
    node: int
    parent: int | None
    depth: int
    is_leaf: bool
    condition: str
    rule: str
    prediction: Label
    risk: float | None
    decision: Verdict | None
    validation: Observed | None
    flags: list[str]


class Rules(Result):
    model: str
    items: list[Rule]
    approximate: bool
    fidelity: float | None


class Shift(Result):
    psi: float
    verdict: str


class InputShift(Shift):
    name: str
    missing_rate: float
    unseen_rate: float | None


class Drift(Result):
    model: str
    status: Literal["measured", "no_data"]
    rows: int
    score: Shift | None
    leaves: Shift | None
    inputs: list[InputShift]


class Trained(Result):
    model: str
    live: bool
    note: str | None = None
    differences: list[str] = []


class ModelChange(Result):
    kind: str
    detail: str


class Updated(Trained):
    changes: list[ModelChange]
