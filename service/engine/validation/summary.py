"""The first sheet: what the model is, how well it does, every warning, and room to sign."""

import hashlib
from datetime import UTC, datetime
from operator import itemgetter
from typing import Any

from service import VERSION
from service.engine.data.notice import Notice
from service.engine.validation.fairness import lowest
from service.engine.validation.figures import headline, sample_name, samples_table
from service.engine.validation.findings import Findings
from service.engine.validation.populations import is_shifted
from service.engine.validation.provenance import given_dataset, held_out, moment
from service.engine.validation.sheet import Column, Sheet
from service.engine.validation.structure import not_holding_up
from service.engine.validation.words import Words

_SIGNERS = ["Model developer", "Independent validator", "Credit committee"]


def fill_summary(sheet: Sheet, found: Findings, gaps: list[tuple[str, str]]) -> None:
    words, card = sheet.words, found.card
    sheet.title("Model validation report")
    sheet.facts(
        [
            ("Model", found.history[0]["model"] if found.history else None),
            ("Algorithm", _algorithm(words, found)),
            ("Updates since training", card.update and card.update.number),
            ("Predicts", _predicts(words, found)),
            ("Policy", _policy(words, found)),
            ("Method of validation", card.validation and held_out(words, card.validation)),
            ("Dataset", given_dataset(words, found)),
            ("SHA-256 of the model", hashlib.sha256(found.model.to_json()).hexdigest()),
            ("Report made", words.say("{}, by whytree {}", moment(datetime.now(UTC)), VERSION)),
        ]
    )
    sheet.heading("Performance")
    samples_table(sheet, found, *headline(found))
    if facts := [fact for fact in _findings(words, found) if fact[1] is not None]:
        sheet.heading("Findings")
        sheet.facts(facts)
    sheet.heading("Warnings")
    sheet.table(
        warnings := _warnings(found),
        Column("Warning", words.title),
        Column("Detail", words.warning, is_wide=True),
    )
    if not warnings:
        sheet.note("There are no warnings.")
    if gaps:
        sheet.heading("Not covered by this report")
        sheet.table(gaps, Column("Sheet", itemgetter(0)), Column("Why", itemgetter(1), is_wide=True))
    sheet.heading("Signatures", room=170)
    blanks = [Column(title, lambda role: "", is_wide=True) for title in ("Name", "Signature", "Date")]
    sheet.table(_SIGNERS, Column("Role", words.say), *blanks, least_height=32)


def _algorithm(words: Words, found: Findings) -> str:
    card, name = found.card, words.name(found.card.algorithm)
    if card.scorecard:
        return words.say("{}; tables: {}", name, len(card.scorecard.tables))
    if found.model.predictor.is_ensemble:
        return words.say("{}; trees: {}", name, f"{card.n_trees:,}")
    return words.say("{}; leaves: {}; depth: {}", name, f"{card.n_leaves:,}", card.depth)


def _predicts(words: Words, found: Findings) -> str:
    card = found.card
    if found.is_risk:
        return words.say("The risk that `{}` is {}", card.target, card.positive_class)
    if card.classes:
        return words.say("`{}`, one of {} classes", card.target, len(card.classes))
    return words.say("`{}`, a number", card.target)


def _policy(words: Words, found: Findings) -> str | None:
    if not (policy := found.card.policy):
        return words.say("None") if found.is_risk else None
    cutoffs = {"review": policy.review, "decline": policy.decline}
    parts = [
        words.say("{} from a risk of {}", words.name(name), f"{at * 100:.6g}%")
        for name, at in cutoffs.items()
        if at is not None
    ]
    return words.join(parts + [words.say("Rules: {}", len(policy.rules))] * bool(policy.rules), "; ")


def _findings(words: Words, found: Findings) -> list[tuple[str, Any]]:
    """Repeat what the other sheets show that a signer must not miss."""
    facts: list[tuple[str, Any]] = []
    if found.main and found.main.decisions:
        approved, name = found.main.decisions["approve"], sample_name(words, found.main.metrics)
        parts = [words.say("{} approved", f"{approved.share:.1%}")]
        if approved.bad_rate is not None:
            parts.append(words.say("their bad rate is {}", f"{approved.bad_rate:.1%}"))
        parts += [words.say("by the cut-offs alone")] * bool(found.lacking)
        facts.append(("Decisions", words.say("{}: {}", name, words.join(parts, "; "))))
    facts.append(("Not holding up", not_holding_up(words, found)))
    if found.drift and not found.is_split_at_random:
        if score := found.drift.score:
            psi = f"{score.psi:.3f} ({words.name(score.verdict)})"
            facts.append(("PSI of the output", words.sample(psi, found.repeats_training_rows)))
        shifted = [shift.name for shift in found.drift.inputs if is_shifted(shift.verdict)]
        facts.append(("Inputs that shifted", words.some(shifted)))
    for entry in (found.main and found.main.fairness) or []:
        if group := lowest(entry):
            ratio = f"{group.impact_ratio:.2f} ({entry.column}: {words.value(group.value)})"
            facts.append(("Lowest impact ratio", ratio))
    return facts


def _warnings(found: Findings) -> list[Notice]:
    """Return the card's warnings, and those of screening's flags that the card does not have."""
    if not (screening := found.screening):
        return found.card.warnings
    flags = {(str(flag), feature.name) for feature in screening.features for flag in feature.flags}
    flags -= {(notice.code, notice.feature or "") for notice in found.card.warnings}
    return [*found.card.warnings, *(own for own in screening.warnings if (own.code, own.feature) in flags)]
