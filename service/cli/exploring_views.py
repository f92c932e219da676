"""Screening and mined rules, as a person reads them in a terminal."""

from service.cli.terminal import fixed, percent, say, say_table, text
from service.cli.views import show_warnings
from service.client.results import Exploration, Hits, MeasuredRule, Mined, Screened, ScreenedFeature

_MOST_SIMILAR = 3
_COLOURS = {"holds": "green", "fails": "red"}


def show_screening(found: Screened, with_bins: bool) -> None:
    _show_population(found, "rows")
    features = [own for feature in found.features for own in feature.items or [feature]]
    numbers = ["IV", "Held-out IV", "KS", "AUC", "Missing", "PSI"]
    rows = [
        (
            feature.name,
            fixed(feature.iv),
            fixed(feature.validation.iv) if feature.validation else None,
            fixed(feature.ks),
            fixed(feature.auc),
            percent(feature.missing_rate),
            fixed(feature.psi),
            text(", ".join(feature.flags), "yellow"),
            ", ".join(feature.similar[:_MOST_SIMILAR]) + ", ..." * (len(feature.similar) > _MOST_SIMILAR),
        )
        for feature in features
    ]
    say()
    say_table(["Column", *numbers, "Flags", "Similar to"], rows, numbers)
    for feature in features if with_bins else ():
        _show_bins(feature)
    _show_notices(found)


def _show_bins(feature: ScreenedFeature) -> None:
    numbers = ["Rows", "Share", "Bad", "Held-out bad", "WOE"]
    rows = [
        (
            own.condition,
            f"{own.rows:,}",
            percent(own.hit_rate),
            percent(own.bad_rate),
            percent(own.validation.bad_rate) if own.validation else None,
            fixed(own.woe),
        )
        for own in feature.bins
    ]
    say()
    say_table(["Bin", *numbers], rows, numbers)


def show_mined(found: Mined) -> None:
    _show_population(found, f"rows that {found.after} approves" if found.after else "rows")
    for heading, rules in ("Mined rule", found.rules), ("Your rule", found.tried):
        if rules:
            _show_rules(heading, rules)
    _show_notices(found)


def _show_rules(heading: str, rules: list[MeasuredRule]) -> None:
    numbers = ["Hits", "Bad", "Lift", "Held-out hits", "Bad", "Lift", "New"]
    rows = [
        (
            rule.policy_rule["id"],
            *_hits(rule),
            *_hits(rule.validation),
            f"{(rule.validation or rule).marginal.rows:,}",
            text(rule.verdict, _COLOURS.get(rule.verdict, "")),
            rule.when,
        )
        for rule in rules
    ]
    say()
    say_table(["Id", *numbers, "Verdict", heading], rows, numbers)
    last = rules[-1]
    whole, kind = (
        (last.validation.cumulative, "held-out") if last.validation else (last.cumulative, "training")
    )
    if len(rules) > 1 and whole.rows:
        share, bad = percent(whole.hit_rate), percent(whole.bad_rate)
        say(f"Together they hit {share} of the {kind} rows, and {bad} of those are bad.")


def _hits(hits: Hits | None) -> list[str | None]:
    return [f"{hits.rows:,}", percent(hits.bad_rate), fixed(hits.lift, 2)] if hits else [None] * 3


def _show_population(found: Exploration, rows: str) -> None:
    held = f" Another {found.validation.rows:,} are held out." if found.validation else ""
    outcome = f"{found.target} = {found.positive_class}"
    say(f"Of {found.rows:,} {rows}, {percent(found.bad_rate)} have {outcome}.{held}")


def _show_notices(found: Exploration) -> None:
    if found.left_out or found.warnings:
        say()
    if found.left_out:
        say("Left out: ", ", ".join(str(notice.feature) for notice in found.left_out))
    show_warnings(found.warnings)
