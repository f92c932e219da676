"""Screen every column against the target: its bins, strength and stability, and signs that it leaks."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from service.engine.data.column import Column
from service.engine.data.frames import map_columns
from service.engine.data.notice import Notice
from service.engine.data.sample import Sample, weights_of
from service.engine.jit import Array
from service.engine.learn.correlation import SIMILAR_FROM, similarities
from service.engine.learn.exploring.binning import Bins, supervised_bins
from service.engine.learn.exploring.population import Population, hits_of, population_of
from service.engine.learn.training import Progress, stage, without_table
from service.engine.options import parse
from service.engine.report.display import bin_text
from service.engine.report.drift import Shift, input_counts, input_shift
from service.engine.report.exploring import (
    ScreenedBin,
    ScreenedFeature,
    ScreenedItem,
    ScreenFlag,
    Screening,
    ScreenOptions,
    Strength,
)
from service.engine.report.metrics import Outcomes, compute_metrics
from service.engine.sampling import systematic_sample
from service.engine.tree.additive import ROWS, TOTAL, WEIGHT, BinnedRows
from service.engine.tree.estimates import directions

_COMPARED_COLUMNS, _COMPARED_ROWS = 1_000, 2_000
_MOST_ITEMS = 20  # of a column
_LEAK_AUC = 0.95
# A column also leaks if some of its bins hold much of one outcome and next to none of the other. Each pair
# is for the good outcome, and then the bad.
_LEAK_SHARES = 0.3, 0.15  # the least share of that outcome in such bins
_LEAK_ODDS = 100, 20  # how many times the other outcome's share a bin must have
_LEAK_BAD_RATE = 0.98
_LEAK_ROWS = 20  # of the other outcome, that such bins would have by chance
_TELLING_GAP = 0.4  # between the shares of the good and of the bad that are null
_OVERFIT_IV, _OVERFIT_Z = 0.1, 3.0
_CHANCE_IV = 15.0  # Noise seldom has an IV above this times (1 / good rows + 1 / bad rows).


class _Screened(NamedTuple):
    at: int
    fields: dict[str, Any]
    warnings: dict[ScreenFlag, str]


def screen(frame: Any, *, progress: Progress | None = None, **options: Any) -> Screening:
    """The keywords are those of `POST /datasets/{id}/screen`, but `validation.dataset` is a table."""
    asked, validation_frame = without_table(options)
    stage(progress, "preparing", 0, 0.3)
    population = population_of(frame, parse(ScreenOptions, asked).for_training(), validation_frame)
    population = population.with_strongest_items(_MOST_ITEMS, population.least_rows)
    stage(progress, "screening", 0.3, 1)
    columns, validation, (rows, fine) = population.columns, population.validation, population.binned()
    signs = directions(columns, population.prepared.target)[:, population.prepared.target.positive_index]

    def screen_column(at: int) -> _Screened:
        effect = population.design_effect(rows, at)
        bins = supervised_bins(rows, at, fine[at], population.least_rows, signs[at], effect)
        held = _counted(bins, validation, at) if validation else None
        return _screened(at, columns[at], bins, held, shifts[at])

    shifts = _shifts(population)
    found = sorted(
        map_columns(screen_column, range(len(columns)), len(rows.y)), key=lambda own: -own.fields["iv"]
    )
    similar = _similar(population, [own.at for own in found[:_COMPARED_COLUMNS]])
    listed = [own.fields | {"similar": similar.get(own.at, []), "flags": list(own.warnings)} for own in found]
    features = _features([columns[own.at] for own in found], listed)
    warnings = [
        Notice(code=code, feature=columns[own.at].field, detail=f"`{columns[own.at].name}` {detail}")
        for own in found
        for code, detail in own.warnings.items()
    ]
    return Screening(**population.summary(warnings), features=features)


def _features(columns: list[Column], listed: list[dict[str, Any]]) -> list[ScreenedFeature]:
    """Put each item under its column. Both lists go from the highest IV down."""
    by_field = defaultdict(list)
    for column, fields in zip(columns, listed, strict=True):
        by_field[column.field].append((column.item, fields))
    features = []
    for members in by_field.values():
        whole = next(fields for item, fields in members if item is None)
        if whole["type"] == "items":
            whole |= {name: members[0][1][name] for name in (*Strength.model_fields, "validation", "bins")}
            whole["flags"] = list(dict.fromkeys(flag for _, fields in members for flag in fields["flags"]))
            whole["items"] = [ScreenedItem(**own, item=item) for item, own in members if item is not None]
        features.append(ScreenedFeature(**whole))
    return features


def _counted(bins: Bins, sample: Sample, at: int) -> Array:
    places = bins.of(sample.values[:, at]).astype(np.uint16)
    return BinnedRows(places[None], [len(bins.conditions)], sample.y, weights_of(sample)).counts(0)


def _shifts(population: Population) -> list[Shift | None]:
    """The PSI is that of drift, over deciles: a column that says nothing has one bin, but can still move."""
    columns, train, validation = population.columns, population.train, population.validation
    if validation is None:
        return [None] * len(columns)
    is_counted = train.weight is None and len(train) == len(population.prepared.train)
    before = [column.counts for column in columns] if is_counted else input_counts(columns, train)
    histograms = zip(columns, before, input_counts(columns, validation), strict=True)
    return [input_shift(*each, len(validation), True) for each in histograms]


def _similar(population: Population, features: list[int]) -> dict[int, list[str]]:
    rows = systematic_sample(len(population.train), _COMPARED_ROWS)
    columns = [population.columns[at] for at in features]
    alike = similarities(population.train.values.T[np.ix_(np.array(features), rows)], columns).round(6)
    return {
        at: [columns[other].name for other in np.argsort(-own, kind="stable")[: (own >= SIMILAR_FROM).sum()]]
        for at, own in zip(features, alike, strict=True)
    }


def _screened(at: int, column: Column, bins: Bins, held: Array | None, shift: Shift | None) -> _Screened:
    counts, whole = bins.counts, bins.counts.sum(axis=1)
    woe = _woe(counts)
    strength = _strength(counts, woe)
    has_both = held is not None and 0 < held[TOTAL].sum() < held[WEIGHT].sum()
    validated = _strength(held, woe) if held is not None and has_both else None
    shown = [
        ScreenedBin(
            **vars(hits_of(counts[:, place], whole)),
            condition=bin_text(condition, column),
            woe=woe[place] if counts[ROWS, place] else None,
            validation=None if held is None else hits_of(held[:, place], held.sum(axis=1)),
        )
        for place, condition in enumerate(bins.conditions)
        if counts[ROWS, place] or (held is not None and held[ROWS, place])
    ]
    fields = vars(strength) | {
        "name": column.name,
        "type": column.type,
        "missing_rate": counts[WEIGHT, -1] / whole[WEIGHT],
        "psi": shift and shift.psi,
        "validation": validated,
        "bins": shown,
    }
    warnings = dict(_leak_warnings(column, bins, strength))
    if held is not None and validated and _has_faded(strength, validated, counts, held):
        fall = f"has an AUC of {strength.auc:.2f} in training, but {validated.auc:.2f} in validation"
        warnings["overfit"] = f"{fall}, so its IV may be chance, or may not last."
    elif _OVERFIT_IV <= strength.iv < _CHANCE_IV * (1 / (rows := _rows_by_outcome(counts))).sum():
        few = f"with only {rows.min():.0f} training rows of the rarer outcome"
        warnings["chance"] = f"has an IV of {strength.iv:.2f}, but {few}, noise can have as much."
    if shift and shift.verdict == "major":
        warnings["unstable"] = f"has a PSI of {shift.psi:.2f} between the training and the validation rows."
    return _Screened(at, fields, warnings)


def _shares(counts: Array) -> Array:
    """Return each bin's share of the good, and of the bad, as (2, bins)."""
    weights = np.array([np.maximum(counts[WEIGHT] - counts[TOTAL], 0), counts[TOTAL]])
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def _woe(counts: Array) -> Array:
    """A bin that lacks an outcome is given half a row of it, or less if that would reverse its sign."""
    shares, bad_rate = _shares(counts), counts[TOTAL].sum() / counts[WEIGHT].sum()
    half_row = 0.5 / counts[ROWS].sum() / np.array([[1 - bad_rate], [bad_rate]])
    good, bad = np.where(shares > 0, shares, np.minimum(half_row, shares[::-1])) + 1e-300
    return np.asarray(np.log(good) - np.log(bad))


