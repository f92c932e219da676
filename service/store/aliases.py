"""Movable names for versions, and the history of their moves."""

import hashlib
from collections.abc import Collection
from typing import Any, NamedTuple

import sqlalchemy as sa

from service.errors import NotFound
from service.store import decisions, epoch, tables, versions
from service.store.database import Database, Row, now
from service.store.ids import new_id
from service.store.pages import PageSpec, Rows, page
from service.store.refs import Alias, Ref, Version
from service.store.tables import aliases, moves


class Challenger(NamedTuple):
    """A version that answers a share of an alias's references, in the champion's place."""

    version: Version
    share: float

    def takes(self, reference: str) -> bool:
        """Every server picks alike, and a larger share keeps the references of a smaller one."""
        digest = hashlib.sha256(f"{self.version}:{reference}".encode()).digest()
        return int.from_bytes(digest[:8]) < self.share * 2**64


class Pointers(NamedTuple):
    champions: dict[Alias, Version]
    challengers: dict[Alias, Challenger]


class Move(NamedTuple):
    moved_by: str
    note: str | None = None
    forced: bool = False
    trial: dict[str, Any] | None = None
    challenger: dict[str, Any] | None = None  # its `version`, `share` and `trial`


def find(connection: sa.Connection, alias: Alias) -> Version | None:
    number = connection.scalar(sa.select(aliases.c.number).filter_by(**alias._asdict()))
    return None if number is None else Version(alias.name, number)


def last_left(connection: sa.Connection, alias: Alias) -> Version | None:
    """Return the version that the alias pointed at before it last changed."""
    changes = sa.select(moves.c.previous).filter_by(**alias._asdict())
    changes = changes.where(moves.c.previous.is_distinct_from(moves.c.version))
    number = connection.scalar(changes.order_by(moves.c.id.desc()).limit(1))
    return None if number is None else Version(alias.name, number)


def recorded_names(connection: sa.Connection, alias: Alias) -> list[str]:
    """Return the fields that any of the alias's champions and challengers, past or present, records."""
    query = sa.select(moves.c.version, moves.c.challenger).filter_by(**alias._asdict())
    entries = connection.execute(query).all()
    numbers = {entry.version for entry in entries}
    numbers |= {entry.challenger["version"] for entry in entries if entry.challenger}
    stored = tables.versions.c
    cards = sa.select(stored.card).where(stored.name == alias.name, stored.number.in_(numbers - {None}))
    return decisions.recorded_names(connection.scalars(cards))


def resolve(connection: sa.Connection, ref: Ref) -> Version:
    if isinstance(ref, Version):
        return ref
    if version := find(connection, ref):
        return version
    versions.check_model(connection, ref.name)
    detail = (
        f"{ref.name} has no alias {ref.alias}. Name a version, as in {ref.name}:1, "
        f"or set the alias with PUT /models/{ref.name}/aliases/{ref.alias}."
    )
    raise NotFound("alias_not_found", detail)


def targets(connection: sa.Connection, names: Collection[str] | None = None) -> dict[Alias, Version]:
    return pointers(connection, names).champions


def pointers(connection: sa.Connection, names: Collection[str] | None = None) -> Pointers:
    query = aliases.select() if names is None else aliases.select().where(aliases.c.name.in_(names))
    found = Pointers({}, {})
    for name, alias, number, challenger, share in connection.execute(query.order_by(aliases.c.alias)).all():
        found.champions[Alias(name, alias)] = Version(name, number)
        if challenger:
            found.challengers[Alias(name, alias)] = Challenger(Version(name, challenger), share)
    return found


def point(connection: sa.Connection, alias: Alias, number: int | None, move: Move) -> Row:
    """Move the alias, or with no number remove it. The caller holds the model's lock."""
    where = alias._asdict()
    previous = connection.scalar(aliases.delete().filter_by(**where).returning(aliases.c.number))
    if number is not None:
        challenger = move.challenger or {}
        split = {"challenger": challenger.get("version"), "share": challenger.get("share")}
        connection.execute(aliases.insert().values(**where, number=number, **split))
    epoch.advance(connection)
    entry = moves.insert().values(
        id=new_id(), **where, previous=previous, version=number, **move._asdict(), moved_at=now(connection)
    )
    return connection.execute(entry.returning(moves)).one()


def remove(database: Database, alias: Alias, by: str) -> None:
    with database.write() as connection:
        versions.lock_model(connection, alias.name)
        resolve(connection, alias)
        point(connection, alias, None, Move(by))


def history(connection: sa.Connection, name: str, paging: PageSpec) -> Rows:
    versions.check_model(connection, name)
    return page(connection, moves.select(), moves.c.id, paging, {"name": name})
