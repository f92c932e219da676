"""The sheet of fairness: how the groups of each protected column fare."""

from service.engine.report.fairness import FairGroup, Fairness
from service.engine.report.proxies import FEWEST_ROWS
from service.engine.validation.charts import Chart, Series
from service.engine.validation.figures import (
    NEEDS_DATASET,
    WITHOUT_RULES,
    headline,
    interval_columns,
    measured_on,
    metric_columns,
)
from service.engine.validation.findings import Findings
from service.engine.validation.sheet import COUNT, FINE, PERCENT, RATIO, Book, Column, Sheet, values_of

_FOUR_FIFTHS = 0.8
_MOST_BARS = 20


def fairness_sheet(book: Book, found: Findings) -> None:
    sheet, evaluation = Sheet(book, "Fairness", 19, 11), found.main
    sheet.title("Fairness")
    if not evaluation or not evaluation.fairness:
        unmeasured = "No column is marked `protected`, so fairness was not measured."
        sheet.missing(NEEDS_DATASET if found.model.options.protected else unmeasured)
        return
    measured_on(sheet, evaluation)
    if excluded := sheet.words.join(found.model.options.exclude_labels):
        sheet.note("Fairness is of all applicants, so it also counts the rows whose outcome is {}.", excluded)
    if found.lacking:
        sheet.note(WITHOUT_RULES, sheet.words.join(found.lacking), alert=True)
    if found.is_risk:
        sheet.note(
            "The impact ratio is a group's approval rate over that of the best-approved group of 30 rows or "
            "more, and is shaded under 0.8. A low one calls for a closer look. It does not prove "
            "discrimination, nor does a high one rule it out."
        )
    if found.is_risk and not found.card.policy:
        sheet.note("With no policy, a row counts as approved if it is predicted to be good.")
    for entry in evaluation.fairness:
        sheet.heading("Groups of `{}`", entry.column)
        if entry.detail:
            phrase = "`{}` could not be measured: the dataset lacks it, or it has no values, or too many."
            sheet.missing(phrase, entry.column)
            continue
        _groups(sheet, found, entry)
        _proxies(sheet, found, entry)


def lowest(entry: Fairness) -> FairGroup | None:
    """Return the least approved of the groups that are large enough to judge."""
    groups = [own for own in entry.groups if own.impact_ratio is not None and own.rows >= FEWEST_ROWS]
    return min(groups, key=lambda own: own.impact_ratio or 0, default=None)


def _groups(sheet: Sheet, found: Findings, entry: Fairness) -> None:
    sheet.table(
        entry.groups,
        Column("Group", lambda group: sheet.words.value(group.value), is_wide=True),
        Column("Rows", "rows", COUNT),
        Column("Approval rate", "approval_rate", PERCENT),
        Column("Impact ratio", "impact_ratio", RATIO),
        *interval_columns("intervals.impact_ratio", RATIO),
        Column("Good, not approved", "false_positive_rate", PERCENT),
        Column("Bad, approved", "false_negative_rate", PERCENT),
        *metric_columns(found, *headline(found)),
        alert=lambda group: group.impact_ratio is not None and group.impact_ratio < _FOUR_FIFTHS,
    )
    if found.is_risk:
        shown = sorted(entry.groups, key=lambda group: -group.rows)[:_MOST_BARS]
        shown = [group for group in entry.groups if group in shown]
        names = [sheet.words.value(group.value) for group in shown]
        rates = Series(sheet.say("Approval rate"), names, values_of(shown, "approval_rate"))
        sheet.charts(Chart("column", sheet.say("Approval rate by `{}`", entry.column), [rates]))


def _proxies(sheet: Sheet, found: Findings, entry: Fairness) -> None:
    sheet.heading("Inputs that stand in for `{}`", entry.column, room=70)
    sheet.table(
        entry.proxies,
        Column("Input", lambda proxy: found.labelled(proxy.feature), is_wide=True),
        Column("The group that it tells apart", "group", is_wide=True),
        Column("AUC", "auc", FINE),
        Column("Most telling item", "item", is_wide=True),
        Column("Importance", "importance", PERCENT),
    )
    if not entry.proxies:
        sheet.note("No single input tells its groups apart. Several together still might.")
