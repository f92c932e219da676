"""Moving an alias on request: a release, a rollback, or a challenger beside the champion."""

from typing import Any, NamedTuple

import sqlalchemy as sa

from service.engine.model import Model
from service.errors import Conflict, Invalid
from service.store import aliases, versions
from service.store.aliases import Challenger, Move
from service.store.database import Database
from service.store.jobs import DatasetIds
from service.store.refs import LIVE, Alias, Version
from service.store.release_check import Check, check
from service.store.releases import Candidate, point_checked, refusal


class MoveCommand(NamedTuple):
    alias: Alias
    version: Version
    move: Move
    force: bool
    expect: int | None
    challenger: Challenger | None = None


def move_unchecked(database: Database, command: MoveCommand) -> dict[str, Any] | None:
    """Make a move that needs no check, and return the history's entry. Return None for any other move."""
    with database.write() as connection:
        holder = _lock(connection, command)
        if not _is_rollback(connection, command, holder) or _has_new_challenger(connection, command, holder):
            return None
        return point_checked(connection, command.alias, command.version, _move(command), Check([]))._asdict()


def move_checked(database: Database, command: MoveCommand) -> dict[str, Any]:
    """Check the version against the one that it replaces, and any challenger against that version."""
    alias, version, challenger = command.alias, command.version, command.challenger
    with database.read() as connection:
        is_rollback = _is_rollback(connection, command, aliases.find(connection, alias))
    candidate = Candidate(
        database, alias, *_model_and_dataset(database, version), checks_ahead=not is_rollback
    )
    challenge = Check([])
    if challenger:
        challenge = check(database, alias, version, *_model_and_dataset(database, challenger.version))
    with database.write() as connection:
        holder = _lock(connection, command)
        found = Check([]) if _is_rollback(connection, command, holder) else candidate.checked(connection)
        if found.differences and not command.force:
            raise _refused(refusal(alias, version, found), found)
        if challenger and challenge.differences and not command.force:
            cause = f"The release check refuses {challenger.version} as the challenger of {version}."
            raise _refused(" ".join([cause, *challenge.differences]), challenge)
        found = found._replace(differences=found.differences + challenge.differences)
        return point_checked(connection, alias, version, _move(command, challenge), found)._asdict()


def _lock(connection: sa.Connection, command: MoveCommand) -> Version | None:
    """Lock the model, check `expect`, and return the version that has the alias."""
    versions.lock_model(connection, command.version.name)
    versions.get(connection, command.version)
    if command.challenger:
        versions.get(connection, command.challenger.version)
    holder = aliases.find(connection, command.alias)
    if holder is None and command.alias.alias.casefold() == LIVE != command.alias.alias:
        detail = f"Callers get the alias `{LIVE}`, in lower case. `{command.alias.alias}` would be another."
        raise Invalid("bad_name", detail, field="alias")
    if command.expect not in (None, holder and holder.number):
        detail = (
            f"{command.alias} points at {holder or 'no version'}, not at version {command.expect}. "
            "Someone has moved it: look at its history before you try again."
        )
        raise Conflict("alias_moved", detail, field="expect")
    return holder


def _is_rollback(connection: sa.Connection, command: MoveCommand, holder: Version | None) -> bool:
    """Whether the version has the alias, or has just lost it."""
    return command.version in (holder, aliases.last_left(connection, command.alias))


def _has_new_challenger(connection: sa.Connection, command: MoveCommand, holder: Version | None) -> bool:
    """The same two versions with another share have been checked before."""
    if command.challenger is None:
        return False
    present = aliases.pointers(connection, [command.alias.name]).challengers.get(command.alias)
    return not present or (holder, present.version) != (command.version, command.challenger.version)


def _move(command: MoveCommand, challenge: Check | None = None) -> Move:
    if command.challenger is None:
        return command.move
    (_, number), share = command.challenger
    trial = challenge.trial.model_dump() if challenge and challenge.trial else None
    return command.move._replace(challenger={"version": number, "share": share, "trial": trial})


def _model_and_dataset(database: Database, version: Version) -> tuple[Model, DatasetIds | None]:
    with database.read() as connection:
        ids = versions.get(connection, version).lineage.get("dataset")
    return versions.load(database, version), ids


def _refused(cause: str, found: Check) -> Conflict:
    detail = f'{cause} To move it anyway, send "force": true.'
    trial = found.trial and found.trial.model_dump()
    return Conflict("breaking_change", detail, differences=found.differences, trial=trial)
