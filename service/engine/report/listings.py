"""Screening and mined rules as flat tables, for a spreadsheet."""

from collections.abc import Iterable, Sequence
from typing import Any

import polars as pl

from service.engine.report.exploring import Hits, MeasuredRule, MinedRules, Screening, Strength

_HITS, _STRENGTH = tuple(Hits.model_fields), tuple(Strength.model_fields)
_FEATURE = ("type", *_STRENGTH, "missing_rate", "psi")


def screening_table(found: Screening) -> pl.DataFrame:
    """Return a row for each bin. Its column's own figures are repeated before it, to sort and filter by."""
    rows = []
    for feature in found.with_items():
        whole = {"feature": feature.name, **_cells(feature, _FEATURE)}
        whole |= _cells(feature.validation, _STRENGTH, "validation_")
        whole |= {"flags": _joined(feature.flags), "similar": _joined(feature.similar)}
        rows += [
            whole | _cells(own, ("condition", *_HITS, "woe")) | _cells(own.validation, _HITS, "validation_")
            for own in feature.bins
        ]
    return _table(rows) if rows else pl.DataFrame(schema={"feature": pl.String})


def mining_table(found: MinedRules) -> pl.DataFrame:
    """Return a row for each mined rule, and then for each that was tried."""
    rows = [_rule_row("mined", rule) for rule in found.rules]
    rows += [_rule_row("tried", rule) for rule in found.tried]
    return _table(rows) if rows else _table([_rule_row("", None)]).clear()


def _rule_row(source: str, rule: MeasuredRule | None) -> dict[str, Any]:
    row = {"source": source, **_cells(rule and rule.policy_rule, ("id", "when", "then", "unknown"))}
    row |= _cells(rule, ("verdict",))
    for prefix, figures in (("", rule), ("validation_", rule and rule.validation)):
        row |= _cells(figures, _HITS, prefix)
        for part in ("marginal", "cumulative"):
            row |= _cells(figures and getattr(figures, part), _HITS, f"{prefix}{part}_")
    return row


def _cells(result: Any, names: Iterable[str], prefix: str = "") -> dict[str, Any]:
    return {prefix + name: result and getattr(result, name) for name in names}


def _joined(texts: Sequence[str]) -> str | None:
    return "; ".join(texts) or None


def _table(rows: list[dict[str, Any]]) -> pl.DataFrame:
    return pl.DataFrame(rows, infer_schema_length=None)
