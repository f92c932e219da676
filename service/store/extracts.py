"""Which decisions a job or a dataset was made from, so that it is erased with any of them.

Each holds all that one alias decided in one period, and so a range of ids says which.
"""

from bisect import bisect_left
from collections.abc import Mapping
from itertools import combinations

import sqlalchemy as sa

from service.errors import Invalid, Unavailable
from service.store import datasets, jobs
from service.store.database import lock_log, upsert
from service.store.ids import first_id_at
from service.store.refs import Alias
from service.store.tables import decisions, extracts


def begin(connection: sa.Connection, job: str, alias: Alias, since: float, until: float) -> None:
    """Note what the job is about to read."""
    lock_log(connection)
    held = {"asked": str(alias), "first_id": first_id_at(since), "end_id": first_id_at(until)}
    connection.execute(upsert(connection, extracts).values(id=job, job=job, **held).on_conflict_do_nothing())


def finish(connection: sa.Connection, job: str, dataset: str | None = None) -> None:
    """Note the dataset that the job made. Raise, so that it runs again, if what it read has been erased."""
    lock_log(connection)
    held = connection.execute(sa.select(*extracts.c["asked", "first_id", "end_id"]).filter_by(id=job)).first()
    if held is None:
        detail = (
            "Decisions of this period were erased while the job read them. Start it again, or set `since`."
        )
        raise Unavailable("log_changed", detail)
    if dataset:
        connection.execute(extracts.insert().values(id=dataset, dataset=dataset, **held._asdict()))


def refuse_overlap(connection: sa.Connection, ids: list[str]) -> None:
    """Refuse datasets that share a decision, since its loan would count twice."""
    held = connection.execute(extracts.select().where(extracts.c.dataset.in_(ids))).all()
    for one, other in combinations(held, 2):
        first, end = max(one.first_id, other.first_id), min(one.end_id, other.end_id)
        shared = sa.exists().where(
            decisions.c.asked == one.asked, decisions.c.id >= first, decisions.c.id < end
        )
        if one.asked == other.asked and first < end and connection.scalar(sa.select(shared)):
            detail = (
                f"The datasets {one.dataset} and {other.dataset} share decisions of {one.asked}, which would "
                "count twice. Make one dataset of the whole period."
            )
            raise Invalid("datasets_overlap", detail, field="dataset")


def erase_holding(connection: sa.Connection, erased: Mapping[str, list[str]]) -> None:
    """`erased` has decisions' sorted ids by what was asked. The caller holds the log's lock, and sweeps."""
    for extract in connection.execute(extracts.select().where(extracts.c.asked.in_(erased))).all():
        ids = erased[extract.asked]
        if bisect_left(ids, extract.first_id) < bisect_left(ids, extract.end_id):
            connection.execute(extracts.delete().filter_by(id=extract.id))
            if extract.dataset:
                datasets.delete_now(connection, extract.dataset)
            else:
                jobs.delete_if_succeeded(connection, extract.job)
