"""The fields that stand in for a protected column, since they tell one of its groups from the others."""

from typing import Any

import numpy as np
from pydantic import Field

from service.engine.data.column import Column, named_fields
from service.engine.data.encoding import encode_rows, parse_columns
from service.engine.data.frames import Table, take
from service.engine.data.sparse import SparseRows
from service.engine.jit import Array
from service.engine.model import Model
from service.engine.model.card import Result
from service.engine.report.groups import Parts, bins_of, with_deciles
from service.engine.report.item_counts import entries_of
from service.engine.report.metrics import Outcomes, random_folds
from service.engine.sampling import systematic_sample

FEWEST_ROWS = 30  # in a group that others are compared with, or that proxies are sought for

_PROXY_ROWS = 100_000
_PROXY_GROUPS = 60  # the largest
_LEAST_AUC = 0.6
_LEAST_Z = 4  # Many inputs are tried for many groups, so chance must almost never pass.
_TELLING_Z = 2.5  # An item adds nothing to a score below this.


class Proxy(Result):
    feature: str
    group: str = Field(description="The group that it tells best from the others.")
    auc: float = Field(description="How well it does so alone, on held-out rows. 0.5 is chance.")
    importance: float | None = Field(description="Its share of the model's gain. Null if only rules read it.")
    item: str | None = Field(
        default=None,
        exclude_if=lambda item: item is None,
        description="The most telling item, where `auc` is of a column's tested items together.",
    )


class BinnedFields:
    """The binned fields of a model, on a sample of the rows that is cut in two halves."""

    def __init__(self, model: Model, table: Table, rows: Array, outcomes: Outcomes) -> None:
        self._importances, self._n_rows = model.training.importances, len(rows)
        self._sample = systematic_sample(len(rows), _PROXY_ROWS)
        self._halves = random_folds(outcomes, 2)[self._sample]
        fields = [field for field in named_fields(model.fields) if field.name in table]
        cells = Table({field.name: take(table[field.name], rows[self._sample]) for field in fields})
        self._bins: dict[str, Array] = {}
        self._items: dict[str, tuple[list[Column], Any]] = {}
        for field, parsed in zip(fields, parse_columns(fields, cells), strict=True):
            values = np.where(np.isinf(parsed), np.nan, parsed).astype(float)
            column = field if field.type == "categorical" else with_deciles(field, values)
            self._bins[field.name] = bins_of(column, values).astype(np.int32)
            if field.type == "items" and (items := [own for own in model.fields if own.source == field.name]):
                self._items[field.name] = items, encode_rows([field, *items], cells, np.arange(cells.height))

    def proxies(self, parts: Parts) -> list[Proxy]:
        """Find the fields whose bins tell a group from the others. A bin's share is learned on one half."""
        named = sorted(
            ((value, part) for value, part in parts if value is not None), key=lambda own: -len(own[1])
        )
        places = np.full(self._n_rows, -1)
        for place, (_, members) in enumerate(named):
            places[members] = min(place, _PROXY_GROUPS)
        is_known = places[self._sample] >= 0
        places, n_groups = places[self._sample][is_known], min(len(named), _PROXY_GROUPS + 1)
        sizes, cells = np.bincount(places, minlength=n_groups), self._halves[is_known] * n_groups + places
        fewer = np.minimum(sizes, len(places) - sizes)[:_PROXY_GROUPS]
        chance = _LEAST_Z * np.sqrt(len(places) / 12 / np.maximum(fewer * (len(places) - fewer), 1))
        least = np.where(fewer >= FEWEST_ROWS, np.maximum(0.5 + chance, _LEAST_AUC), np.inf)
        found = []
        for name, bins in self._bins.items():
            n_bins = int(bins.max()) + 1
            counts = np.bincount(cells * n_bins + bins[is_known], minlength=2 * n_groups * n_bins)
            aucs = _held_out_aucs(counts.reshape(2, n_groups, n_bins))
            items: list[str | None] = [None] * n_groups
            if name in self._items:
                columns, values = self._items[name]
                together, strongest = _item_aucs(values[is_known], cells, n_groups)
                for at in np.flatnonzero(together > aucs).tolist():
                    aucs[at], items[at] = together[at], columns[strongest[at]].item
            if ((aucs := aucs[:_PROXY_GROUPS]) >= least).any():
                # Two groups have the same AUC, and then the smaller is named.
                at = len(aucs) - 1 - int(np.where(aucs >= least, aucs.round(9), 0)[::-1].argmax())
                share = self._importances.get(name)
                found.append(
                    Proxy(feature=name, group=named[at][0], auc=aucs[at], importance=share, item=items[at])
                )
        return sorted(found, key=lambda proxy: -proxy.auc)


def _held_out_aucs(counts: Array) -> Array:
    """Return each group's AUC against the rest. `counts` is (2 halves, groups, bins)."""
    total = np.zeros(len(counts[0]))
    for learned, held in (counts[0], counts[1]), (counts[1], counts[0]):
        # A bin that the half never saw has the group's overall share.
        prior = learned.sum(axis=1, keepdims=True) / max(learned.sum(), 1)
        order = np.argsort((learned + prior) / (learned.sum(axis=0) + 1), axis=1, kind="stable")
        total += _auc(*(np.take_along_axis(side, order, 1) for side in (held, held.sum(axis=0) - held)))
    return total / 2


def _auc(inside: Array, outside: Array) -> Array:
    """Each has the rows in ascending bins of a score, along its last axis."""
    pairs = inside.sum(axis=-1) * outside.sum(axis=-1)
    right = (inside * (np.cumsum(outside, axis=-1) - outside / 2)).sum(axis=-1)
    return np.where(pairs > 0, right / np.maximum(pairs, 1), 0.5)


def _item_aucs(values: SparseRows, cells: Array, n_groups: int) -> tuple[Array, Array]:
    """Return each group's AUC by naive Bayes over the items, and the position of its most telling item.

    Many items may give a group away together though none does alone. `cells` is each row's half x `n_groups`
    + its group.
    """
    n_items, (halves, groups) = values.width - 1, np.divmod(cells, n_groups)
    blocks = [(own.rows.astype(np.int32), own.features - 1) for own in entries_of(values.items[0])]
    counts = np.zeros(2 * n_groups * n_items)
    for rows, items in blocks:
        counts += np.bincount(cells[rows] * n_items + items, minlength=len(counts))
    has = counts.reshape(2, n_groups, n_items)
    lacks = np.bincount(cells, minlength=2 * n_groups).reshape(2, n_groups, 1) - has
    table = np.array([has, lacks, has.sum(axis=1)[:, None] - has, lacks.sum(axis=1)[:, None] - lacks]) + 0.5
    log_odds = np.log(table[0] / table[1] * table[3] / table[2])
    z_squared = log_odds**2 / (1 / table).sum(axis=0)
    weights = log_odds * (1 - _TELLING_Z**2 / np.maximum(z_squared, _TELLING_Z**2))
    aucs = np.zeros(n_groups)
    for group in range(n_groups):
        scores = np.zeros(len(cells))
        for rows, items in blocks:
            scores += np.bincount(rows, weights[1 - halves[rows], group, items], len(cells))
        for half in range(2):
            ranks = np.unique(scores[halves == half].round(9), return_inverse=True)[1]
            is_inside = groups[halves == half] == group
            aucs[group] += _auc(np.bincount(ranks, is_inside), np.bincount(ranks, ~is_inside)) / 2
    return aucs, z_squared.sum(axis=0).argmax(axis=1)
