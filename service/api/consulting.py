"""Where the work on a version runs while its caller waits, and how a file is sent back."""

from collections.abc import Callable
from typing import Any
from urllib.parse import quote

from fastapi.concurrency import run_in_threadpool

from service.api.context import Parts
from service.api.models import read_card
from service.jobs.analysis import Subject, on_stored
from service.jobs.child import Result
from service.store.refs import Version

_LIGHT_LEAVES = 256


async def consult(
    service: Parts, version: Version, work: Callable[..., Result], *arguments: Any, reads_rows: bool = False
) -> Result:
    """In a child process, where it cannot slow predictions. A small tree need not queue for one."""
    if reads_rows or (await run_in_threadpool(read_card, version, service)).n_leaves > _LIGHT_LEAVES:
        return await service.readers.call(on_stored, service.database, version, work, *arguments)
    subject = Subject(service.database, version, (await service.answerer.load(version)).model)
    return await run_in_threadpool(work, subject, *arguments)


def attachment(version: Version, extension: str) -> dict[str, str]:
    name = quote(f"{version.name}-{version.number}.{extension}")
    return {"Content-Disposition": f"attachment; filename*=UTF-8''{name}"}
