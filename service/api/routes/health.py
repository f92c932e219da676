"""Routes for load balancers, orchestrators and Prometheus."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal

from fastapi import APIRouter
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from pydantic import BaseModel

from service.api.context import Service, role
from service.errors import Unavailable
from service.serving.metrics import BUCKETS, Counts
from service.store import jobs
from service.store.database import Database

router = APIRouter(tags=["health"])
_COUNTERS = {
    "requests": ("Requests that have been answered.", ["route", "status"]),
    "answers": ("Records sent to /predict.", ["model", "outcome"]),
}


class Health(BaseModel):
    status: Literal["ok"] = "ok"


@router.get("/healthz")
async def is_alive() -> Health:
    return Health()


@router.get("/readyz")
async def is_ready(service: Service) -> Health:
    """Whether it can answer predictions. It still can through a short outage of the database."""
    service.registry.check_fresh()
    return Health()


@router.get("/metrics", dependencies=[role("train")], response_class=PlainTextResponse)
async def read_metrics(service: Service) -> PlainTextResponse:
    """This server's requests and answers since it started, and the queue that all servers share."""
    text = await run_in_threadpool(generate_latest, _Scrape(service.metrics.totals(), service.database))
    return PlainTextResponse(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)


@dataclass
class _Scrape(Collector):
    counts: Counts
    database: Database

    def collect(self) -> Iterator[Metric]:
        for name, (meaning, labels) in _COUNTERS.items():
            counter = CounterMetricFamily(f"whytree_{name}", meaning, labels=labels)
            for values, count in self._of(name):
                counter.add_metric(values, count)
            yield counter
        yield self._latency()
        try:
            queue = list(self._queue())
        except Unavailable:  # The other metrics matter most while the database is down.
            queue = []
        yield GaugeMetricFamily("whytree_database_up", "Whether the database answered.", bool(queue))
        yield from queue

    def _of(self, name: str) -> list[tuple[list[str], float]]:
        return [(list(map(str, key[1:])), count) for key, count in self.counts.items() if key[0] == name]

    def _latency(self) -> Metric:
        latency = HistogramMetricFamily("whytree_request_seconds", "The time to answer.", labels=["route"])
        bounds = [*(str(float(bound)) for bound in BUCKETS), "+Inf"]
        for [route], seconds in self._of("seconds"):
            counts = accumulate(self.counts.get(("bucket", route, at), 0) for at in range(len(bounds)))
            latency.add_metric([route], list(zip(bounds, counts, strict=True)), seconds)
        return latency

    def _queue(self) -> Iterator[Metric]:
        with self.database.read() as connection:
            queued, running, waited = jobs.backlog(connection)
        yield GaugeMetricFamily("whytree_jobs_queued", "Jobs that wait for a trainer.", queued)
        yield GaugeMetricFamily("whytree_jobs_running", "Jobs that a trainer has taken.", running)
        yield GaugeMetricFamily("whytree_queue_age_seconds", "The age of the oldest queued job.", waited)
