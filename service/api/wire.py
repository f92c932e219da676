"""uvicorn's HTTP protocol, with each reply sent in one piece.

uvicorn writes a reply's head and its body apart. Each write is a system call that wakes the caller, and
the two cost more than an explained prediction does.
"""

import asyncio
from typing import Any, cast

from uvicorn.protocols.http.zttp_impl import ZttpProtocol

_COPIED_BYTES = 2**16  # To join a larger body to its head would hold up the event loop.


# httptools would drop the body of a request from Java's HttpClient, which zttp takes.
class Protocol(ZttpProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.transport = cast(asyncio.Transport, _HeadHolder(transport))


class _HeadHolder:
    """A transport that keeps a success's head for the next write. uvicorn always makes one, if only empty."""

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
