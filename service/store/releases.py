"""How a model becomes a version, and when an alias may move to one."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from io import BytesIO
from typing import Any, Self

import sqlalchemy as sa
from pydantic import BaseModel, Field

from service.engine.model import Model
from service.engine.report.trial import Trial, constant_risk_warnings
from service.errors import Invalid, TooLarge
from service.settings import Settings, variable
from service.store import aliases, blobs, versions
from service.store.aliases import Move
from service.store.database import Database, Row
from service.store.jobs import DatasetIds
from service.store.keys import Key
from service.store.refs import LIVE, Alias, Version, check_name
from service.store.release_check import Check, check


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
    differences: list[str] = Field(default=[], description="Why the release check refused to make it live.")
    trial: Trial | None = None


class Candidate:
    """A model that is about to get an alias."""

    def __init__(
        self,
        database: Database,
        alias: Alias,
        model: Model,
        dataset: DatasetIds | None,
        checks_ahead: bool = True,
    ) -> None:
        self._alias, self._check = alias, cache(lambda holder: check(database, alias, holder, model, dataset))
        # The check is slow, so it is run ahead of the transaction, and again only if the alias then moves.
        if checks_ahead:
            with database.read() as connection:
                holder = aliases.find(connection, alias)
            self._check(holder)

    def checked(self, connection: sa.Connection) -> Check:
        """Return the check against the alias's present version. The caller holds the model's lock."""
        return self._check(aliases.find(connection, self._alias))


def point_checked(connection: sa.Connection, alias: Alias, version: Version, move: Move, found: Check) -> Row:
    trial = found.trial.model_dump() if found.trial else None
    return aliases.point(
        connection, alias, version.number, move._replace(forced=bool(found.differences), trial=trial)
    )


def refusal(alias: Alias, version: Version, found: Check) -> str:
    return f"The release check refuses to move {alias} to {version}. {' '.join(found.differences)}"


@dataclass(frozen=True)
class Draft:
    """A stored model that a short transaction can turn into a version."""

    release: Release
    model: Model
    blob_id: str
    card: dict[str, Any]
    candidate: Candidate | None

    def publish(self, connection: sa.Connection, lineage: dict[str, Any]) -> Published:
        release, alias = self.release, Alias(self.release.name, LIVE)
        # Adding a version takes the model's lock.
        version = versions.add(
            connection, release.name, self.blob_id, self.card, {**lineage, "created_by": release.by}
        )
        number, route = f'"version": {version.number}', f"to PUT /models/{release.name}/aliases/live."
        if self.candidate:
            found, move = self.candidate.checked(connection), Move(release.by, "promoted")
        elif version.number == 1 and release.by_admin:
            found, move = Check(constant_risk_warnings(self.model)), Move(release.by, "first version")
        else:
            note = f"{version} is not live. To make it so, an admin sends {{{number}}} {route}"
            return Published(model=str(version), live=False, note=note)
        if found.differences and not release.force:
            cure = f'To move it anyway, send {{{number}, "force": true}} {route}'
            note = f"{refusal(alias, version, found)} {cure}"
            return Published(model=str(version), live=False, note=note, **found._asdict())
        point_checked(connection, alias, version, move, found)
        return Published(model=str(version), live=True, trial=found.trial)


@contextmanager
def drafted(
    database: Database, model: Model, release: Release, dataset: DatasetIds | None, blob_id: str | None = None
) -> Iterator[Draft]:
    release.check_size(classes=len(model.classes), trees=len(model.predictor.trees), nodes=model.n_nodes)
    candidate = Candidate(database, Alias(release.name, LIVE), model, dataset) if release.promote else None
    with blobs.staged(database, BytesIO(model.to_json()), blob_id) as staged_id:
        yield Draft(release, model, staged_id, model.card(), candidate)


def publish(database: Database, model: Model, release: Release, lineage: dict[str, Any]) -> Published:
    with drafted(database, model, release, lineage.get("dataset")) as draft, database.write() as connection:
        return draft.publish(connection, lineage)
