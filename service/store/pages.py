"""Pages of a list. A cursor is the last key seen, so a late page costs no more than the first."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import sqlalchemy as sa

from service.store.database import Row

Query: TypeAlias = sa.Select[*tuple[Any, ...]]


class PageSpec(NamedTuple):
    limit: int
    cursor: str | int | None = None


class Rows(NamedTuple):
    items: Sequence[Row]
    next: str | None


def page(
    connection: sa.Connection,
    query: Query,
    key: sa.ColumnElement[Any],
    paging: PageSpec,
    equal: Mapping[str, Any] | None = None,
    descending: bool = True,
) -> Rows:
    rows = connection.execute(narrowed(query, key, paging, equal, descending)).all()
    items = rows[: paging.limit]
    return Rows(items, str(items[-1]._mapping[key]) if len(rows) > paging.limit else None)


def narrowed(
    query: Query,
    key: sa.ColumnElement[Any],
    paging: PageSpec | None,
    equal: Mapping[str, Any] | None = None,
    descending: bool = True,
) -> Query:
    """Limit a query to a page and one row more. `equal` fixes the columns before `key` in an index."""
    order = [key.table.c[name] for name in equal or {}]
    for column, value in zip(order, (equal or {}).values(), strict=True):
        # Given `=`, Postgres drops a column from the order. It may then walk the primary key, in the
        # hope of meeting a common value soon, though all its rows are old.
        is_pinned = column is order[0] and value is not None
        query = query.where(column.in_([value, value]) if is_pinned else column == value)
    query = query.order_by(*(column.desc() if descending else column for column in [*order, key]))
    if paging is None:
        return query
    if paging.cursor is not None:
        query = query.where(key < paging.cursor if descending else key > paging.cursor)
    return query.limit(paging.limit + 1)
