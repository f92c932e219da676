"""The web console and the API's reference page: static files that hold no data, and so need no key."""

from importlib.resources import files
from pathlib import Path

from fastapi import APIRouter, HTTPException
from fastapi.responses import FileResponse

router = APIRouter(include_in_schema=False)

FILES_PATH = "/console/"

# The system's own table of types can be wrong, and browsers refuse a module of another type.
_MEDIA_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
    ".json": "application/json",
}
_OURS, _SWAGGER = Path(__file__).parents[2] / "console", Path(str(files("fastapi_swagger.resources")))
_FILES = {
    path.relative_to(folder).as_posix(): path
    for folder in (_OURS, _SWAGGER)
    for path in folder.rglob("*")
    if path.suffix in (".js", ".css", ".svg")
} | {"messages.json": _OURS.parent / "engine" / "report" / "messages.json"}

_OWN_HOST_ONLY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
# With no trusted type, the browser refuses to parse any string as markup.
_CONSOLE_POLICY = (
    f"{_OWN_HOST_ONLY}; img-src 'self'; require-trusted-types-for 'script'; trusted-types 'none'"
)
_DOCS_POLICY = f"{_OWN_HOST_ONLY}; img-src 'self' data:"


@router.get("/")
async def console_page() -> FileResponse:
    return _served(_OURS / "index.html", _CONSOLE_POLICY)


@router.get("/docs")
async def docs_page() -> FileResponse:
    return _served(_OURS / "docs.html", _DOCS_POLICY)


@router.get(FILES_PATH + "{name:path}")
async def console_file(name: str) -> FileResponse:
    if name not in _FILES:
        raise HTTPException(404)
    return _served(_FILES[name], _CONSOLE_POLICY)


def _served(path: Path, policy: str) -> FileResponse:
    headers = {
        "Content-Security-Policy": policy,
        "X-Content-Type-Options": "nosniff",
        "Referrer-Policy": "no-referrer",
        "Cache-Control": "no-cache",  # An upgrade must not mix old modules with new.
    }
    return FileResponse(path, headers=headers, media_type=_MEDIA_TYPES[path.suffix])
