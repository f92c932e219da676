"""What a service is busy with while a fault befalls it: callers who never stop, and long jobs."""

import io
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import httpx
import numpy as np
import polars as pl

from service.store import jobs
from tests.calls import database_of, ok, predict, upload
from tests.servers import eventually

BRIEF = {"trees": 1200}  # A few heartbeats long, so that it can be seen at work.
ENDLESS = {"trees": 5000, "validation": {"folds": 10}}


class Call(NamedTuple):
    started: float
    seconds: float
    response: httpx.Response | None  # None if the connection failed.

    @property
    def status(self):
        return self.response and self.response.status_code


class Traffic:
    """Callers who repeat `request(http)` for as long as the block lasts."""

    def __init__(self, server, request, callers=2, pause=0.02):
        self._server, self._request, self._callers, self._pause = server, request, callers, pause
        self._over, self.calls = threading.Event(), []

    def __enter__(self):
        self._threads = ThreadPoolExecutor(self._callers)
        self._ends = [self._threads.submit(self._call) for _ in range(self._callers)]
        eventually(lambda: self.calls or self._ends[0].done())
        return self

    def __exit__(self, *_):
        self._over.set()
        self._threads.shutdown()
        for end in self._ends:
            end.result()

    @property
    def statuses(self):
        return {call.status for call in self.calls}

    @property
    def answers(self):
        return [call.response.json() for call in self.calls if call.status == 200]

    def wait_for_success(self):
        now = time.monotonic()
        eventually(lambda: any(call.started > now and call.status == 200 for call in self.calls))

    def _call(self):
        with self._server.client() as http:
            while not self._over.wait(self._pause):
                started = time.monotonic()
                try:
                    response = self._request(http)
                except httpx.TransportError:
                    response = None
                self.calls.append(Call(started, time.monotonic() - started, response))


def predictions(server, name, **options):
    return Traffic(server, lambda http: predict(http, name), **options)


def decisions(server, name, **options):
    return Traffic(server, lambda http: predict(http, name, reference=uuid.uuid4().hex), **options)


def assert_recorded(api, name, traffic):
    """Each decision that was acknowledged is in the log, as it was answered."""
    kept, query = {}, {"model": name, "limit": 1000}
    while True:
        page = ok(api.get("/decisions", params=query))
        kept |= {decision["id"]: decision["answer"] for decision in page["items"]}
        if not (cursor := page["next"]):
            break
        query["cursor"] = cursor
    acknowledged = {answer["decision_id"]: answer for answer in traffic.answers}
    assert acknowledged and acknowledged.items() <= kept.items()


def parquet(frame):
    file = io.BytesIO()
    frame.write_parquet(file)
    return file.getvalue()


def noise(rows=50_000):
    """A file of 48 bytes a row, which nothing compresses."""
    return parquet(pl.DataFrame(np.random.default_rng(0).random((rows, 6)), [*"abcde", "status"]))


def boosting(api, name, trees, validation="none"):
    """The body of a job whose length grows with `trees`."""
    params = {"n_estimators": trees, "max_depth": 4, "early_stopping": False}
    options = {"target": "status", "algorithm": "gbdt", "params": params, "validation": validation}
    return {"name": name, "dataset": upload(api, noise()), **options}


def start(api, body):
    return ok(api.post("/train", json=body), 202)["id"]


def ended(api, id):
    return ok(api.get(f"/jobs/{id}", params={"wait": 120}))


def job_row(server, id):
    """Straight from the database, so the server need not be up."""
    with database_of(server) as database, database.read() as connection:
        return jobs.get(connection, id)


def wait_until_at_work(server, id, attempt=1):
    eventually(lambda: (job := job_row(server, id)).attempt == attempt and job.progress > 0, 400)