def _strength(counts: Array, training_woe: Array) -> Strength:
    """KS and AUC rank the bins by their `training_woe`, so they count nulls, and any shape of risk."""
    shares = _shares(counts)
    actual, places = np.nonzero(shares)
    risk = 1 / (1 + np.exp(training_woe[places]))
    outcomes = Outcomes(
        np.column_stack([1 - risk, risk]), risk > 0.5, actual, shares[actual, places], [0, 1], 1
    )
    metrics: Mapping[str, Any] = compute_metrics(outcomes)
    return Strength(iv=((shares[0] - shares[1]) * _woe(counts)).sum(), ks=metrics["ks"], auc=metrics["auc"])


def _has_faded(strength: Strength, validated: Strength, counts: Array, held: Array) -> bool:
    """Whether a useful column keeps under half of its AUC above chance, and the fall is no accident."""
    rows = np.maximum([_rows_by_outcome(counts), _rows_by_outcome(held)], 1)
    error = np.sqrt((1 / rows).sum() / 12)  # the most that the difference of two weak AUCs can have
    fall = strength.auc - validated.auc
    return bool(strength.iv >= _OVERFIT_IV and fall > max((strength.auc - 0.5) / 2, _OVERFIT_Z * error))


def _leak_warnings(column: Column, bins: Bins, strength: Strength) -> Iterator[tuple[ScreenFlag, str]]:
    good, bad = _shares(bins.counts)
    is_large = min(_rows_by_outcome(bins.counts)) >= _LEAK_ROWS
    if sign := is_large and _leak(column, bins, strength):
        cure = "add it to `ignore`" if column.item is None else "remove it from the cells"
        yield "leakage", f"{sign}. If it is only known after the outcome, {cure}."
    elif is_large and column.item is None and abs(good[-1] - bad[-1]) >= _TELLING_GAP:
        gap = f"is null for {bad[-1]:.0%} of the bad and {good[-1]:.0%} of the good"
        yield "telling_nulls", f"{gap}. Check that it is not filled in, or erased, after the outcome."


