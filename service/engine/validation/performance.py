"""The sheets of performance: by sample, by period, and calibration."""

from operator import itemgetter
from typing import Any, Literal

from service.engine.model.card import Measured
from service.engine.report.evaluate import Group
from service.engine.validation.charts import Chart, Series
from service.engine.validation.figures import (
    IN_SAMPLE,
    METRICS,
    NEEDS_DATASET,
    NEEDS_LABELS,
    NEEDS_TWO_CLASSES,
    WITHOUT_RULES,
    headline,
    interval_columns,
    measured_on,
    metric_columns,
    sample_name,
    samples_table,
)
from service.engine.validation.findings import Findings, Measurement
from service.engine.validation.sheet import (
    COUNT,
    NUMBER,
    PERCENT,
    RATIO,
    Book,
    Column,
    Sheet,
    value_of,
    values_of,
)
from service.engine.validation.words import Verbatim

_MOST_CONFUSED = 9  # classes


def performance_sheet(book: Book, found: Findings) -> None:
    sheet = Sheet(book, "Performance", n_narrow=9)
    sheet.title("Performance by sample")
    samples_table(sheet, found)
    if not found.samples:
        return
    if any("undefined" in own.metrics for own in found.samples):
        sheet.note("A blank is a figure that the rows cannot give, since their outcomes are all alike.")
    names = [sample_name(sheet.words, own.metrics) for own in found.samples]
    sheet.charts(_chart(sheet, "column", names, found.samples, _drawn(found)), *_roc(sheet, found.samples))
    if found.is_risk:
        _intervals(sheet, found)
    if found.card.update:
        sheet.heading("Beside the version before the update, on the same rows")
        both = {"This version": found.card.metrics, "The earlier version": found.card.update.previous_metrics}
        rows = [{"name": sheet.say(name), "metrics": metrics} for name, metrics in both.items()]
        columns = [Column("Version", "name", is_wide=True), Column("Rows", "metrics.rows", COUNT)]
        sheet.table(rows, *columns, *metric_columns(found))
    if len(found.card.classes) > 2:
        _classes(sheet, found, found.samples[-1].metrics)


def _chart(
    sheet: Sheet, kind: Literal["column", "line"], labels: list[str], items: list[Any], names: tuple[str, ...]
) -> Chart:
    """Draw one metric, or two that share a scale."""
    titles = [sheet.say(METRICS[name][0]) for name in names]
    series = [
        Series(title, labels, values_of(items, f"metrics.{name}"))
        for title, name in zip(titles, names, strict=True)
    ]
    title = sheet.say("{} and {}", *titles) if len(titles) > 1 else titles[0]
    format = "0%" if METRICS[names[0]][1] == PERCENT else NUMBER
    return Chart(kind, title, series, format, y_max=1 if "auc" in names else None, has_markers=True)


def _drawn(found: Findings) -> tuple[str, ...]:
    return ("auc", "ks") if found.is_risk else ("accuracy",) if found.card.classes else ("rmse", "mae")


def _roc(sheet: Sheet, samples: list[Measurement]) -> list[Chart]:
    curves = [
        Series(
            sample_name(sheet.words, metrics),
            values_of(own.cutoffs, "good_declined"),
            values_of(own.cutoffs, "bad_declined"),
        )
        for metrics, own in samples
        if own and own.cutoffs and metrics.get("auc") is not None
    ]
    chance = Series(sheet.say("Chance"), [0, 1], [0, 1], is_guide=True)
    titles = sheet.say("Good cases declined"), sheet.say("Bad cases declined")
    return [Chart("curve", sheet.say("ROC curve"), [*curves, chance], "0%", *titles, 1, 1)] if curves else []


def _intervals(sheet: Sheet, found: Findings) -> None:
    sheet.heading("95% confidence intervals")
    if not (samples := [own for own in found.samples if own.evaluation]):
        sheet.note(NEEDS_LABELS)
        return
    bounds = [
        column
        for name, (title, format) in METRICS.items()
        if format and name in ("bad_rate", "auc", "ks")
        for column in (
            Column("Estimate", f"metrics.{name}", format, over=title),
            *interval_columns(f"evaluation.intervals.{name}", format, title),
        )
    ]
    name = Column("Sample", lambda own: sample_name(sheet.words, own.metrics), is_wide=True)
    sheet.table(samples, name, *bounds, alert=lambda own: own.metrics["in_sample"])


