"""What keeps slow, vanished and hasty callers from wearing a process down.

uvicorn times only the pause between two requests. It waits for ever for a head, a body or a reply's reader,
and holds any amount of replies that nobody reads.
"""

import asyncio
from typing import NamedTuple

from starlette.requests import Request
from uvicorn.protocols.http.zttp_impl import RequestResponseCycle

from service.api import wire
from service.settings import MIB

STALL_SECONDS = 30.0
MOST_UNSENT_BYTES = 128 * MIB
_LEAST_BYTES = 1024  # A caller that is waited for must move this much in STALL_SECONDS.

_backed_up: dict["Protocol", None] = {}  # The longest waiting comes first.


def is_ending(request: Request) -> bool:
    """Whether the caller has gone or the server is stopping, so that an answer should be held no longer."""
    return "is_ending" in request.scope["state"]


class _Wait(NamedTuple):
    cycle: RequestResponseCycle | None
    unsent: int


class Protocol(wire.Protocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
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
        """The rest of one that has begun, that is."""
        if self.timeout_keep_alive_task or self.flow.read_paused:
            return False
        cycle = self.cycle
        return (
            not cycle or cycle.response_complete or (cycle.more_body and not cycle.waiting_for_100_continue)
        )


def _unsent_bytes() -> int:
    """Apart from the largest reply, which may be of any size."""
    unsent = [connection.transport.get_write_buffer_size() for connection in _backed_up]
    return sum(unsent) - max(unsent)
