"""A method for each thing that a program asks of whytree. Further keywords are the route's own options."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from datetime import date
from typing import Any, BinaryIO, Literal, Protocol, Self
from uuid import uuid4

from service.client import results
from service.client.connection import Connection, Parsed, RetryPolicy, error_of
from service.client.jobs import Running
from service.client.requests import File, form, given, json_body, path
from service.client.results import Card, Page, Prediction, Refusal
from service.errors import Invalid, WhytreeError

Record = Mapping[str, Any]
Datasets = str | Sequence[str]  # an id, or several whose rows are used together
Sheet = Literal["csv", "xlsx"]


class Exportable(Protocol):
    """A `Model`, which is not imported, since that would load the engine."""

    def to_json(self) -> bytes: ...


class Client:
    """Make one and share it, among threads too: it keeps its connections open.

    `timeout` is the seconds that a call may take with its `retries`. Calls that move a file or work through
    a dataset have `slow_timeout`. A request that may have arrived is sent again only where that is harmless.
    """

    def __init__(
        self, url: str, key: str, *, timeout: float = 10, slow_timeout: float = 3600, retries: int = 2
    ) -> None:
        self._connection = Connection(url, key)
        self._quick, self._slow = RetryPolicy(timeout, retries), RetryPolicy(slow_timeout, retries)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def predict(
        self, model: str, record: Record, *, reference: str | None = None, **options: Any
    ) -> Prediction:
        """With a `reference` the answer is recorded, and a repeat gets that same answer."""
        body = json_body(model=model, record=dict(record), reference=reference, **options)
        return self._connection.read(Prediction, "POST", "/predict", self._quick, repeatable=True, **body)

    def predict_many(
        self,
        model: str,
        records: Sequence[Record],
        *,
        references: Sequence[str] | None = None,
        **options: Any,
    ) -> list[Prediction | WhytreeError]:
        """The answers come in order. A bad record's error takes its place."""
        body = json_body(model=model, records=list(map(dict, records)), references=references, **options)
        batch = self._connection.read(
            results.Predictions, "POST", "/predict", self._quick, repeatable=True, **body
        )
        return [error_of(each.error) if isinstance(each, Refusal) else each for each in batch.results]

    def schema(self, model: str) -> results.Schema:
        return self._get(results.Schema, path("/models/{}/schema", model))

    def decision(self, id: str) -> results.Decision:
        return self._get(results.Decision, path("/decisions/{}", id))

    def decisions(self, **search: Any) -> Iterator[results.Decision]:
        return self._listed(Page[results.Decision], "/decisions", **search)

    def download_decisions(self, target: BinaryIO, format: Sheet = "csv", **search: Any) -> None:
        self._download("/decisions", target, format=format, **search)

    def erase_decisions(self, model: str, until: date | str) -> Running[results.Result]:
        """Erase all that `model` decided before `until`. The result's `erased` is their number."""
        return self._start(results.Result, "/decisions", "DELETE", params=_query(model=model, until=until))

    def report_outcomes(
        self, name: str, outcomes: Iterable[Record] | None = None, *, file: File | None = None, **reading: Any
    ) -> results.OutcomesRecorded:
        """Each outcome has a `reference` and an `outcome`, and may have `observed_at` and `amount`."""
        if (outcomes is None) == (file is None):
            raise Invalid("invalid_option", "Give either `outcomes` or a `file`.")
        route, listed = path("/models/{}/outcomes", name), list(map(dict, outcomes or ()))
        with nullcontext(json_body(outcomes=listed)) if file is None else form(file) as body:
            return self._connection.read(
                results.OutcomesRecorded,
                "POST",
                route,
                self._slow,
                repeatable=True,
                params=given(reading),
                **body,
            )

    def performance(self, name: str, mature_days: float, **options: Any) -> Running[results.Performance]:
        """Judge the recorded decisions by their outcomes. A loan under `mature_days` old has none."""
        body = json_body(mature_days=mature_days, **options)
        return self._start(results.Performance, path("/models/{}/performance", name), **body)

    def dataset_from_log(self, name: str, mature_days: float, **options: Any) -> Running[results.Extracted]:
        body = json_body(mature_days=mature_days, **options)
        return self._start(results.Extracted, path("/models/{}/datasets", name), **body)

    def upload(self, file: File, **reading: Any) -> results.Dataset:
        """`file` is a path, bytes, a binary file, a DataFrame, or a dict of columns and SciPy matrices."""
        with form(file) as body:
            return self._connection.read(
                results.Dataset, "POST", "/datasets", self._slow, params=given(reading), **body
            )

    def register(self, location: str) -> results.Dataset:
        """Make a dataset of a folder of Parquet files that the server can reach. It stays where it is."""
        return self._connection.read(
            results.Dataset, "POST", "/datasets", self._slow, params={"location": location}
        )

    def dataset(self, id: str) -> results.Dataset:
        return self._get(results.Dataset, path("/datasets/{}", id))

    def delete_dataset(self, id: str) -> None:
        self._connection.fetch("DELETE", path("/datasets/{}", id), self._slow)

    def train(
        self, name: str, *, file: File | None = None, reading: Mapping[str, Any] | None = None, **options: Any
    ) -> Running[results.Trained]:
        """The data is a `file`, which `reading` may say how to read; or `rows`; or `dataset` ids."""
        params = given(reading or {})
        if file is None:
            return self._start(results.Trained, "/train", params=params, **json_body(name=name, **options))
        with form(file, name=name, **options) as body:
            return self._start(results.Trained, "/train", params=params, **body)

    def update(self, model: str, dataset: Datasets, **options: Any) -> Running[results.Updated]:
        """Make a new version from `model` and new rows alone."""
        body = json_body(dataset=dataset, **options)
        return self._start(results.Updated, path("/models/{}/update", model), **body)

    def evaluate(self, model: str, dataset: Datasets, **options: Any) -> Running[results.Evaluated]:
        body = json_body(dataset=dataset, **options)
        return self._start(results.Evaluated, path("/models/{}/evaluate", model), **body)

    def score(self, model: str, dataset: str, **options: Any) -> Running[results.Scored]:
        """A dataset that is a folder needs `output`, the location of a new folder."""
        body = json_body(dataset=dataset, **options)
        return self._start(results.Scored, path("/models/{}/score", model), **body)

    def screen(self, dataset: str, target: str, **options: Any) -> Running[results.Screened]:
        body = json_body(target=target, **options)
        return self._start(results.Screened, path("/datasets/{}/screen", dataset), **body)

    def mine_rules(self, dataset: str, target: str, **options: Any) -> Running[results.Mined]:
        """The option `try` may be written `try_`."""
        body = json_body(target=target, **options)
        return self._start(results.Mined, path("/datasets/{}/rules", dataset), **body)

    def report(
        self, model: str, dataset: Datasets | None = None, **options: Any
    ) -> Running[results.Reported]:
        """Start the validation report. `output` downloads it."""
        body = json_body(dataset=dataset, **options)
        return self._start(results.Reported, path("/models/{}/report", model), **body)

    def output(self, job: str, target: BinaryIO, format: Sheet | Literal["parquet"] | None = None) -> None:
        """Write a job's file to `target`. A table is by default CSV, and a report is XLSX."""
        self._download(path("/jobs/{}/output", job), target, format=format)

    def job(self, id: str) -> Running[results.Result]:
        """Return a handle on a job that was started earlier."""
        return Running(self._connection, self._quick, id, results.Result)

    def delete_job(self, id: str) -> None:
        self._connection.fetch("DELETE", path("/jobs/{}", id), self._slow)

    def models(self) -> Iterator[results.ModelEntry]:
        return self._listed(Page[results.ModelEntry], "/models")

    def versions(self, name: str) -> Iterator[Card]:
        return self._listed(Page[Card], path("/models/{}/versions", name))

    def card(self, model: str) -> Card:
        return self._get(Card, path("/models/{}", model))

    def settings(self, model: str) -> results.VersionSettings:
        """Its `options` are those that made the version, as `train` takes them."""
        return self._connection.read(
            results.VersionSettings, "GET", path("/models/{}/settings", model), self._slow
        )

    def differences(self, model: str, against: str) -> results.Differences:
        route = path("/models/{}/differences", model)
        return self._connection.read(
            results.Differences, "GET", route, self._slow, params={"against": against}
        )

    def rules(self, model: str, *, max_depth: int | None = None, dataset: str | None = None) -> results.Rules:
        query = _query(max_depth=max_depth, dataset=dataset)
        return self._connection.read(
            results.Rules, "GET", path("/models/{}/rules", model), self._slow, params=query
        )

    def download_rules(self, model: str, target: BinaryIO, format: Sheet = "csv", **options: Any) -> None:
        self._download(path("/models/{}/rules", model), target, format=format, **options)

    def drift(self, model: str, **options: Any) -> results.Drift:
        query = _query(**options)
        return self._connection.read(
            results.Drift, "GET", path("/models/{}/drift", model), self._slow, params=query
        )

    def export(self, model: str, format: str = "json", **options: Any) -> bytes:
        query = _query(format=format, **options)
        return self._connection.fetch("GET", path("/models/{}/export", model), self._slow, params=query)

    def import_version(self, name: str, exported: bytes | str | Exportable) -> Card:
        """`exported` is a `Model`, or its `json` export."""
        content = exported if isinstance(exported, bytes | str) else exported.to_json()
        return self._connection.read(
            Card, "POST", path("/models/{}/import", name), self._slow, content=content
        )

    def revise(self, model: str, **changes: Any) -> Card:
        return self._connection.read(
            Card, "POST", path("/models/{}/revise", model), self._slow, **json_body(**changes)
        )

    def move_alias(self, name: str, alias: str, version: int, **options: Any) -> results.AliasMove:
        route, body = path("/models/{}/aliases/{}", name, alias), json_body(version=version, **options)
        return self._connection.read(results.AliasMove, "PUT", route, self._slow, **body)

    def _get(self, kind: type[Parsed], route: str, **query: Any) -> Parsed:
        return self._connection.read(kind, "GET", route, self._quick, params=_query(**query))

    def _download(self, route: str, target: BinaryIO, **query: Any) -> None:
        with self._connection.stream(route, self._slow, params=_query(**query)) as pieces:
            for piece in pieces:
                target.write(piece)

    def _listed(self, kind: type[Page[Parsed]], route: str, **query: Any) -> Iterator[Parsed]:
        page = self._get(kind, route, **query)
        yield from page.items
        while page.next is not None:
            page = self._get(kind, route, **query, cursor=page.next)
            yield from page.items

    def _start(self, kind: type[Parsed], route: str, method: str = "POST", **request: Any) -> Running[Parsed]:
        """Start a job. All attempts share an Idempotency-Key, so that they start only one."""
        request["headers"] = {**request.get("headers", {}), "Idempotency-Key": uuid4().hex}
        job = self._connection.read(results.Job, method, route, self._slow, repeatable=True, **request)
        return Running(self._connection, self._quick, job.id, kind)


def _query(**options: Any) -> dict[str, Any]:
    return {
        name: value.isoformat() if isinstance(value, date) else value
        for name, value in given(options).items()
    }
