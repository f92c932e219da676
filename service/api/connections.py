"""uvicorn's HTTP protocol, with limits on slow, vanished and pipelining callers, and one write a reply.

uvicorn times only the pause between two requests. It waits for ever for a head, a body or a reply's reader,
and holds any amount of replies that nobody reads.
"""

import asyncio
from typing import Any, NamedTuple, cast

from starlette.requests import Request
from uvicorn.protocols.http.zttp_impl import RequestResponseCycle, ZttpProtocol

from service.settings import MIB

STALL_SECONDS = 30.0
MOST_UNSENT_BYTES = 128 * MIB
_LEAST_BYTES = 1024  # A caller that is waited for must move this much in STALL_SECONDS.
_COPIED_BYTES = 2**16  # To join a larger body to its head would hold up the event loop.

_backed_up: dict["Protocol", None] = {}  # The longest waiting comes first.


def is_ending(request: Request) -> bool:
    """Return whether the caller has gone or the server is stopping, so that a wait should end."""
    return "is_ending" in request.scope["state"]


class _Wait(NamedTuple):
    cycle: RequestResponseCycle | None
    unsent: int


# httptools would drop the body of a request from Java's HttpClient, which zttp takes.
class Protocol(ZttpProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.transport = cast(asyncio.Transport, _HeadHolder(transport))
        self._received = 0
        self._wait: _Wait | None = None
        self._watch = self.loop.call_later(STALL_SECONDS, self._check_progress)
        self.timeout_keep_alive_task = self.loop.call_later(self.timeout_keep_alive, transport.close)

    def connection_lost(self, exc: Exception | None) -> None:
        self._watch.cancel()
        _backed_up.pop(self, None)
        self._mark_ending()
        super().connection_lost(exc)

    def shutdown(self) -> None:
        self._mark_ending()
        super().shutdown()

    def data_received(self, data: bytes) -> None:
        self._received += len(data)
        if (cycle := self.cycle) and not (cycle.more_body or cycle.response_complete):
            self.flow.pause_reading()  # It is the next request, of which zttp would hold 8 MiB and then fail.
        super().data_received(data)

    def pause_writing(self) -> None:
        super().pause_writing()
        _backed_up[self] = None
        while _unsent_bytes() > MOST_UNSENT_BYTES:
            slowest = next(iter(_backed_up))
            del _backed_up[slowest]
            slowest.transport.abort()

    def resume_writing(self) -> None:
        super().resume_writing()
        _backed_up.pop(self, None)
        self._wait = None

    def _mark_ending(self) -> None:
        if self.scope:
            self.scope["state"]["is_ending"] = True

    def _check_progress(self) -> None:
        unsent, before = self.transport.get_write_buffer_size(), self._wait
        self._wait = _Wait(self.cycle, unsent) if unsent or self._awaits_request() else None
        is_same_wait = before and self._wait and before.cycle is self.cycle
        if before and is_same_wait and self._received + abs(before.unsent - unsent) < _LEAST_BYTES:
            self.transport.abort()
        else:
            self._received, self._watch = 0, self.loop.call_later(STALL_SECONDS, self._check_progress)

    def _awaits_request(self) -> bool:
        """Return whether the server is waiting for the rest of a request that has begun."""
        if self.timeout_keep_alive_task or self.flow.read_paused:
            return False
        cycle = self.cycle
        return (
            not cycle or cycle.response_complete or (cycle.more_body and not cycle.waiting_for_100_continue)
        )


def _unsent_bytes() -> int:
    """Add up the replies that wait to be sent, except the largest, which may be of any size."""
    unsent = [connection.transport.get_write_buffer_size() for connection in _backed_up]
    return sum(unsent) - max(unsent)


class _HeadHolder:
    """A transport that holds a success's head for the next write, which uvicorn always makes, if only empty.

    Each write is a system call that wakes the caller, and two cost more than an explained prediction does.
    """

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._head = transport, b""
        self.is_closing = transport.is_closing

    def write(self, piece: bytes) -> None:
        if not self._head and piece.startswith(b"HTTP/1.1 200 "):
            self._head = piece
        elif self._head and len(piece) > _COPIED_BYTES:
            self._transport.writelines((self._head, piece))
            self._head = b""
        elif piece or self._head:
            self._transport.write(self._head + piece)
            self._head = b""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)
