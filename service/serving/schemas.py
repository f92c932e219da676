"""A version's schema, for a caller who may not read its training rows."""

from typing import Any

from service.engine.data.column import Column
from service.engine.model import Model

_FEWEST_ROWS = 5  # A level with fewer may be one person's name.
_ANY_LEVEL = "other"


def discreet_schema(model: Model) -> dict[str, Any]:
    """Without rare levels, nor the levels and extremes of an input that no tree reads."""
    schema = model.schema()
    for column, entry in zip(model.columns, schema["inputs"], strict=True):
        if column.type == "categorical":
            common = entry["levels"] = _common_levels(column)
            if schema["example"][column.name] not in common:
                schema["example"][column.name] = _ANY_LEVEL
        if not entry["used"]:
            entry.update(levels=None, low=None, high=None)
    return schema


def _common_levels(column: Column) -> list[str]:
    """Those in `order` are the user's own words, whatever their rows."""
    counts = zip(column.levels, column.counts, strict=False)
    return [level for level, count in counts if column.order or count >= _FEWEST_ROWS]
