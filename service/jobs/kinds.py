"""The kinds of job, and how the trainer's child runs one."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from service.jobs.erasure import erase_decisions
from service.jobs.evaluation import evaluate_dataset
from service.jobs.scoring import score_dataset
from service.jobs.training import train
from service.store import leases
from service.store.database import Database, Row

# A kind does its work on entry, and on exit drops whatever it staged that was not committed.
KINDS: dict[str, Callable[[Database, Row], AbstractContextManager[leases.Commit]]] = {
    "train": train,
    "evaluate": evaluate_dataset,
    "score": score_dataset,
    "erase": erase_decisions,
}


def perform(database: Database, job: Row) -> None:
    with KINDS[job.kind](database, job) as commit, database.write() as connection:
        leases.succeed(connection, job, commit(connection))
