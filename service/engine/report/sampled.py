"""Add what only a sample of a large table can give to its evaluation: the intervals, and fairness."""

from typing import Any, TypeVar

from service.engine.data.frames import Table
from service.engine.model.card import Figures
from service.engine.report.evaluate import EvaluateOptions, Evaluation, Sampled, evaluation_of
from service.engine.report.intervals import Interval, Intervals, MetricIntervals, bad_rate_interval
from service.engine.report.judging import Judgement, read_amounts
from service.engine.report.metrics import Outcomes

Own = TypeVar("Own", bound=Interval)


def with_sample(whole: Evaluation, table: Table, found: Judgement, options: EvaluateOptions) -> Evaluation:
    """`found` has the sample's rows, which are those of `table`."""
    drawn = evaluation_of(table, found, options.model_copy(update={"profit": None}))
    ours = found.ours.weighted(read_amounts(table, found, options.amount)) if options.amount else found.ours
    added = {"intervals": _intervals(whole, drawn, ours.outcomes), "fairness": drawn.fairness}
    if not (fields := [name for name, own in added.items() if own]):
        return whole
    return whole.model_copy(update={**added, "sample": Sampled(rows=len(found.rows), fields=fields)})


def _intervals(whole: Evaluation, drawn: Evaluation, outcomes: Outcomes) -> Intervals | None:
    """Put the sample's intervals in the order of the whole's lists, and stretch each to hold its figure."""
    if (own := drawn.intervals) is None:
        return None
    found, risk = _of_metrics(own, whole.metrics), outcomes.score
    found["bands"] = [
        _holding(bad_rate_interval(outcomes, (risk >= band.low) & (risk <= band.high)), band.bad_rate)
        for band in whole.bands or []
    ]
    if own.decisions and whole.decisions:
        sets = whole.decisions.items()
        found["decisions"] = {name: _holding(own.decisions[name], rows.bad_rate) for name, rows in sets}
    if own.rules and whole.rules:
        found["rules"] = {rule.id: _holding(own.rules[rule.id], rule.bad_rate) for rule in whole.rules}
    if own.groups and drawn.groups and whole.groups:
        by_value = {group.value: each for group, each in zip(drawn.groups, own.groups, strict=True)}
        found["groups"] = [
            MetricIntervals(**_of_metrics(by_value.get(group.value, MetricIntervals()), group.metrics))
            for group in whole.groups
        ]
    if own.against and whole.against:
        theirs: Any = whole.against.metrics
        found["against"] = MetricIntervals(**_of_metrics(own.against, theirs))
        for name in "swap_in", "swap_out":
            found[name] = _holding(getattr(own, name), getattr(whole.against, name).bad_rate)
        differences = {}
        for name, each in (own.difference or {}).items():
            value = dict(whole.metrics)[name] - theirs[name]
            held = _holding(each, value) or each
            verdict = each.verdict and ("unclear" if held.low <= 0 <= held.high else each.verdict)
            differences[name] = held.model_copy(update={"value": value, "verdict": verdict})
        found["difference"] = differences or None
    return own.model_copy(update=found)


def _of_metrics(intervals: MetricIntervals, metrics: Figures) -> dict[str, Any]:
    figures: dict[str, Any] = dict(metrics)
    return {
        name: _holding(getattr(intervals, name), figures.get(name)) for name in MetricIntervals.model_fields
    }


def _holding(interval: Own | None, value: float | None) -> Own | None:
    if interval is None or value is None:
        return interval
    return interval.model_copy(update={"low": min(interval.low, value), "high": max(interval.high, value)})
