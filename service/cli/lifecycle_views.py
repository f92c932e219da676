"""Outcomes, live performance and updates, as a person reads them in a terminal."""

from typing import Any

from service.cli.terminal import say, say_table
from service.cli.views import show_warnings
from service.client.results import Cohort, ModelChange, OutcomesRecorded, Performance

_MOST_UNKNOWN = 10
_FIGURES = ["Cases", "Approved", "Labelled", "Bad", "Predicted", "AUC", "KS", "RMSE", "Accuracy"]


def show_recorded(recorded: OutcomesRecorded) -> None:
    say(f"Recorded {recorded.recorded:,} outcomes.")
    if recorded.withdrawn:
        say(f"{recorded.withdrawn:,} of them were empty, which withdraws an earlier outcome.")
    if recorded.unknown_count:
        more = ", ..." if recorded.unknown_count > _MOST_UNKNOWN else ""
        say(
            f"{recorded.unknown_count:,} had no decision: {', '.join(recorded.unknown[:_MOST_UNKNOWN])}{more}"
        )
    if recorded.ignored_columns:
        say(f"These columns were not read: {', '.join(recorded.ignored_columns)}")


def show_performance(found: Performance, grouping: str) -> None:
    if not found.rows:
        say(f"{found.model} recorded no decision in this period.")
        return
    whole = Cohort(value="all", rows=found.rows, approval_rate=found.approval_rate, metrics=found.metrics)
    _show_cohorts("Version", [*found.versions, whole])
    if grouping not in ("version", "model") or found.groups[0].period:
        say()
        _show_cohorts(grouping.capitalize(), found.groups)
    if found.rules:
        say()
        rows = [
            (
                rule.id,
                rule.then,
                f"{rule.rows:,}",
                _share(rule.share),
                f"{rule.only.rows:,}",
                _share(rule.bad_rate),
            )
            for rule in found.rules
        ]
        numbers = ["Hits", "Share", "Alone", "Bad"]
        say_table(["Rule", "Then", *numbers], rows, numbers)
    if other := found.against:
        say()
        auc = other.metrics.get("auc")
        say(f"Against {other.model}" + (":" if auc is None else f", whose AUC on these loans is {auc:.3f}:"))
        swaps = [
            (swap.model, swap.against, f"{swap.rows:,}", _share(swap.bad_rate) or "unknown")
            for swap in other.swaps or []
        ]
        say_table(["Given", other.model, "Cases", "Bad"], swaps, ["Cases", "Bad"])
    if found.warnings:
        say()
        show_warnings(found.warnings)


def _show_cohorts(heading: str, cohorts: list[Cohort]) -> None:
    rows = [
        (
            "(none)" if cohort.value is None else cohort.value,
            cohort.period,
            f"{cohort.rows:,}",
            _share(cohort.approval_rate),
            *_measured(cohort.metrics),
        )
        for cohort in cohorts
    ]
    say_table([heading, "Period", *_FIGURES], rows, _FIGURES)


def _measured(metrics: dict[str, Any]) -> list[str | None]:
    scores = [metrics.get(name) for name in ("auc", "ks", "rmse")]
    return [
        f"{metrics['rows']:,}",
        _share(metrics.get("bad_rate")),
        _share(metrics.get("mean_risk")),
        *(None if score is None else f"{score:,.3f}" for score in scores),
        None if "bad_rate" in metrics else _share(metrics.get("accuracy")),
    ]


def show_changes(changes: list[ModelChange]) -> None:
    for change in changes:
        say("- ", change.detail)


def _share(value: float | None) -> str | None:
    return None if value is None else f"{value:.1%}"