def _classes(sheet: Sheet, found: Findings, metrics: Measured) -> None:
    sheet.heading("Classes: {}", sample_name(sheet.words, metrics))
    sheet.table(
        metrics["classes"],
        Column("Class", lambda own: str(own["label"])),
        Column("Share", "share", PERCENT),
        Column("Precision", "precision", PERCENT),
        Column("Recall", "recall", PERCENT),
    )
    if len(labels := list(map(str, found.card.classes))) <= _MOST_CONFUSED:
        sheet.heading("Confusion matrix: {}", sample_name(sheet.words, metrics))
        rows = [
            {"actual": label} | dict(enumerate(counts))
            for label, counts in zip(labels, metrics["confusion"], strict=True)
        ]
        predicted = [
            Column(Verbatim(label), itemgetter(at), COUNT, over="Prediction")
            for at, label in enumerate(labels)
        ]
        sheet.table(rows, Column("Actual", "actual"), *predicted)


def periods_sheet(book: Book, found: Findings) -> None:
    sheet, evaluation = Sheet(book, "Periods", 26, 8), found.periods
    sheet.title("Performance by period")
    if not evaluation or not (groups := evaluation.groups):
        no_dates = "No usable column of dates is known. Name the column of periods with `by`."
        sheet.missing(NEEDS_DATASET if found.table is None else no_dates)
        return

    measured_on(sheet, evaluation)
    if found.lacking:
        sheet.note(WITHOUT_RULES, sheet.words.join(found.lacking), alert=True)
    names = [sheet.words.value(group.value) for group in groups]
    if charts := _period_charts(sheet, found, names, groups):
        sheet.charts(*charts)
    sheet.table(
        [dict(group) | {"name": name} for group, name in zip(groups, names, strict=True)],
        Column(
            Verbatim(found.by or ""),
            lambda own: sheet.words.sample(own["name"], own["in_sample"]),
            is_wide=True,
        ),
        Column("Rows", lambda own: own["metrics"]["rows"] + own["unlabelled_rows"], COUNT),
        Column("With no outcome", lambda own: own["unlabelled_rows"] or None, COUNT),
        *metric_columns(found, *headline(found)),
        Column("Share", "decisions.approve.share", PERCENT, over="The approved"),
        Column("Bad rate", "decisions.approve.bad_rate", PERCENT, over="The approved"),
        alert=itemgetter("in_sample"),
        is_main=True,
    )
    if evaluation.in_sample:
        sheet.note(IN_SAMPLE)


def _period_charts(sheet: Sheet, found: Findings, labels: list[str], groups: list[Group]) -> list[Chart]:
    if not found.has_labels:
        rates = Series(sheet.say("Approval rate"), labels, values_of(groups, "decisions.approve.share"))
        return [Chart("line", rates.name, [rates], has_markers=True)] if found.card.policy else []
    drawn = [*[("bad_rate", "mean_risk")] * found.is_risk, _drawn(found)]
    return [_chart(sheet, "line", labels, groups, names) for names in drawn]


def calibration_sheet(book: Book, found: Findings) -> None:
    sheet, evaluation = Sheet(book, "Calibration", 20, 10 if found.card.scorecard else 8), found.main
    sheet.title("Calibration")
    if not evaluation or not (bands := evaluation.bands):
        sheet.missing(NEEDS_LABELS if found.is_risk else NEEDS_TWO_CLASSES)
        return
    measured_on(sheet, evaluation)
    sheet.note("A calibrated model's mean risk is close to the bad rate in every band.")
    spreads = value_of(evaluation, "intervals.bands") or [None] * len(bands)
    sheet.table(
        [dict(band) | {"interval": spread} for band, spread in zip(bands, spreads, strict=True)],
        Column("Risk", lambda band: _span(sheet, f"{band['low']:.1%}", f"{band['high']:.1%}"), is_wide=True),
        Column("Scores", lambda band: band["scores"] and _span(sheet, *band["scores"]), is_wide=True),
        Column("Rows", "rows", COUNT),
        Column("Share", "share", PERCENT),
        Column("Mean risk", "mean_risk", PERCENT),
        Column("Bad rate", "bad_rate", PERCENT),
        *interval_columns("interval"),
        Column("Lift", "lift", RATIO),
        Column("Bad cases so far", "bad_captured", PERCENT),
    )
    risks, rates = values_of(bands, "mean_risk"), values_of(bands, "bad_rate")
    top, say = max(*risks, *rates), sheet.say
    lines = [
        Series(say("Bad rate"), risks, rates),
        Series(say("Perfect calibration"), [0, top], [0, top], True),
    ]
    numbers = [str(at + 1) for at in range(len(bands))]
    bars = [Series(say("Bad rate"), numbers, rates), Series(say("Mean risk"), numbers, risks)]
    sheet.charts(
        Chart("curve", say("Calibration"), lines, "0%", say("Mean risk"), say("Bad rate"), has_markers=True),
        Chart("column", say("Risk bands"), bars, "0%", say("Bands, the riskiest first")),
    )


def _span(sheet: Sheet, low: object, high: object) -> str:
    return str(low) if low == high else sheet.say("{} to {}", low, high)
