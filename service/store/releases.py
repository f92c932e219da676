"""How a model becomes a version, and when an alias may move to one."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from typing import Any, Self

import sqlalchemy as sa
from pydantic import BaseModel

from service.engine.model import Model
from service.engine.revision import Interface
from service.errors import Conflict, Invalid, TooLarge
from service.settings import Settings, variable
from service.store import aliases, blobs, versions
from service.store.aliases import Move
from service.store.database import Database, Row
from service.store.keys import Key
from service.store.refs import LIVE, Alias, Version, check_name


class Release(BaseModel):
    """What the maker of a version wants done with it."""

    name: str
    by: str
    by_admin: bool
    promote: bool = False
    force: bool = False
    most: dict[str, int] = {}  # classes, trees and nodes, by the settings of the server that was asked

    @classmethod
    def by_key(cls, key: Key, name: str, promote: bool = False, force: bool = False) -> Self:
        if promote:
            key.require("admin", "`promote`")
        elif force:
            raise Invalid("invalid_option", "`force` goes with `promote`.", field="force")
        return cls(
            name=check_name(name), by=str(key), by_admin=key.has("admin"), promote=promote, force=force
        )

    def within(self, settings: Settings) -> Self:
        most = {"classes": settings.max_classes, "trees": settings.max_trees, "nodes": settings.max_nodes}
        return self.model_copy(update={"most": most})

    def check_size(self, **counts: int) -> None:
        for noun, count in counts.items():
            if count > (most := self.most.get(noun, count)):
                detail = (
                    f"The model would have {count:,} {noun}, and {variable(f'max_{noun}')} allows {most:,}."
                )
                raise TooLarge("model_too_large", f"{detail} Train a smaller one.")


class Published(BaseModel):
    model: str
    live: bool
    note: str | None = None


def load(database: Database, version: Version) -> Model:
    return Model.from_json(versions.read_file(database, version))


class Candidate:
    """A model that is about to get an alias."""

    def __init__(self, database: Database, alias: Alias, interface: Interface) -> None:
        self._database, self._alias, self._interface = database, alias, interface
        self._differences: dict[Version | None, list[str]] = {None: []}
        # Loading the present holder is slow, so it is done ahead of the transaction.
        with database.read() as connection:
            self._holder = aliases.find(connection, alias)
        self._compare()

    def check(self) -> None:
        if differences := self._compare():
            listed = "; ".join(text.rstrip(".") for text in differences)
            detail = (
                f"Moving {self._alias} from {self._holder} to this version would break its callers: "
                f'{listed}. To move it anyway, send "force": true.'
            )
            raise Conflict("breaking_change", detail, differences=differences)

    def take_alias(self, connection: sa.Connection, version: Version, move: Move) -> Row:
        versions.lock_model(connection, version.name)
        versions.get(connection, version)
        self._holder = aliases.find(connection, self._alias)
        if not move.forced:
            self.check()
        return aliases.point(
            connection, self._alias, version.number, move._replace(forced=bool(self._compare()))
        )

    def _compare(self) -> list[str]:
        if self._holder and self._holder not in self._differences:
            older = load(self._database, self._holder).interface
            self._differences[self._holder] = self._interface.breaking_changes(older)
        return self._differences[self._holder]


@dataclass(frozen=True)
class Draft:
    """A stored model that a short transaction can turn into a version."""

    release: Release
    blob_id: str
    card: dict[str, Any]
    candidate: Candidate | None

    def publish(self, connection: sa.Connection, lineage: dict[str, Any]) -> Published:
        release = self.release
        version = versions.add(
            connection, release.name, self.blob_id, self.card, {**lineage, "created_by": release.by}
        )
        note = self._go_live(connection, version)
        return Published(model=str(version), live=note is None, note=note)

    def _go_live(self, connection: sa.Connection, version: Version) -> str | None:
        """None, or why it did not."""
        name, by = self.release.name, self.release.by
        if self.candidate:
            self.candidate.take_alias(connection, version, Move(by, "promoted", self.release.force))
        elif version.number == 1 and self.release.by_admin:
            aliases.point(connection, Alias(name, LIVE), 1, Move(by, "first version"))
        else:
            return (
                f"{version} is not live. To make it so, an admin sends "
                f'{{"version": {version.number}}} to PUT /models/{name}/aliases/live.'
            )
        return None


@contextmanager
def drafted(
    database: Database, model: Model, release: Release, blob_id: str | None = None
) -> Iterator[Draft]:
    release.check_size(classes=len(model.classes), trees=len(model.predictor.trees), nodes=model.n_nodes)
    candidate = Candidate(database, Alias(release.name, LIVE), model.interface) if release.promote else None
    with blobs.staged(database, BytesIO(model.to_json()), blob_id) as staged_id:
        yield Draft(release, staged_id, model.card(), candidate)


def publish(database: Database, model: Model, release: Release, lineage: dict[str, Any]) -> Published:
    with drafted(database, model, release) as draft, database.write() as connection:
        return draft.publish(connection, lineage)


def move_alias(database: Database, alias: Alias, version: Version, model: Model, move: Move) -> Row:
    candidate = Candidate(database, alias, model.interface)
    with database.write() as connection:
        return candidate.take_alias(connection, version, move)
