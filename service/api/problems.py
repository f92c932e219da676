"""Every fault as an RFC 9457 problem. Only this module knows which status a fault has."""

import errno
import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import iter_route_contexts
from pydantic import BaseModel, ConfigDict, Field
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from service import jsontext, logs
from service.errors import Invalid, Unavailable, WhytreeError, disk_full

MEDIA_TYPE = "application/problem+json"

# Errors are keyed by name, since a failed job's error comes back from the database.
_STATUS = {
    "Unauthorized": 401,
    "Forbidden": 403,
    "NotFound": 404,
    "Conflict": 409,
    "TooLarge": 413,
    "Invalid": 422,
    "Busy": 429,
    "Unavailable": 503,
}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "10"}, 503: {"Retry-After": "2"}}

log = logging.getLogger(__name__)


class Problem(BaseModel):
    model_config = ConfigDict(extra="allow")

    type: str
    title: str
    status: int
    code: str = Field(description="Stable: branch on this.")
    detail: str = Field(description="The cause and the cure.")
    field: str | None = None
    row: int | None = None
    line: int | None = None
    position: int | None = Field(default=None, description="In a condition: the character, from 1.")
    differences: list[str] | None = Field(default=None, description="What a refused alias move would break.")
    trial: dict[str, Any] | None = Field(default=None, description="What the release check measured.")
    request_id: str | None = Field(default=None, description="With a 5xx: what to look for in the log.")


def problem(kind: str, code: str, detail: str, where: dict[str, Any]) -> dict[str, Any]:
    return _problem(_STATUS.get(kind, 500), code, detail, where)


def problem_of(error: WhytreeError) -> dict[str, Any]:
    kind = next((base.__name__ for base in type(error).__mro__ if base.__name__ in _STATUS), "")
    return problem(kind, error.code, error.detail, error.where)


def response_to(error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _response(_routing_problem(error), error.headers)
    content = problem_of(_as_ours(error))
    if content["status"] >= 500:
        content["request_id"] = logs.request_id.get()
    return _response(content, _HEADERS.get(content["status"]))


async def handle(request: Request, error: Exception) -> Response:
    response = response_to(error)
    if response.status_code == HTTPStatus.METHOD_NOT_ALLOWED:
        response.headers["Allow"] = ", ".join(sorted(_methods(request)))
    return response


def _methods(request: Request) -> set[str]:
    """Return the methods of every route at this path. Starlette names only those of the first."""
    routes, path = iter_route_contexts(request.app.routes), request.scope["path"]
    return {method for route in routes if route.path_regex.match(path) for method in route.methods or ()}


def _as_ours(error: Exception) -> WhytreeError:
    if isinstance(error, Unavailable):
        log.warning("A request could not be served: %s", error)
    if isinstance(error, WhytreeError):
        return error
    if isinstance(error, RequestValidationError):
        fault = error.errors()[0]
        field = ".".join(map(str, fault["loc"][1:2])) or None
        detail = fault["msg"].removeprefix("Value error, ")
        return Invalid("invalid_option", f"`{field}`: {detail}." if field else f"{detail}.", field=field)
    if isinstance(error, ClientDisconnect):
        return Invalid("incomplete_body", "The connection closed before the body ended.")
    log.error("A request failed", exc_info=error)
    if isinstance(error, OSError) and error.errno == errno.ENOSPC:
        return disk_full()
    return WhytreeError("internal_error", "whytree failed. Its log has the cause.")


def _routing_problem(error: HTTPException) -> dict[str, Any]:
    code = HTTPStatus(error.status_code).phrase.lower().replace(" ", "_")
    return _problem(error.status_code, code, f"{error.detail.rstrip('.')}. /docs describes the routes.", {})


def _problem(status: int, code: str, detail: str, where: dict[str, Any]) -> dict[str, Any]:
    title = HTTPStatus(status).phrase
    return {"type": "about:blank", "title": title, "status": status, "code": code, "detail": detail, **where}


def _response(content: dict[str, Any], headers: Mapping[str, str] | None) -> Response:
    return Response(jsontext.dump(content), content["status"], headers, MEDIA_TYPE)
