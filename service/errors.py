"""The one exception tree. A class says what kind of fault it is; only the API maps kinds to HTTP."""

from typing import Any


class WhytreeError(Exception):
    """`code` is stable, `detail` names the cause and the cure, and `where` is a `field`, `row` or `line`."""

    def __init__(self, code: str, detail: str, **where: Any) -> None:
        super().__init__(code, detail)  # These arguments let it cross a process boundary.
        self.code = code
        self.detail = detail
        self.where = {name: place for name, place in where.items() if place is not None}

    def __str__(self) -> str:
        return self.detail


class Invalid(WhytreeError):
    """The input cannot be used as it is."""


class TooLarge(WhytreeError):
    """The input is past a stated limit of size."""


class NotFound(WhytreeError):
    """What was named does not exist."""


class Conflict(WhytreeError):
    """The request is well formed, but what is stored forbids it."""


class Unauthorized(WhytreeError):
    """The caller gave no valid key."""


class Forbidden(WhytreeError):
    """The caller's key may not do this."""


class Busy(WhytreeError):
    """Too much work is waiting. The same request can succeed later."""


class Unavailable(WhytreeError):
    """Something that the service needs is down. The same request can succeed later."""


def disk_full() -> Unavailable:
    return Unavailable("disk_full", "The server's disk is full, or its database's. Free some space there.")
