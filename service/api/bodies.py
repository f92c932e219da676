"""Request bodies, each within its limit. JSON is read as JSON whatever its Content-Type says."""

import asyncio
from tempfile import TemporaryFile
from typing import Any, cast

from fastapi import Depends, Request
from pydantic import BaseModel
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope

from service import jsontext
from service.api.context import Service
from service.engine.options import parse
from service.errors import TooLarge
from service.settings import MIB, Settings, variable

_MOST_OPTIONS = 100_000
_PIECE_BYTES = MIB // 2

_large_slots = asyncio.Semaphore(4)  # Parsed and answered, a body takes tens of times its size.


class LimitedBody:
    """A body that is refused as soon as it is known to exceed a setting."""

    def __init__(self, scope: Scope, receive: Receive, settings: Settings, setting: str) -> None:
        self._receive, self._setting, self._most = receive, setting, getattr(settings, setting)
        self._size, self._has_more = 0, True
        for name, value in scope["headers"]:
            if name == b"content-length":
                self._check(int(value))

    async def read(self) -> bytes:
        """Return the whole body. A large one waits on disk until it is whole and has a slot in memory."""
        piece = await self.piece()
        if not self._has_more:
            return piece
        with TemporaryFile() as file:
            while piece:
                await asyncio.to_thread(file.write, piece)
                piece = await self.piece()
            await _take_slot()
            file.seek(0)
            return await asyncio.to_thread(file.read)

    async def piece(self) -> bytes:
        """Return enough of the body to be worth a trip to another thread, or nothing at the end."""
        parts, start = [], self._size
        while self._has_more and self._size - start < _PIECE_BYTES:
            message = await self._receive()
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            self._size, self._has_more = self._size + len(message["body"]), message["more_body"]
            self._check(self._size)
            parts.append(message["body"])
        return b"".join(parts)

    def _check(self, size: int) -> None:
        if size > self._most:
            detail = (
                f"This body may have {self._most:,} bytes. Send less, or raise {variable(self._setting)}."
            )
            raise TooLarge("body_too_large", detail)


async def _take_slot() -> None:
    """Wait for one of the slots for large bodies, and hold it until the request's task ends."""
    await _large_slots.acquire()
    cast(asyncio.Task[None], asyncio.current_task()).add_done_callback(lambda _: _large_slots.release())


def check_option_count(options: dict[str, Any]) -> dict[str, Any]:
    """pydantic would describe each of a million faults, which takes minutes and gigabytes."""
    if jsontext.dump(options).count(b",") > _MOST_OPTIONS:
        detail = f"Apart from its rows or records, a body may have {_MOST_OPTIONS:,} values."
        raise TooLarge("too_many_options", detail)
    return options


def json_body(kind: type[BaseModel]) -> Any:
    """A dependency that gives the body as a `kind`. Declare it to OpenAPI with `takes(json_of(kind))`."""

    async def body(request: Request, service: Service) -> BaseModel:
        text = await LimitedBody(request.scope, request.receive, service.settings, "max_body_bytes").read()
        return parse(kind, check_option_count(jsontext.load_object(text)))

    return Depends(body)
