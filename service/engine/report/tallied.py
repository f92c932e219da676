"""The evaluation of a table too large to hold: tally each batch, and lay out the merged tallies."""

from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from service.engine.conditions.evaluator import TRUE, UNKNOWN
from service.engine.data.frames import Table, as_series
from service.engine.explain.policy import DECISIONS
from service.engine.jit import Array
from service.engine.model import Model
from service.engine.model.card import Measured, MeasuredOn
from service.engine.report.breakdowns import (
    Band,
    Ruled,
    Verdicts,
    band_of,
    bands,
    by_decision,
    compare,
    cutoffs,
    funnel,
)
from service.engine.report.cut_scores import score_of
from service.engine.report.evaluate import EvaluateOptions, Evaluation, Group
from service.engine.report.judging import Judged, Judgement, amounts_of, no_amounts
from service.engine.report.profit import Approvals, Payoffs, Profit, profit_of
from service.engine.report.tallies import (
    GROUP_STEPS,
    STEPS,
    entries_of,
    labelled_entries,
    merged,
    tallied_metrics,
    tally,
)

# A tally for each part of the evaluation: `applicants`, `ours`, `theirs`, `rules`, `swaps`, `groups`,
# `their_groups` and `profit`. `cells` is no tally, but has one cell of `by` for each group.
Tallies: TypeAlias = dict[str, pl.DataFrame]

_UNITS = 16  # sets of rows, among which the choice of the best cut-off is cross-validated


def tallies_of(table: Table, found: Judgement, options: EvaluateOptions, keys: Array) -> Tallies:
    """Tally a batch. `keys` has a random number for each of the table's rows."""
    amounts = None if options.amount is None else amounts_of(table, found, options.amount)
    tallies = {"applicants": tally(found.ours.outcomes, {})}
    if options.profit:
        columns = found.ours.ruled(with_warnings=True)._asdict() | {"unit": keys[found.rows] % _UNITS}
        columns |= {} if amounts is None else {"amount": amounts}
        tallies["profit"] = tally(found.ours.outcomes, columns | _verdicts(found), STEPS)
    found = found if amounts is None else found.by_amount(amounts)
    if not len(found.rows):
        return tallies
    ours, outcomes = found.ours, found.ours.outcomes
    tallies["ours"] = tally(outcomes, _marks(ours) | ours.ruled(bool(options.policy))._asdict(), STEPS)
    if ours.model.rulebook.rules:
        tallies["rules"] = tally(outcomes, {f"rule {at}": own for at, own in enumerate(ours.truths.T)})
    if found.theirs:
        tallies["theirs"] = tally(found.theirs.outcomes, _marks(found.theirs), STEPS)
        tallies["swaps"] = tally(outcomes, _verdicts(found))
    if options.by is not None:
        parts, places = options.groups_in(table, found.rows, ours.model), np.empty(len(found.rows), np.int64)
        for place, (_, members) in enumerate(parts):
            places[members] = place
        values = pl.Series([value for value, _ in parts], dtype=pl.String)
        for name, own in ("groups", ours), ("their_groups", found.theirs):
            if own:
                tallies[name] = tally(
                    own.outcomes, _marks(own) | {"group": values.gather(places)}, GROUP_STEPS
                )
        cells = as_series(table[options.by]).gather([found.rows[members[0]] for _, members in parts])
        tallies["cells"] = pl.DataFrame({"group": values, "cell": cells})
    return tallies


def _marks(judged: Judged) -> dict[str, Array]:
    return {"learned": judged.learned} | ({} if judged.decisions is None else {"decision": judged.decisions})


def _verdicts(found: Judgement) -> dict[str, Array]:
    columns: dict[str, Array] = {}
    for side, own in ("our", found.ours), ("their", found.theirs):
        if own and own.model.classes:
            columns |= {f"{side} verdict": own.verdicts.positions, f"{side} accepted": own.verdicts.accepted}
    return columns


def merged_tallies(parts: list[Tallies]) -> Tallies:
    names = dict.fromkeys(name for own in parts for name in own)
    found = {name: [own[name] for own in parts if name in own] for name in names}
    return {
        name: pl.concat(own).unique("group", keep="first", maintain_order=True)
        if name == "cells"
        else merged(own)
        for name, own in found.items()
    }


