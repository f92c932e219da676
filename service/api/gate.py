"""The outermost layer: checks the key before any body is read, turns faults into problems, and counts."""

from contextlib import suppress
from time import perf_counter

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from service.api import predict, problems
from service.api.console import FILES_PATH
from service.api.context import Parts
from service.errors import Invalid, Unauthorized

PUBLIC = {"/", "/healthz", "/readyz", "/docs", "/openapi.json"}


class Gate:
    def __init__(self, app: ASGIApp, parts: Parts) -> None:
        self._app, self._parts = app, parts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in PUBLIC or scope["path"].startswith(FILES_PATH):
            await self._app(scope, receive, send)
            return
        started = perf_counter()
        status = await self._answer(scope, receive, send)
        self._parts.meters.count_request(_route(scope), status, perf_counter() - started)

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> int:
        try:
            key = await self._parts.directory.key(_secret(scope))
            if _is_prediction(scope) and not scope["query_string"]:
                # FastAPI's routing and dependencies would cost several times as much as the answer.
                await _send_json(send, await predict.respond(self._parts, key, scope, receive))
                return 200
            _check_address(scope)
        except Exception as error:
            response = problems.response_to(error)
            await response(scope, receive, send)
            return response.status_code
        scope["state"]["key"] = key
        return await self._pass_on(scope, receive, send)

    async def _pass_on(self, scope: Scope, receive: Receive, send: Send) -> int:
        status = 500

        async def watched(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        # Starlette raises a fault again after answering it, and uvicorn would log its message.
        with suppress(Exception):
            await self._app(scope, receive, watched)
        return status


def _is_prediction(scope: Scope) -> bool:
    return bool(scope["path"] == "/predict" and scope["method"] == "POST")


def _route(scope: Scope) -> str:
    """Its pattern, never the caller's own text, so that the labels are few."""
    if _is_prediction(scope):
        return "POST /predict"
    route = scope.get("route")
    return f"{scope['method']} {route.path}" if route and scope["method"] in route.methods else "other"


def _secret(scope: Scope) -> bytes:
    for name, value in scope["headers"]:
        if name == b"authorization" and value[:7].lower() == b"bearer ":
            return bytes(value[7:].strip())
    raise Unauthorized("no_key", "Send the header `Authorization: Bearer KEY`.")


def _check_address(scope: Scope) -> None:
    """Postgres cannot hold a NUL, nor even search for one."""
    if "\0" in scope["path"] or b"%00" in scope["query_string"]:
        raise Invalid("bad_address", "The path and the query may not contain %00.")


async def _send_json(send: Send, body: bytes) -> None:
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body})
