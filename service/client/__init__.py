"""A client for a whytree server. It loads the engine only to upload a table that is in memory."""

from service.client.calls import Client
from service.client.connection import NoAnswer
from service.client.jobs import Running, StillRunning
from service.errors import (
    Busy,
    Conflict,
    Forbidden,
    Invalid,
    NotFound,
    TooLarge,
    Unauthorized,
    Unavailable,
    WhytreeError,
)

__all__ = [
    "Busy",
    "Client",
    "Conflict",
    "Forbidden",
    "Invalid",
    "NoAnswer",
    "NotFound",
    "Running",
    "StillRunning",
    "TooLarge",
    "Unauthorized",
    "Unavailable",
    "WhytreeError",
]
