"""Screening and mined rules."""

from typing import Any

from service.client.results.base import Label, Notice, Result


class Hits(Result):
    rows: int
    hit_rate: float
    bad_rate: float | None
    lift: float | None


class ScreenedBin(Hits):
    condition: str
    woe: float | None
    validation: Hits | None


class Strength(Result):
    iv: float
    ks: float
    auc: float


class ScreenedFeature(Strength):
    name: str
    missing_rate: float
    psi: float | None
    similar: list[str]
    flags: list[str]
    validation: Strength | None
    bins: list[ScreenedBin]
    items: "list[ScreenedFeature] | None" = None


class SampleSize(Result):
    rows: int
    bad_rate: float


class Exploration(SampleSize):
    target: str
    positive_class: Label
    validation: SampleSize | None
    left_out: list[Notice]
    warnings: list[Notice]
    output: str


class Screened(Exploration):
    features: list[ScreenedFeature]


class RuleFigures(Hits):
    marginal: Hits
    cumulative: Hits


class MeasuredRule(RuleFigures):
    when: str
    validation: RuleFigures | None
    verdict: str
    policy_rule: dict[str, Any]


class Mined(Exploration):
    after: str | None
    rules: list[MeasuredRule]
    tried: list[MeasuredRule]
