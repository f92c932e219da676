"""The outermost layer: names the request, checks its key before any body is read, and counts and logs it."""

import logging
import re
from contextlib import suppress
from random import getrandbits
from time import perf_counter

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from service import logs
from service.api import problems
from service.api.context import AppState
from service.api.routes import predict
from service.api.routes.console import FILES_PATH
from service.errors import Invalid, Unauthorized

PUBLIC = {"/", "/healthz", "/readyz", "/docs", "/openapi.json"}

Headers = dict[bytes, bytes]

_ID_HEADER = b"x-request-id"
_SANE_ID = re.compile(rb"[\w.:=+/-]{1,128}")
_SLOW_SECONDS = 1

log = logging.getLogger(__name__)


class Middleware:
    def __init__(self, app: ASGIApp, state: AppState) -> None:
        self._app, self._state = app, state

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started, path, headers = perf_counter(), scope["path"], dict(scope["headers"])
        id = _request_id(headers)
        logs.request_id.set(id.decode())
        if path in PUBLIC or path.startswith(FILES_PATH):
            await _pass_on(self._app, id, scope, receive, send)
            return
        is_prediction = path == "/predict" and scope["method"] == "POST"
        try:
            key = scope["state"]["key"] = await self._state.registry.key(_secret(headers))
            if is_prediction and not scope["query_string"]:
                # FastAPI's routing and dependencies would cost several times as much as the answer.
                await _send_json(id, send, await predict.respond(self._state, key, scope, receive))
                status = 200
            else:
                _check_address(scope)
                status = await _pass_on(self._app, id, scope, receive, send)
        except Exception as error:
            status = await _pass_on(problems.response_to(error), id, scope, receive, send)
        route, seconds = "POST /predict" if is_prediction else _route(scope), perf_counter() - started
        self._state.metrics.count_request(route, status, seconds)
        # A line would add a third or more to a prediction's cost, so those that go well are only counted.
        if not is_prediction or status != 200 or seconds > _SLOW_SECONDS:
            _log(scope, route, status, seconds)


async def _pass_on(app: ASGIApp, id: bytes, scope: Scope, receive: Receive, send: Send) -> int:
    status = 500

    async def watched(message: Message) -> None:
        nonlocal status
        if message["type"] == "http.response.start":
            status, message["headers"] = message["status"], [*message["headers"], (_ID_HEADER, id)]
        await send(message)

    with suppress(Exception):  # Starlette raises a fault again after it has been answered and logged.
        await app(scope, receive, watched)
    return status


def _request_id(headers: Headers) -> bytes:
    given = headers.get(_ID_HEADER)
    return given if given and _SANE_ID.fullmatch(given) else b"%016x" % getrandbits(64)


def _route(scope: Scope) -> str:
    """Return the route's pattern. The caller's own path would multiply labels, and may hold a reference."""
    route = scope.get("route")
    return f"{scope['method']} {route.path}" if route and scope["method"] in route.methods else "other"


def _log(scope: Scope, route: str, status: int, seconds: float) -> None:
    key = scope["state"].get("key")
    fields = {"route": route, "status": status, "seconds": round(seconds, 4), "key_id": key and key.id}
    log.log(logging.ERROR if status >= 500 else logging.INFO, "Answered", extra={"fields": fields})


def _secret(headers: Headers) -> bytes:
    value = headers.get(b"authorization", b"")
    if value[:7].lower() != b"bearer ":
        raise Unauthorized("no_key", "Send the header `Authorization: Bearer KEY`.")
    return value[7:].strip()


def _check_address(scope: Scope) -> None:
    """Postgres cannot hold a NUL, nor even search for one."""
    if "\0" in scope["path"] or b"%00" in scope["query_string"]:
        raise Invalid("bad_address", "The path and the query may not contain %00.")


async def _send_json(id: bytes, send: Send, body: bytes) -> None:
    length = b"%d" % len(body)
    headers = [(b"content-type", b"application/json"), (b"content-length", length), (_ID_HEADER, id)]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body})
