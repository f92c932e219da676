"""Find the rare levels and special codes whose rows are plainly far worse than a model says.

A leaf or a bin needs some tens of rows, so a smaller group gets its neighbours' risk, however bad it was.
"""

import math
from collections.abc import Sequence

import numpy as np

from service.engine.data.column import Column
from service.engine.data.encoding import decode
from service.engine.data.notice import Notice, quoted
from service.engine.data.sample import Sample, weights_of
from service.engine.data.sparse import dense_part
from service.engine.jit import Array
from service.engine.tree.predictor import Predictor

_FEW_ROWS, _SMALL_SHARE = 30, 0.02  # A value with no more than either is rare.
_LEAST_ODDS_RATIO = 4.0
_CHANCE = 1e-4  # at most, that luck marks any value of a model whose risks are right
_MOST_NOTICES = 10


def with_underrated(
    columns: Sequence[Column], sample: Sample, predictor: Predictor, positive: int | None
) -> tuple[list[Column], list[Notice]]:
    """Mark them in the columns, so that their records raise a warning. The worst get a notice."""
    marked = list(columns)
    coded = {at: _mark_rare(column) for at, column in enumerate(columns) if column.levels or column.special}
    rare = {at: is_rare for at, is_rare in coded.items() if is_rare.any()}
    if positive is None or not rare:
        return marked, []
    members = {at: _rare_rows(columns[at], dense_part(sample.values)[:, at], rare[at]) for at in rare}
    risk, is_needed = np.zeros(len(sample)), np.zeros(len(sample), np.bool_)
    is_needed[np.concatenate([rows for rows, _ in members.values()])] = True
    if is_needed.any():  # A large table's sample may have none of them.
        risk[is_needed] = predictor.outputs(sample.where(is_needed).values)[:, positive]
    least, found = math.log(sum(map(np.count_nonzero, rare.values())) / _CHANCE), []
    for at, (rows, places) in members.items():
        column, weight = columns[at], weights_of(sample)[rows]
        codes = column.special or range(len(column.levels))
        terms = weight, weight**2, weight * (sample.y[rows] == positive), weight * risk[rows]
        total, squares, bad, expected = (np.bincount(places, own, len(codes)) for own in terms)
        rates, risks = ((own / (total + 1e-300)).clip(1e-9, 1 - 1e-9) for own in (bad, expected))
        evidence = _evidence(rates, risks, total**2 / (squares + 1e-300))
        if len(sure := np.flatnonzero(evidence > least)):
            underrated = sorted({*column.underrated, *(float(codes[own]) for own in sure)})
            marked[at] = column.model_copy(update={"underrated": underrated})
            found += [(evidence[own], column, codes[own], rates[own], risks[own]) for own in sure]
    found.sort(key=lambda own: -own[0])
    return marked, [_notice(*own[1:]) for own in found[:_MOST_NOTICES]]


def _mark_rare(column: Column) -> Array:
    """Mark the rare ones among the levels, or among the special codes."""
    first = 0 if column.levels else len(column.edges) + 1
    counts = np.array(column.counts[first : first + len(column.levels or column.special)])
    return np.asarray((counts > 0) & (counts <= max(_FEW_ROWS, _SMALL_SHARE * sum(column.counts))))


def _rare_rows(column: Column, values: Array, is_rare: Array) -> tuple[Array, Array]:
    """Return the rows that have a rare level or special code, and the place of each one's among them all."""
    if column.special:
        places = np.select([values == code for code in column.special], range(len(is_rare)), -1)
    else:
        places = np.fmax(values, -1).astype(np.intp)
    rows = np.flatnonzero(np.append(is_rare, False)[places])
    return rows, places[rows]


def _evidence(rates: Array, risks: Array, n_rows: Array) -> Array:
    """Return minus the log of Chernoff's bound on the chance of each rate, or 0 unless it is far too high."""
    of_bad, of_good = np.log(rates / risks), np.log((1 - rates) / (1 - risks))
    is_far = of_bad - of_good >= math.log(_LEAST_ODDS_RATIO)
    return np.asarray(is_far * n_rows * (rates * of_bad + (1 - rates) * of_good))


def _notice(column: Column, code: float, rate: float, risk: float) -> Notice:
    detail = (
        f"{rate:.0%} of the training rows with {quoted(decode(column, code))} in `{column.name}` are bad, "
        f"but their mean risk is {risk:.0%}. Such a record raises a warning. Add a policy rule to decline it."
    )
    return Notice(code="level_underrated", feature=column.name, detail=detail)
