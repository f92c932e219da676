"""The route that gives a version in another format."""

from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Query, Response

from service.api.context import Service, role
from service.api.models import LoadedVersion, Source, read_card
from service.engine.report.export import ExportOptions, export

router = APIRouter(tags=["models"], dependencies=[role("train")])

_CONTENT = {"application/json": {"schema": {"type": "object"}}, "*/*": {"schema": {"type": "string"}}}


@router.get("/models/{ref}/export", response_class=Response, responses={200: {"content": _CONTENT}})
def export_version(
    loaded: LoadedVersion, options: Annotated[ExportOptions, Query()], service: Service
) -> Response:
    """`json` is the whole version, for `import` or `Model.load`."""
    content, media_type, extension = export(loaded.model, **options.model_dump())
    if options.format == "json":
        source = Source(**dict(read_card(loaded.version, service).lineage), model=str(loaded.version))
        content = b'%b,"lineage":%b}' % (content.removesuffix(b"}"), source.model_dump_json().encode())
    name = quote(f"{loaded.version.name}-{loaded.version.number}.{extension}")
    return Response(content, 200, {"Content-Disposition": f"attachment; filename*=UTF-8''{name}"}, media_type)