def tallied_evaluation(
    tallies: Tallies, model: Model, against: Model | None, options: EvaluateOptions, on: MeasuredOn
) -> Evaluation:
    """Return all but the intervals and fairness, which need the rows themselves."""
    applicants = entries_of(model, tallies["applicants"])
    scale, rules = model.predictor.scale, model.rulebook.rules
    if "ours" not in tallies or (applicants.labelled.n_rows() and tallies["ours"]["actual"].is_nan().all()):
        raise no_amounts(options.amount or "")
    ours, metrics = tallies["ours"], _measured(model, tallies["ours"], on)
    outcomes, is_risk = entries_of(model, ours), model.target.positive_index is not None
    found: dict[str, Any] = {"unlabelled_rows": applicants.n_rows() - applicants.labelled.n_rows()}
    if is_risk:
        found["bands"] = _bands(model, labelled_entries(ours)) if metrics["rows"] else None
        found["cutoffs"] = cutoffs(outcomes, _ruled(ours) if rules or options.policy else None, scale)
    if "decision" in ours:
        found["decisions"] = by_decision(outcomes, ours["decision"].to_numpy())
    if rules:
        truths = tallies["rules"].select(pl.col(r"^rule \d+$")).to_numpy()
        found["rules"] = funnel(entries_of(model, tallies["rules"]), rules, truths == TRUE, truths == UNKNOWN)
    if against:
        swaps, theirs = tallies["swaps"], _measured(against, tallies["theirs"], "dataset")
        verdicts = _verdicts_in(swaps, "our", model), _verdicts_in(swaps, "their", against)
        found["against"] = compare(entries_of(model, swaps), *verdicts, theirs)
    if options.by is not None:
        found["groups"] = _groups(tallies, model, against, options)
    if options.profit:
        found["profit"] = _profit(tallies["profit"], model, against, options.profit, metrics["in_sample"])
    return Evaluation(metrics=metrics, in_sample=metrics["in_sample"], amount=options.amount, **found)


def _measured(model: Model, entries: pl.DataFrame, on: MeasuredOn) -> Measured:
    return Measured(measured_on=on, in_sample=entries["learned"].any(), **tallied_metrics(model, entries))


def _ruled(entries: pl.DataFrame) -> Ruled:
    return Ruled(*(entries[name].to_numpy() for name in Ruled._fields))


def _verdicts_in(entries: pl.DataFrame, side: str, model: Model) -> Verdicts:
    positions, accepted = (
        entries.get_column(f"{side} {name}", default=pl.Series()).to_numpy()
        for name in ("verdict", "accepted")
    )
    return Verdicts(list(DECISIONS) if model.options.policy else model.classes, positions, accepted)


def _bands(model: Model, known: pl.DataFrame) -> list[Band]:
    """An entry stands at the lowest risk of its step, so a band's highest and mean risks are put right."""
    outcomes, scale = entries_of(model, known), model.predictor.scale
    spans = merged([known.with_columns(band=band_of(outcomes))], ["band"]).sort("band", descending=True)
    found = []
    for band, (high, mean) in zip(bands(outcomes), spans.select("high", "risk").rows(), strict=True):
        scores = (score_of(scale, high), score_of(scale, band.low)) if scale else None
        found.append(band.model_copy(update={"high": high, "mean_risk": mean, "scores": scores}))
    return found


def _groups(tallies: Tallies, model: Model, against: Model | None, options: EvaluateOptions) -> list[Group]:
    """Group a cell of each batch's groups again, which orders them and joins the spellings of a level."""
    cells, found = tallies["cells"], []
    ours, theirs = (
        tallies.get(name, cells).partition_by("group", as_dict=True) for name in ("groups", "their_groups")
    )
    for value, members in options.groups_in(
        Table({options.by: cells["cell"]}), np.arange(cells.height), model
    ):
        names = [(name,) for name in cells["group"].gather(members)]
        entries = pl.concat(ours[name] for name in names)
        outcomes = entries_of(model, entries)
        group = Group(
            value=value,
            share=outcomes.total_weight / float(tallies["groups"]["weight"].sum()),
            in_sample=entries["learned"].any(),
            unlabelled_rows=outcomes.n_rows() - outcomes.labelled.n_rows(),
            metrics=tallied_metrics(model, entries),
            decisions=by_decision(outcomes, entries["decision"].to_numpy())
            if "decision" in entries
            else None,
            against=tallied_metrics(against, pl.concat(theirs[name] for name in names)) if against else None,
        )
        found.append(group)
    return found


def _profit(
    entries: pl.DataFrame, model: Model, against: Model | None, payoffs: Payoffs, in_sample: bool
) -> Profit:
    outcomes = replace(entries_of(model, entries), clusters=entries["unit"].to_numpy())
    approvals = (
        entries[f"{side} accepted"].to_numpy() if own and own.options.policy else None
        for side, own in (("our", model), ("their", against))
    )
    amounts = entries["amount"].to_numpy() if "amount" in entries else None
    return profit_of(
        outcomes, amounts, payoffs, _ruled(entries), Approvals(*approvals), in_sample, model.predictor.scale
    )
