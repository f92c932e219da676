"""Erasing decisions in bulk: as a job that an admin starts, and by age."""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import BaseModel, Field

from service.errors import Unavailable
from service.jobs.child import report
from service.settings import DAY_SECONDS, Settings
from service.store import blobs, decisions
from service.store.database import Database, Row
from service.store.decisions import Search
from service.store.leases import Commit
from service.store.refs import parse_scope

_ROUND_SECONDS = 10

log = logging.getLogger(__name__)


class ErasurePlan(BaseModel):
    model: str
    until: float


class Erased(BaseModel):
    model: str
    erased: int = Field(description="The decisions that the job's last attempt erased.")


@contextmanager
def erase_decisions(database: Database, job: Row) -> Iterator[Commit]:
    plan = ErasurePlan.model_validate(job.request)
    search = Search(parse_scope(plan.model), until=plan.until)
    report(0, "erasing")
    total, erased = decisions.count(database, search), 0
    for count in decisions.erase_matching(database, search):
        erased += count
        report(erased / max(total, erased, 1), "erasing")
    blobs.sweep(database)
    database.compact()
    database.scrub()
    yield lambda _: Erased(model=plan.model, erased=erased).model_dump()


async def keep_erasing(settings: Settings, database: Database) -> None:
    """Erase decisions as they expire, and finish any erasure that a backup or a crash cut short."""
    while True:
        try:
            if settings.decision_days:
                await _erase_before(database, time.time() - settings.decision_days * DAY_SECONDS)
            await asyncio.to_thread(database.scrub, waits=False)
        except Exception as error:
            log.warning("Erasing will be tried again: %s", error, exc_info=not isinstance(error, Unavailable))
        await asyncio.sleep(_ROUND_SECONDS)


async def _erase_before(database: Database, moment: float) -> None:
    """Erase a page at a time, so that a server which is told to stop need not wait for the rest."""
    counts, erased = decisions.erase_matching(database, Search(until=moment)), 0
    while (count := await asyncio.to_thread(next, counts, None)) is not None:
        erased += count
    if erased:
        await asyncio.to_thread(blobs.sweep, database)
        log.info("Erased %s decisions that were older than WHYTREE_DECISION_DAYS", erased)
