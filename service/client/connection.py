"""One call over HTTP: its time limit, when it may be sent again, and what it raises."""

import random
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, NamedTuple, TypeVar

import httpx
from pydantic import BaseModel, ValidationError

from service import errors
from service.client.results import Problem
from service.errors import Invalid, Unavailable, WhytreeError

Parsed = TypeVar("Parsed", bound=BaseModel)

_KINDS: dict[int, type[WhytreeError]] = {
    401: errors.Unauthorized,
    403: errors.Forbidden,
    404: errors.NotFound,
    409: errors.Conflict,
    413: errors.TooLarge,
    422: Invalid,
    429: errors.Busy,
    **dict.fromkeys([502, 503, 504], Unavailable),
}
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)
_CONNECT_SECONDS = 3.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.2, 3.0


class NoAnswer(Unavailable):
    """With the code `unreachable` the request was never sent. With `no_answer` it may have taken effect."""


class RetryPolicy(NamedTuple):
    seconds: float  # for all the attempts together
    retries: int


class _Attempts:
    def __init__(self, policy: RetryPolicy) -> None:
        self._deadline, self._retries = time.monotonic() + policy.seconds, policy.retries
        self._pause = _FIRST_PAUSE

    def timeout(self) -> httpx.Timeout:
        left = max(self._deadline - time.monotonic(), 0.001)
        return httpx.Timeout(left, connect=min(left, _CONNECT_SECONDS))

    def pause(self, least: float = 0) -> bool:
        """Wait for the next attempt, if there may be one. Jitter keeps callers apart."""
        seconds = least + self._pause * random.uniform(0.5, 1)
        if self._retries <= 0 or time.monotonic() + seconds >= self._deadline:
            return False
        self._retries, self._pause = self._retries - 1, min(2 * self._pause, _LONGEST_PAUSE)
        time.sleep(seconds)
        return True


class Connection:
    def __init__(self, url: str, key: str) -> None:
        if not key.strip() or not key.strip().isprintable():  # httpx's own message would quote the key.
            raise Invalid("bad_key", "The key must be one line of text.", field="key")
        self._http = httpx.Client(
            base_url=address(url), headers={b"Authorization": f"Bearer {key.strip()}".encode()}
        )

    def close(self) -> None:
        self._http.close()

    def read(self, kind: type[Parsed], method: str, path: str, policy: RetryPolicy, **request: Any) -> Parsed:
        try:
            return kind.model_validate_json(self.fetch(method, path, policy, **request))
        except ValidationError:  # Its message would quote the answer.
            raise WhytreeError("bad_answer", "The answer is not one of whytree's. Check the URL.") from None

    def fetch(self, method: str, path: str, policy: RetryPolicy, **request: Any) -> bytes:
        with self._reporting():
            return self._send(method, path, policy, **request).content

    @contextmanager
    def stream(self, path: str, policy: RetryPolicy, **request: Any) -> Iterator[Iterator[bytes]]:
        with (
            self._reporting(),
            closing(self._send("GET", path, policy, stream=True, **request)) as response,
        ):
            yield response.iter_bytes()

    def _send(
        self,
        method: str,
        path: str,
        policy: RetryPolicy,
        repeatable: bool = False,
        stream: bool = False,
        **request: Any,
    ) -> httpx.Response:
        """Send with retries. `repeatable` says that a request other than a GET may safely arrive twice."""
        attempts, repeatable = _Attempts(policy), repeatable or method == "GET"
        while True:
            built = self._http.build_request(method, path, timeout=attempts.timeout(), **request)
            try:
                response = self._http.send(built, stream=stream)
            except httpx.TransportError as error:
                if (repeatable or isinstance(error, _NEVER_SENT)) and attempts.pause():
                    continue
                raise
            if response.is_success:
                return response
            refusal, after = _refusal(response), response.headers.get("Retry-After", "")
            is_transient = repeatable and isinstance(refusal, errors.Busy | Unavailable)
            if not (is_transient and attempts.pause(int(after) if after.isdecimal() else 0)):
                raise refusal

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except httpx.RequestError as error:
            raise self._no_answer(error) from error

    def _no_answer(self, error: httpx.RequestError) -> NoAnswer:
        server = self._http.base_url.netloc.decode()
        if isinstance(error, _NEVER_SENT):
            return NoAnswer("unreachable", f"Cannot connect to {server}. Is `whytree serve` running there?")
        cause = "in time" if isinstance(error, httpx.TimeoutException) else "before the connection broke"
        return NoAnswer("no_answer", f"{server} did not answer {cause}. The request may have taken effect.")


def address(url: str) -> httpx.URL:
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL:
        parsed = httpx.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise Invalid("bad_url", "The server's URL must look like http://127.0.0.1:8000.", field="url")
    return parsed


def error_of(problem: Problem, **more: Any) -> WhytreeError:
    where = problem.model_dump(exclude={"type", "title", "status", "code", "detail"})
    return _KINDS.get(problem.status, WhytreeError)(problem.code, problem.detail, **where, **more)


def _refusal(response: httpx.Response) -> WhytreeError:
    try:
        return error_of(Problem.model_validate_json(response.read()))
    except ValidationError:
        detail = f"HTTP {response.status_code} came from something other than whytree, such as a proxy."
        # A proxy's 404 does not mean that the model is gone.
        kind = Unavailable if _KINDS.get(response.status_code) is Unavailable else WhytreeError
        return kind("bad_answer", detail)
