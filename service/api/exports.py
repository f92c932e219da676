"""The route that gives a version in another format."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.concurrency import run_in_threadpool

from service.api.consulting import attachment, consult
from service.api.context import Service, role
from service.api.models import NamedVersion, read_card
from service.api.openapi import TEXT, answers
from service.engine.report.export import ExportOptions
from service.jobs.analysis import exported
from service.store.lineage import Source

router = APIRouter(tags=["models"], dependencies=[role("train")])

_TYPES = {"application/json": {"type": "object"}} | dict.fromkeys(
    ["text/plain", "image/svg+xml", "application/xml"], TEXT
)


@router.get("/models/{ref}/export", response_class=Response, responses=answers(_TYPES))
async def export_version(
    version: NamedVersion, options: Annotated[ExportOptions, Query()], service: Service
) -> Response:
    """`json` is the whole version, for `import` or `Model.load`. `sql` and `pmml` answer as it does."""
    content, media_type, extension = await consult(service, version, exported, options)
    if options.format == "json":
        lineage = (await run_in_threadpool(read_card, version, service)).lineage
        source = Source(**dict(lineage), model=str(version))
        content = b'%b,"lineage":%b}' % (content.removesuffix(b"}"), source.model_dump_json().encode())
    return Response(content, 200, attachment(version, extension), media_type)
