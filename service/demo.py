"""`whytree serve --demo`: a model of synthetic loans, and a call to it that works as printed."""

import json
import logging
import shlex
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl

from service.engine.files.reading import ReadOptions
from service.engine.options import TrainOptions
from service.errors import WhytreeError
from service.jobs.reading import Upload, read_upload
from service.jobs.training import TrainingPlan
from service.settings import Settings
from service.store import aliases, jobs, versions
from service.store.database import Database
from service.store.refs import LIVE, Alias
from service.store.releases import Release

MODEL = Alias("demo", LIVE)
RECORD = {"income": 3200, "debt_ratio": 0.72, "late_payments": 2, "employment": "temporary"}
OPTIONS: dict[str, Any] = {
    "target": "status",
    "positive_class": "bad",
    "params": {"max_depth": 4},
    "policy": {"review": 0.15, "decline": 0.3},
    "columns": {
        name: {"mutable": mutable, "reason": {"code": code, "text": {"en": english, "zh": chinese}}}
        for name, mutable, code, english, chinese in [
            ("income", False, "R01", "Income is too low", "收入过低"),
            ("debt_ratio", True, "R02", "Debt is too high for the income", "负债率过高"),
            ("late_payments", False, "R03", "Too many late payments", "逾期次数过多"),
            ("employment", False, "R04", "Employment is not stable enough", "工作不够稳定"),
        ]
    },
}

log = logging.getLogger(__name__)


def synthetic_loans(rows: int = 5000) -> pl.DataFrame:
    random = np.random.default_rng(0)
    income = random.lognormal(8.5, 0.45, rows).round(-1).astype(int)
    debt_ratio = random.beta(2.5, 4, rows).round(2)
    late_payments = random.poisson(0.6, rows)
    employment = random.choice(["permanent", "self-employed", "temporary"], rows, p=[0.65, 0.15, 0.2])
    log_odds = -4.6 + 5 * debt_ratio + 0.8 * late_payments - 1.2 * np.log(income / 5000)
    is_bad = random.logistic(size=rows) < log_odds + 0.8 * (employment == "temporary")
    columns = [income, debt_ratio, late_payments, employment, np.where(is_bad, "bad", "good")]
    return pl.DataFrame(dict(zip([*RECORD, "status"], columns, strict=True)))


def start(settings: Settings, database: Database, host: str, port: int) -> None:
    """Queue the training if it is needed, and print the call once the model and the server are ready."""
    with _failure_as_warning():
        with database.read() as connection:
            is_trained = aliases.find(connection, MODEL) is not None
        job = None if is_trained else _queue(settings, database)
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        threading.Thread(target=_show, args=(settings, database, host, port, job), daemon=True).start()


@contextmanager
def _failure_as_warning() -> Iterator[None]:
    try:
        yield
    except WhytreeError as error:
        log.warning("The demo cannot be shown: %s", error)


@_failure_as_warning()
def _show(settings: Settings, database: Database, host: str, port: int, job: str | None) -> None:
    # The server's imports come first, since Python 3.11 can fail when two threads parse source at once.
    _wait_for_server(host, port)
    if job:
        _wait_for_job(database, job)
    with database.read() as connection:
        version = aliases.resolve(connection, MODEL)
    answer = {"model": str(version), **versions.load(database, version).explain(RECORD)}
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    print(
        f"\nThe model `demo` was trained on synthetic loans. This call:\n\n{_curl(settings, url)}\n",
        f"gets this answer:\n\n{json.dumps(answer, indent=2, ensure_ascii=False)}\n",
        f"The console is at {url}, and {url}/docs describes every route.",
        sep="\n",
        flush=True,
    )


def _queue(settings: Settings, database: Database) -> str:
    log.info("Training the model `demo` on synthetic loans")
    release = Release(name=MODEL.name, by="demo", by_admin=True, promote=True)
    plan = TrainingPlan(options=TrainOptions.model_validate(OPTIONS), release=release)
    with TemporaryDirectory() as folder:
        path = Path(folder, "synthetic-loans.csv")
        synthetic_loans().write_csv(path)
        upload = Upload(path, path.name)
        dataset = read_upload(upload, ReadOptions(), settings).store(database, release.by)
    with database.write() as connection:
        return str(jobs.add(connection, plan.work(dataset.id))[0].id)


def _wait_for_job(database: Database, id: str) -> None:
    while True:
        with database.read() as connection:
            job = jobs.get(connection, id)
        if job.error:
            raise WhytreeError(job.error["code"], job.error["detail"])
        if job.status not in jobs.ACTIVE:
            return
        time.sleep(0.1)


def _wait_for_server(host: str, port: int) -> None:
    while True:
        try:
            socket.create_connection((host, port), timeout=1).close()
            return
        except OSError:
            time.sleep(0.1)


def _curl(settings: Settings, url: str) -> str:
    """Return a command that names where the key is, and never the key itself."""
    key = (
        "$WHYTREE_ADMIN_KEY"
        if settings.admin_key
        else f"$(cat {shlex.quote(str(settings.key_file.absolute()))})"
    )
    body = json.dumps({"model": MODEL.name, "record": RECORD})
    headers = [f'-H "Authorization: Bearer {key}"', "-H 'Content-Type: application/json'"]
    return " \\\n  ".join([f"curl {url}/predict", *headers, f"-d '{body}'"])
