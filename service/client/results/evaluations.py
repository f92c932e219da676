"""Evaluations, live performance, and jobs that answer with a file."""

from typing import Any, Literal

from service.client.results.base import Label, Notice, Result, Verdict


class RowSet(Result):
    rows: int
    share: float
    bad_rate: float | None


class RuleHits(RowSet):
    id: str
    then: str
    only: RowSet


class Interval(Result):
    low: float
    high: float


class Difference(Interval):
    value: float
    verdict: Literal["better", "worse", "unclear"] | None


class Intervals(Result):
    auc: Interval | None = None
    ks: Interval | None = None
    bad_rate: Interval | None = None
    decisions: dict[Verdict, Interval | None] | None = None
    difference: dict[str, Difference] | None = None


class CutoffProfit(Result):
    cutoff: float | None
    approval_rate: float
    bad_rate: float | None
    profit: float


class Profit(Result):
    best_cutoff: float | None
    best: float
    held_out: float | None
    current: float | None
    against: float | None
    cutoffs: list[CutoffProfit]


class FairGroup(Result):
    value: str | None
    rows: int
    approval_rate: float | None
    impact_ratio: float | None
    false_positive_rate: float | None
    false_negative_rate: float | None
    bad_rate: float | None
    mean_risk: float | None
    intervals: dict[str, Interval]


class Proxy(Result):
    feature: str
    item: str | None = None
    group: str
    auc: float


class Fairness(Result):
    column: str
    detail: str | None
    reference: str | None
    groups: list[FairGroup]
    proxies: list[Proxy]


class Evaluation(Result):
    model: str
    metrics: dict[str, Any]
    in_sample: bool
    unlabelled_rows: int = 0
    rules: list[RuleHits] | None = None
    intervals: Intervals | None = None
    fairness: list[Fairness] = []


class Sampled(Result):
    rows: int
    fields: list[str]


class Evaluated(Evaluation):
    sample: Sampled | None = None
    profit: Profit | None = None
    output: str | None = None


class Cohort(Result):
    value: str | None
    period: str | None = None
    rows: int
    approval_rate: float | None
    metrics: dict[str, Any]


class Swap(RowSet):
    model: Label
    against: Label


class Comparison(Result):
    model: str
    metrics: dict[str, Any]
    swaps: list[Swap] | None


class Performance(Evaluation):
    rows: int
    immature_rows: int
    approval_rate: float | None
    groups: list[Cohort]
    versions: list[Cohort]
    against: Comparison | None
    warnings: list[Notice]


class OutcomesRecorded(Result):
    recorded: int
    withdrawn: int
    unknown: list[str]
    unknown_count: int
    ignored_columns: list[str]


class Extracted(Result):
    dataset: str
    rows: int
    unlabelled_rows: int
    warnings: list[Notice]


class Scored(Result):
    model: str
    rows: int
    errors: int
    columns: list[str]
    output: str


class Reported(Result):
    model: str
    output: str
