"""The sheet of the policy: its cut-offs and rules, what they decide, and what they would earn."""

from typing import Any

from service.engine.options import Policy
from service.engine.report.cut_scores import last_score_at
from service.engine.report.evaluate import Evaluation
from service.engine.validation.charts import Chart, Series
from service.engine.validation.figures import (
    NEEDS_LABELS,
    NEEDS_TWO_CLASSES,
    WITHOUT_RULES,
    interval_columns,
    measured_on,
)
from service.engine.validation.findings import Findings
from service.engine.validation.sheet import COUNT, NUMBER, PERCENT, Book, Column, Sheet, value_of, values_of

_CUTOFF, _MONEY = "0.0###%", "#,##0.00"


def policy_sheet(book: Book, found: Findings) -> None:
    sheet, policy, evaluation = Sheet(book, "Policy", 28, 9), found.card.policy, found.main
    sheet.title("Policy")
    if not found.is_risk:
        sheet.missing(NEEDS_TWO_CLASSES)
        return
    if policy:
        _cutoffs(sheet, found, policy)
        _rules(sheet, policy)
    else:
        sheet.note("This version has no policy, so its answers give a risk but no decision.", alert=True)
    if evaluation is None:
        if policy:
            sheet.missing("What the policy decides needs a dataset. Make the report again with one.")
        return
    if policy or found.has_labels:
        sheet.heading("Decisions")
        measured_on(sheet, evaluation)
    if found.lacking:
        sheet.note(WITHOUT_RULES, sheet.words.join(found.lacking), alert=True)
    _decisions(sheet, evaluation)
    _funnel(sheet, evaluation)
    if found.has_labels and (curve := [own for own in evaluation.cutoffs or [] if own.bad_rate is not None]):
        sheet.charts(_curve(sheet, "Bad rate among the approved", curve, "bad_rate", "0%"))
    _profit(sheet, found)


def _cutoffs(sheet: Sheet, found: Findings, policy: Policy) -> None:
    words, card = sheet.words, found.model.predictor.scorecard
    bounds = [(words.name("review"), policy.review), (words.name("decline"), policy.decline)]
    bounds += [
        (words.say("Grade {}", name), at)
        for name, at in sorted(policy.grades.items(), key=lambda own: own[1])
    ]
    sheet.table(
        [
            {"name": name, "risk": at, "score": card and last_score_at(card, at)}
            for name, at in bounds
            if at is not None
        ],
        Column("Cut-offs", "name"),
        Column("Risk from", "risk", _CUTOFF),
        Column("Score up to", "score", NUMBER),
    )
    if policy.unfamiliar == "review":
        sheet.note("A record with an unfamiliar value is never approved: it goes to review instead.")
    else:
        sheet.note("A record with an unfamiliar value is decided as any other, with a warning.")
    if policy.keep:
        sheet.note("Further fields that are recorded: {}", words.join(policy.keep))


def _rules(sheet: Sheet, policy: Policy) -> None:
    def reason(rule: Any) -> str | None:
        parts = [rule.reason.code, sheet.words.own_text(rule.reason.text)] if rule.reason else []
        return " ".join(filter(None, parts)) or None

    def if_unknown(rule: Any) -> str | None:
        if rule.then not in ("decline", "review"):
            return None
        return sheet.say("Passes" if rule.unknown == "pass" else "Not approved")

    if policy.rules:
        sheet.heading("Policy rules")
        sheet.table(
            policy.rules,
            Column("Rule", "id"),
            Column("Decision", lambda rule: sheet.words.name(rule.then)),
            Column("Condition", "when", is_wide=True),
            Column("Reason", reason, is_wide=True),
            Column("If unknown", if_unknown),
        )


def _decisions(sheet: Sheet, evaluation: Evaluation) -> None:
    intervals = value_of(evaluation, "intervals.decisions") or {}
    decisions = (evaluation.decisions or {}).items()
    sheet.table(
        [dict(own) | {"name": name, "interval": intervals.get(name)} for name, own in decisions],
        Column("Decision", lambda row: sheet.words.name(row["name"])),
        Column("Rows", "rows", COUNT),
        Column("Share", "share", PERCENT),
        Column("Bad rate", "bad_rate", PERCENT),
        *interval_columns("interval"),
    )


def _funnel(sheet: Sheet, evaluation: Evaluation) -> None:
    if not evaluation.rules:
        return
    intervals = value_of(evaluation, "intervals.rules") or {}
    sheet.heading("The funnel of the rules")
    sheet.table(
        [dict(own) | {"interval": intervals.get(own.id)} for own in evaluation.rules],
        Column("Rule", "id"),
        Column("Decision", lambda row: sheet.words.name(row["then"])),
        Column("Rows", "rows", COUNT),
        Column("Share", "share", PERCENT),
        Column("Bad rate", "bad_rate", PERCENT),
        *interval_columns("interval"),
        Column("Rows", "only.rows", COUNT, over="Matched by it alone"),
        Column("Bad rate", "only.bad_rate", PERCENT, over="Matched by it alone"),
        Column("Unknown rows", "unknown_rows", COUNT),
    )


def _curve(sheet: Sheet, title: str, cutoffs: list[Any], path: str, format: str) -> Chart:
    series = Series(sheet.say(title), values_of(cutoffs, "approval_rate"), values_of(cutoffs, path))
    return Chart(
        "curve",
        sheet.say("{}, at each cut-off", series.name),
        [series],
        format,
        sheet.say("Approval rate"),
        x_max=1,
    )


def _profit(sheet: Sheet, found: Findings) -> None:
    if not (payoffs := found.options.profit):
        return
    sheet.heading("Profit")
    if not (profit := found.profit):
        sheet.note(NEEDS_LABELS, alert=True)
        return
    if found.options.amount is None:
        sheet.note("Each loan earns {} if good, and {} if bad.", payoffs.good, payoffs.bad)
    else:
        sheet.note(
            "Each unit of `{}` earns {} if good, and {} if bad.",
            found.options.amount,
            payoffs.good,
            payoffs.bad,
        )
    best = next(own for own in profit.cutoffs if own.cutoff == profit.best_cutoff)
    sheet.facts(
        [
            ("Bad rate that breaks even", profit.break_even, PERCENT),
            ("Profit under the policy", profit.current, _MONEY),
            (
                "Best cut-off",
                sheet.say("None") if profit.best_cutoff is None else profit.best_cutoff,
                _CUTOFF,
            ),
            ("Its profit (in-sample)", profit.best, _MONEY),
            ("Its profit on held-out rows", profit.held_out, _MONEY),
        ]
    )
    if best.unlabelled_share:
        sheet.note(
            "{} of the rows that the best cut-off approves have no outcome. Their profit or loss is unknown, "
            "and is in none of these figures.",
            f"{best.unlabelled_share:.1%}",
            alert=True,
        )
    sheet.charts(_curve(sheet, "Profit", profit.cutoffs, "profit", NUMBER))
