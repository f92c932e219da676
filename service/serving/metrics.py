"""Counts of requests and answers, for Prometheus.

They are plain additions to a dict. prometheus-client's multiprocess mode locks and writes a mapped file for
each, which takes a tenth off the rate of /predict.
"""

import asyncio
import os
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from service import jsontext
from service.store.ids import new_id

Counts = dict[tuple[str | int, ...], float]  # by the metric's name, then its labels

BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)

_FOLDER = "_WHYTREE_METRICS"
_SHARE_SECONDS = 1
_MOST_MODELS = 500  # A `train` key can make models without end.
_OTHER_MODELS = "(other)"  # No model can have this name.


@contextmanager
def shared() -> Iterator[None]:
    """API processes that start within this add up their counts, through a file each."""
    with TemporaryDirectory(prefix="whytree-metrics-") as os.environ[_FOLDER]:
        yield


class Metrics:
    """One process's counts. Only the event loop's thread may use them."""

    def __init__(self) -> None:
        self._counts: Counts = defaultdict(float)
        self._models: set[str] = set()
        folder = os.environ.get(_FOLDER)
        self._file = Path(folder, f"{new_id()}.json") if folder else None

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self._counts["requests", route, status] += 1
        self._counts["bucket", route, bisect_left(BUCKETS, seconds)] += 1
        self._counts["seconds", route] += seconds

    def count_answer(self, model: str, outcome: str, count: int = 1) -> None:
        self._counts["answers", model if model in self._models else self._label(model), outcome] += count

    def _label(self, model: str) -> str:
        if len(self._models) == _MOST_MODELS:
            return _OTHER_MODELS
        self._models.add(model)
        return model

    def totals(self) -> Counts:
        """Add up all processes' counts. One that ends leaves its file, so no total ever falls."""
        if self._file is None:
            return dict(self._counts)
        self._save(self._file)
        totals: Counts = defaultdict(float)
        for file in self._file.parent.glob("*.json"):
            for key, count in jsontext.load(file.read_bytes()):
                totals[tuple(key)] += count
        return totals

    async def share(self) -> None:
        while self._file:
            await asyncio.sleep(_SHARE_SECONDS)
            self._save(self._file)

    def _save(self, file: Path) -> None:
        draft = file.with_suffix(".draft")
        with suppress(OSError):  # A full disk only delays the counts.
            draft.write_bytes(jsontext.dump(list(self._counts.items())))
            draft.replace(file)
