"""Outcomes, live performance and updates, as a person reads them in a terminal."""

from service.cli.evaluation_views import MEASURES, measured, show_fairness, show_funnel, show_swaps
from service.cli.terminal import percent, say, say_table
from service.cli.views import show_warnings
from service.client.results import Cohort, ModelChange, OutcomesRecorded, Performance

_MOST_UNKNOWN = 10
_FIGURES = ["Cases", "Approved", *MEASURES]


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
    show_funnel(found.rules)
    if other := found.against:
        say()
        auc = other.metrics.get("auc")
        say(f"Against {other.model}" + (":" if auc is None else f", whose AUC on these loans is {auc:.3f}:"))
        show_swaps("Given", other)
    for column in found.fairness:
        show_fairness(column)
    if found.warnings:
        say()
        show_warnings(found.warnings)


def _show_cohorts(heading: str, cohorts: list[Cohort]) -> None:
    rows = [
        (
            "(none)" if cohort.value is None else cohort.value,
            cohort.period,
            f"{cohort.rows:,}",
            percent(cohort.approval_rate),
            *measured(cohort.metrics),
        )
        for cohort in cohorts
    ]
    say_table([heading, "Period", *_FIGURES], rows, _FIGURES)


def show_changes(changes: list[ModelChange]) -> None:
    for change in changes:
        say("- ", change.detail)
