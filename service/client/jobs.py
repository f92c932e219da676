"""A handle on a server's job, which is used like a future."""

import math
import time
from collections.abc import Callable
from typing import Generic

from service.client.connection import Connection, Parsed, RetryPolicy, error_of
from service.client.requests import path
from service.client.results import Job
from service.errors import Conflict, WhytreeError

_POLL_SECONDS, _WATCHED_POLL_SECONDS = 5.0, 0.25
_THROUGH_A_RESTART = RetryPolicy(seconds=120, retries=100)


class StillRunning(WhytreeError):
    """The wait ran out. The job goes on, and can be waited for again."""


class Running(Generic[Parsed]):
    def __init__(self, connection: Connection, policy: RetryPolicy, id: str, kind: type[Parsed]) -> None:
        self.id = id
        self._connection, self._policy, self._kind = connection, policy, kind
        self._path = path("/jobs/{}", id)

    def read(self) -> Job:
        return self._connection.read(Job, "GET", self._path, self._policy)

    def cancel(self) -> Job:
        return self._connection.read(Job, "POST", f"{self._path}/cancel", self._policy, repeatable=True)

    def result(self, timeout: float = math.inf, watch: Callable[[Job], None] | None = None) -> Parsed:
        """Wait for the end, and raise a failed job's error. `watch` sees the job a few times a second."""
        deadline = time.monotonic() + timeout
        while True:
            job = self._poll(deadline, _WATCHED_POLL_SECONDS if watch else _POLL_SECONDS)
            if watch:
                watch(job)
            if job.status == "succeeded":
                return self._kind.model_validate(job.result)
            if job.error:
                raise error_of(job.error, job=self.id)
            if job.status == "cancelled":
                raise Conflict("job_cancelled", f"Job {self.id} was cancelled.", job=self.id)
            if time.monotonic() >= deadline:
                raise StillRunning("still_running", f"Job {self.id} is still {job.status}.", job=self.id)

    def _poll(self, deadline: float, most_seconds: float) -> Job:
        left = max(deadline - time.monotonic(), 0)
        policy = _THROUGH_A_RESTART._replace(
            seconds=min(_THROUGH_A_RESTART.seconds, left + self._policy.seconds)
        )
        return self._connection.read(Job, "GET", self._path, policy, params={"wait": min(left, most_seconds)})
