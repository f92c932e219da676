"""Ids that sort by the time of their making, so that one index serves look-ups, pages and date ranges."""

import secrets
import time

_TIME_DIGITS = 14


def new_id() -> str:
    return first_id_at(time.time()) + secrets.token_hex(9)


def first_id_at(seconds: float) -> str:
    microseconds = min(max(round(seconds * 1e6), 0), 16**_TIME_DIGITS - 1)
    return f"{microseconds:0{_TIME_DIGITS}x}"


def time_of(id: str) -> float:
    return int(id[:_TIME_DIGITS], 16) / 1e6
