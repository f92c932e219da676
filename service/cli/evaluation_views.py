"""An evaluation, with its intervals, profit and fairness, as a person reads it in a terminal."""

from collections.abc import Callable
from typing import Any

from service.cli.terminal import coloured, fixed, input_name, percent, say, say_table, text
from service.client.results import (
    Comparison,
    Evaluated,
    Fairness,
    Interval,
    Intervals,
    Profit,
    RowSet,
    RuleHits,
)

MEASURES = ["Labelled", "Bad", "Predicted", "AUC", "KS", "RMSE", "Accuracy"]

_SCORES = {"auc": "AUC", "ks": "KS", "rmse": "RMSE", "mae": "MAE", "r2": "R²", "accuracy": "Accuracy"}
_VERDICTS = {"better": "better", "worse": "worse", "unclear": "within chance", None: "in-sample"}
_MOST_PROXIES = 5


def show_evaluation(found: Evaluated, by: str | None) -> None:
    # `Evaluated` does not declare `against`, `decisions` or `groups`, since programs read them as dicts.
    fields, intervals = found.model_dump(), found.intervals or Intervals()
    other = fields["against"] and Comparison(**fields["against"])
    unlabelled = f", and {found.unlabelled_rows:,} without a label" if found.unlabelled_rows else ""
    weighted = f", weighted by {fields['amount']}" if fields["amount"] else ""
    say(text(found.model, "bold"), f" on {found.metrics['rows']:,} labelled rows{unlabelled}{weighted}")
    if found.in_sample or (other and other.metrics["in_sample"]):
        flattered = found.model if found.in_sample else other.model
        say(text("Warning: ", "yellow"), f"{flattered} trained on some of them, so its figures flatter it.")
    if sample := found.sample:
        say(f"From a sample of {sample.rows:,} rows: {' and '.join(sample.fields)}.")
    _show_scores(found, intervals, other)
    if decisions := fields["decisions"]:
        _show_decisions({name: RowSet(**own) for name, own in decisions.items()}, intervals)
    show_funnel(found.rules)
    if groups := fields["groups"]:
        rows = [(_named(own["value"]), percent(own["share"]), *measured(own["metrics"])) for own in groups]
        say()
        say_table([by or "", "Share", *MEASURES], rows, ["Share", *MEASURES])
    if other and other.swaps:
        say()
        show_swaps(found.model, other)
    if found.profit:
        _show_profit(found.profit, found.model, other.model if other else None)
    for column in found.fairness:
        show_fairness(column)


def _show_scores(found: Evaluated, intervals: Intervals, other: Comparison | None) -> None:
    rows = []
    for name, title in _SCORES.items():
        if (value := found.metrics.get(name)) is not None:
            gap = (intervals.difference or {}).get(name)
            rows.append(
                (
                    title,
                    _within(value, getattr(intervals, name, None), fixed),
                    fixed(other.metrics.get(name)) if other else None,
                    gap and _within(gap.value, gap, lambda value: f"{value:+.3f}"),
                    gap and _VERDICTS[gap.verdict],
                )
            )
    if rows:
        say()
        ours = "Value (95% interval)" if intervals.auc else "Value"
        say_table(["Figure", ours, other.model if other else "", "Difference", "Verdict"], rows)


def _show_decisions(decisions: dict[Any, RowSet], intervals: Intervals) -> None:
    rows = [
        (
            coloured(name),
            f"{own.rows:,}",
            percent(own.share),
            _within(own.bad_rate, (intervals.decisions or {}).get(name)),
        )
        for name, own in decisions.items()
    ]
    say()
    say_table(["Decision", "Rows", "Share", "Bad"], rows, ["Rows", "Share"])


def show_funnel(rules: list[RuleHits] | None) -> None:
    numbers = ["Hits", "Share", "Alone", "Bad"]
    rows = [
        (
            rule.id,
            rule.then,
            f"{rule.rows:,}",
            percent(rule.share),
            f"{rule.only.rows:,}",
            percent(rule.bad_rate),
        )
        for rule in rules or []
    ]
    if rows:
        say()
        say_table(["Rule", "Then", *numbers], rows, numbers)


def show_swaps(ours: str, other: Comparison) -> None:
    rows = [
        (swap.model, swap.against, f"{swap.rows:,}", percent(swap.bad_rate) or "unknown")
        for swap in other.swaps or []
    ]
    say_table([ours, other.model, "Cases", "Bad"], rows, ["Cases", "Bad"])


def _show_profit(profit: Profit, ours: str, theirs: str | None) -> None:
    best = next(own for own in profit.cutoffs if own.cutoff == profit.best_cutoff)
    # A rounded cut-off could fall on the other side of a leaf's risk.
    choice = "at any risk" if best.cutoff is None else f"below a risk of {best.cutoff}"
    say()
    say(f"The most profit comes from approving {choice}, which is {percent(best.approval_rate)} of the rows.")
    rows = [
        ("That cut-off, on the rows that chose it", profit.best),
        ("A cut-off chosen so, on held-out rows", profit.held_out),
        (f"The policy of {ours}", profit.current),
        (f"The policy of {theirs}", profit.against),
    ]
    say_table(
        ["Under", "Profit"], [(name, fixed(own, 2)) for name, own in rows if own is not None], ["Profit"]
    )


def show_fairness(found: Fairness) -> None:
    say()
    if found.detail:
        say(f"Fairness by {found.column} was not measured: {found.detail}")
        return
    numbers = ["Rows", "Approved", "Good refused", "Bad approved", "Bad", "Predicted"]
    rows = [
        (
            _named(own.value),
            f"{own.rows:,}",
            percent(own.approval_rate),
            _within(own.impact_ratio, own.intervals.get("impact_ratio"), lambda value: fixed(value, 2)),
            *map(percent, (own.false_positive_rate, own.false_negative_rate, own.bad_rate, own.mean_risk)),
        )
        for own in found.groups
    ]
    say_table([found.column, *numbers[:2], "Impact ratio", *numbers[2:]], rows, numbers)
    if proxies := found.proxies[:_MOST_PROXIES]:
        listed = ", ".join(
            f"{input_name(own.feature, own.item)} (AUC {own.auc:.2f} for {own.group})" for own in proxies
        )
        say(f"These stand in for {found.column}: {listed}")


def measured(metrics: dict[str, Any]) -> list[str | None]:
    """Return the cells under `MEASURES`."""
    return [
        f"{metrics['rows']:,}",
        percent(metrics.get("bad_rate")),
        percent(metrics.get("mean_risk")),
        *(fixed(metrics.get(name)) for name in ("auc", "ks", "rmse")),
        None if "bad_rate" in metrics else percent(metrics.get("accuracy")),
    ]


def _within(
    value: float | None, interval: Interval | None, show: Callable[[float], str | None] = percent
) -> str | None:
    if value is None:
        return None
    return f"{show(value)} ({show(interval.low)} to {show(interval.high)})" if interval else show(value)


def _named(value: str | None) -> str:
    return "(none)" if value is None else value
