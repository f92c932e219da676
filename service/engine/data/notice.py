"""A warning on a dataset, a model card or an answer, and the wording that warnings and errors share."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from itertools import islice
from operator import not_
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from service.engine.files.cells import quoted

__all__ = ["Notice", "listed", "near_spelling", "quoted"]


class Notice(BaseModel):
    model_config = ConfigDict(frozen=True)

    code: str
    feature: str | None = None
    detail: str
    facts: dict[str, Any] = Field(
        default={}, exclude_if=not_, description="What `detail` tells of, to say it in another language."
    )


def listed(values: Sequence[Any], most: int = 8) -> str:
    more = f" and {len(values) - most} more" if len(values) > most else ""
    return ", ".join(map(quoted, values[:most])) + more


def near_spelling(name: str, others: Iterable[Any]) -> str | None:
    by_key = {other.strip().lower(): other for other in islice(others, 5000) if isinstance(other, str)}
    matches = get_close_matches(
        name.lower()[:100], [key for key in by_key if len(key) <= 100], n=1, cutoff=0.7
    )
    return by_key[matches[0]] if matches else None
