"""The log of predictions that callers asked to have recorded."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa
from sqlalchemy import exc

from service.errors import NotFound
from service.store.database import Database, Row, upsert
from service.store.ids import first_id_at
from service.store.pages import Rows, Span, page
from service.store.refs import Alias, Ref, Version
from service.store.tables import decisions, versions

_LOOKUP_SIZE = 1000  # Well under both databases' limits on parameters.
_INPUTS_PAGE = 5000


class Slot(NamedTuple):
    """What at most one decision can have."""

    reference: str
    asked: str


class Decision(NamedTuple):
    id: str
    reference: str
    asked: str
    name: str
    number: int
    decision: str | None
    key_id: str
    inputs: str
    answer: str

    @property
    def slot(self) -> Slot:
        return Slot(self.reference, self.asked)


class Search(NamedTuple):
    model: Ref | str | None = None  # A bare name matches all its versions and aliases.
    reference: str | None = None
    decision: str | None = None
    since: float | None = None
    until: float | None = None


def record(database: Database, new: Sequence[Decision]) -> dict[Slot, Decision]:
    """Commit those whose slots are free, and return what each slot then holds."""
    held: dict[Slot, Decision] = {}
    try:
        with database.write() as connection:
            # The loop repeats only if a slot's holder is erased between the two statements.
            while waiting := [decision for decision in new if decision.slot not in held]:
                held |= _insert(connection, waiting)
                held |= find(connection, [decision.slot for decision in waiting if decision.slot not in held])
    except exc.IntegrityError:
        raise NotFound("version_not_found", "The model's version has just been deleted.") from None
    return held


def find(connection: sa.Connection, slots: Sequence[Slot]) -> dict[Slot, Decision]:
    found: list[Decision] = []
    for start in range(0, len(slots), _LOOKUP_SIZE):
        references, asked = zip(*slots[start : start + _LOOKUP_SIZE], strict=True)
        query = decisions.select().where(
            decisions.c.reference.in_(references), decisions.c.asked.in_(set(asked))
        )
        found += map(Decision._make, connection.execute(query))
    return {decision.slot: decision for decision in found}


def get(connection: sa.Connection, id: str, key_id: str | None = None) -> Row:
    """With `key_id`, another key's decision does not exist."""
    row = connection.execute(decisions.select().filter_by(id=id)).first()
    if row is None or key_id not in (None, row.key_id):
        raise NotFound("decision_not_found", "No decision that this key may read has that id.")
    return row


def newest(connection: sa.Connection, search: Search, span: Span) -> Rows:
    return page(connection, decisions.select().where(*_conditions(search)), decisions.c.id, span)


def count(database: Database, search: Search) -> int:
    with database.read() as connection:
        query = sa.select(sa.func.count()).select_from(decisions).where(*_conditions(search))
        return connection.execute(query).scalar_one()


def inputs(database: Database, search: Search) -> Iterator[list[str]]:
    """Newest first. One page or more, with no transaction open in between."""
    query, span = (
        sa.select(decisions.c.id, decisions.c.inputs).where(*_conditions(search)),
        Span(_INPUTS_PAGE),
    )
    while True:
        with database.read() as connection:
            rows = page(connection, query, decisions.c.id, span)
        yield [row.inputs for row in rows.items]
        if rows.next is None:
            return
        span = span._replace(cursor=rows.next)


def input_names(connection: sa.Connection, search: Search) -> list[str]:
    """Of every version that made one of these decisions."""
    made = sa.exists().where(
        decisions.c.name == versions.c.name, decisions.c.number == versions.c.number, *_conditions(search)
    )
    cards = connection.scalars(sa.select(versions.c.card).where(made).order_by(*versions.primary_key))
    return list(dict.fromkeys(column["name"] for card in cards for column in card["inputs"]))


def erase(database: Database, id: str) -> None:
    with database.write() as connection:
        get(connection, id)
        connection.execute(decisions.delete().filter_by(id=id))
    database.scrub()


def _insert(connection: sa.Connection, new: Sequence[Decision]) -> dict[Slot, Decision]:
    # With one order for all writers, two that share references cannot deadlock.
    rows = [decision._asdict() for decision in sorted(new, key=lambda decision: decision.slot)]
    insert = upsert(connection, decisions).on_conflict_do_nothing().returning(decisions.c.id)
    inserted = set(connection.scalars(insert, rows))
    return {decision.slot: decision for decision in new if decision.id in inserted}


def _conditions(search: Search) -> list[sa.ColumnElement[bool]]:
    equal: dict[str, Any] = {"reference": search.reference, "decision": search.decision}
    if isinstance(search.model, Version):
        equal |= search.model._asdict()
    elif isinstance(search.model, Alias):
        equal |= {"name": search.model.name, "asked": str(search.model)}
    else:
        equal["name"] = search.model
    conditions = [decisions.c[name] == value for name, value in equal.items() if value is not None]
    if search.since is not None:
        conditions.append(decisions.c.id >= first_id_at(search.since))
    if search.until is not None:
        conditions.append(decisions.c.id < first_id_at(search.until))
    return conditions