def _rows_by_outcome(counts: Array) -> Array:
    """Estimate the good and the bad rows, taking the rows of a bin to weigh the same."""
    bad = (counts[ROWS] * counts[TOTAL] / np.maximum(counts[WEIGHT], 1e-300)).sum()
    return np.array([counts[ROWS].sum() - bad, bad])


def _leak(column: Column, bins: Bins, strength: Strength) -> str | None:
    """Say what gives the label away. A balance or a null may settle only one outcome, and only some of it."""
    shares, rows = _shares(bins.counts), _rows_by_outcome(bins.counts)
    is_all_bad = bins.counts[TOTAL] >= _LEAK_BAD_RATE * bins.counts[WEIGHT]
    for outcome, name, other in ((1, "bad", "good"), (0, "good", "bad")):
        is_pure = (shares[outcome] > _LEAK_ODDS[outcome] * shares[1 - outcome]) & (is_all_bad | (not outcome))
        share = shares[outcome, is_pure].sum()
        if share >= _LEAK_SHARES[outcome] and share * rows[1 - outcome] >= _LEAK_ROWS:
            largest = bin_text(bins.conditions[(shares[outcome] * is_pure).argmax()], column)
            return (
                f"sets {share:.0%} of the {name} apart from nearly all the {other}, as in `{largest[:200]}`"
            )
    return f"alone has an AUC of {strength.auc:.3f}" if strength.auc >= _LEAK_AUC else None
