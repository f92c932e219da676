"""Pages of a list. A cursor is the last key seen, so a late page costs no more than the first."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from service.store.database import Row


class Span(NamedTuple):
    limit: int
    cursor: str | int | None = None


class Rows(NamedTuple):
    items: Sequence[Row]
    next: str | None


def page(
    connection: sa.Connection,
    query: sa.Select[*tuple[Any, ...]],
    key: sa.Column[Any],
    span: Span,
    descending: bool = True,
) -> Rows:
    if span.cursor is not None:
        query = query.where(key < span.cursor if descending else key > span.cursor)
    rows = connection.execute(query.order_by(key.desc() if descending else key).limit(span.limit + 1)).all()
    items = rows[: span.limit]
    return Rows(items, str(items[-1]._mapping[key]) if len(rows) > span.limit else None)
