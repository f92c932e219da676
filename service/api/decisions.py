"""Routes for the decision log."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from service import jsontext
from service.api.context import AnyKey, Service, role
from service.api.openapi import TEXT, answers
from service.api.pages import Page, Paging, page_of
from service.api.predict import Prediction
from service.serving.ledger import decisions_as_csv
from service.store import decisions
from service.store.database import Row
from service.store.decisions import Search
from service.store.ids import time_of
from service.store.refs import Version, parse_ref

router = APIRouter(tags=["decisions"])

_MODEL = "credit (all its versions and aliases), credit:3, or credit@live (those asked of that alias)."
Since = Annotated[datetime | None, Query(description="Included. UTC unless it has an offset.")]
Until = Annotated[datetime | None, Query(description="Not included.")]


class Decision(BaseModel):
    id: str
    reference: str
    model: str = Field(description="The version that answered.")
    asked: str = Field(description="The ref in the request, such as credit@live.")
    decision: str | None
    created_at: datetime
    key_id: str
    inputs: dict[str, Any]
    answer: Prediction


def seconds(moment: datetime | None) -> float | None:
    """A time with no zone is in UTC."""
    return None if moment is None else moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


async def _search(
    model: Annotated[str | None, Query(description=_MODEL)] = None,
    reference: str | None = None,
    decision: Literal["approve", "review", "decline"] | None = None,
    since: Since = None,
    until: Until = None,
) -> Search:
    ref = None if model is None else parse_ref(model)
    return Search(
        model if ref and ref.name == model else ref, reference, decision, seconds(since), seconds(until)
    )


@router.get(
    "/decisions",
    dependencies=[role("admin")],
    response_model=Page[Decision],
    response_model_exclude_unset=True,
    responses=answers({"text/csv": TEXT}),
)
def list_decisions(
    search: Annotated[Search, Depends(_search)],
    span: Paging,
    service: Service,
    format: Literal["json", "csv"] = "json",
) -> Page[Decision] | Response:
    """Newest first. As CSV there are no pages: all that match come in one file, a column for each input."""
    if format == "csv":
        headers = {"Content-Disposition": 'attachment; filename="decisions.csv"'}
        return StreamingResponse(decisions_as_csv(service.database, search), 200, headers, "text/csv")
    with service.database.read() as connection:
        return page_of(decisions.newest(connection, search, span), _decision)


@router.get("/decisions/{id}", response_model_exclude_unset=True)
def read_decision(key: AnyKey, id: str, service: Service) -> Decision:
    """A key that is no admin's reads only the decisions that it asked for."""
    with service.database.read() as connection:
        return _decision(decisions.get(connection, id, None if key.has("admin") else key.id))


@router.delete("/decisions/{id}", status_code=204, dependencies=[role("admin")])
def delete_decision(id: str, service: Service) -> None:
    """Erase it. Its reference becomes free."""
    decisions.erase(service.database, id)


def _decision(row: Row) -> Decision:
    parsed = {name: jsontext.load(getattr(row, name).encode()) for name in ("inputs", "answer")}
    model = str(Version(row.name, row.number))
    return Decision.model_validate({**row._asdict(), **parsed, "model": model, "created_at": time_of(row.id)})
