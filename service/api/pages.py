"""Lists, a page at a time."""

from collections.abc import Callable
from typing import Annotated, Generic, TypeVar

from fastapi import Depends, Query
from pydantic import BaseModel, Field

from service.store.database import Row
from service.store.pages import PageSpec, Rows

Item = TypeVar("Item")
Limit = Annotated[int, Query(ge=1, le=1000, description="The most items on a page.")]
_CURSOR = "The `next` of the page before."


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next: str | None = Field(description="The `cursor` of the next page, or null on the last.")


def page_of(rows: Rows, item: Callable[[Row], Item]) -> Page[Item]:
    return Page(items=[item(row) for row in rows.items], next=rows.next)


async def _paging(
    limit: Limit = 100, cursor: Annotated[str | None, Query(description=_CURSOR)] = None
) -> PageSpec:
    return PageSpec(limit, cursor)


async def _numbered_paging(
    limit: Limit = 100, cursor: Annotated[int | None, Query(ge=0, lt=2**31, description=_CURSOR)] = None
) -> PageSpec:
    return PageSpec(limit, cursor)


Paging = Annotated[PageSpec, Depends(_paging)]
NumberedPaging = Annotated[PageSpec, Depends(_numbered_paging)]
