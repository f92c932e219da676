"""A few children of an API process, started as they are needed, for whatever a request must wait on."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from service import logs
from service.engine.files.reading import ReadOptions
from service.errors import Unavailable
from service.jobs.child import Child, Progress, Result
from service.jobs.reading import ParsedUpload, Upload, read_upload, split_rows, warm_up
from service.settings import Settings


class Readers:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        # Each has its own queue, so that a run of large uploads holds up no report, nor the reverse.
        self._uploads = ThreadPoolExecutor(settings.readers, thread_name_prefix="upload")
        self._reports = ThreadPoolExecutor(settings.readers, thread_name_prefix="report")
        self._idle = [Child(settings, warm_up)]
        self._is_closed = False

    async def read(self, upload: Upload, options: ReadOptions) -> ParsedUpload:
        return await self.call_on_upload(read_upload, upload, options, self._settings)

    async def split(self, body: Path) -> tuple[dict[str, Any], Upload | None]:
        return await self.call_on_upload(split_rows, body, self._settings.max_body_bytes)

    def call_on_upload(self, function: Callable[..., Result], *arguments: Any) -> asyncio.Future[Result]:
        """Run a function in a child, by way of the queue for uploads."""
        return self._submit(self._uploads, partial(function, *arguments))

    def call(self, function: Callable[..., Result], *arguments: Any) -> asyncio.Future[Result]:
        """Run a function in a child, by way of the queue for work on stored data."""
        return self._submit(self._reports, partial(function, *arguments))

    def close(self) -> None:
        self._is_closed = True
        for queue in (self._uploads, self._reports):
            queue.shutdown(cancel_futures=True)
        for child in self._idle:
            child.kill()

    def _submit(self, queue: ThreadPoolExecutor, work: Callable[[], Result]) -> asyncio.Future[Result]:
        return asyncio.wrap_future(queue.submit(self._in_child, logs.with_ids(work)))

    def _in_child(self, work: Callable[[], Result]) -> Result:
        child = self._take()
        try:
            return child.call(work, self._watch)
        finally:
            self._idle.append(child if child.is_alive else Child(self._settings, warm_up))

    def _take(self) -> Child:
        try:
            child = self._idle.pop()
        except IndexError:
            return Child(self._settings, warm_up)
        return child if child.is_alive else Child(self._settings, warm_up)

    def _watch(self, _: Progress) -> None:
        if self._is_closed:
            raise Unavailable("shutting_down", "The server is stopping. Send the request again.")
