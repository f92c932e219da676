"""API keys. Only their digests are stored."""

import hashlib
import secrets
from collections.abc import Sequence
from typing import Literal, NamedTuple, get_args

import sqlalchemy as sa

from service.errors import Forbidden, NotFound
from service.store import epoch
from service.store.database import Row, now
from service.store.refs import check_name
from service.store.tables import keys

Role = Literal["predict", "train", "admin"]  # Each may do all that those before it may.


class Key(NamedTuple):
    id: str
    name: str
    role: Role

    @property
    def caller(self) -> str:
        """Keys that were given one name are one caller, as in a rotation. A role is only a default name."""
        return str(self) if self.name in get_args(Role) else self.name

    def has(self, role: Role) -> bool:
        return get_args(Role).index(self.role) >= get_args(Role).index(role)

    def require(self, role: Role, action: str) -> None:
        if not self.has(role):
            raise Forbidden("role_too_low", f"{action} needs the role {role}, and this key has {self.role}.")

    def __str__(self) -> str:
        return f"{self.name} ({self.id})"


def digest(secret: bytes) -> str:
    """A fast hash will do: a stored key is 256 random bits, which no dictionary holds."""
    return hashlib.sha256(secret).hexdigest()


def create(connection: sa.Connection, name: str, role: Role) -> tuple[Key, str]:
    """Return the new key and its secret, which cannot be read again."""
    key = Key(secrets.token_hex(6), check_name(name), role)
    secret = f"wt_{secrets.token_urlsafe(32)}"
    values = {**key._asdict(), "digest": digest(secret.encode()), "created_at": now(connection)}
    connection.execute(keys.insert().values(values))
    epoch.advance(connection)
    return key, secret


def revoke(connection: sa.Connection, id: str) -> None:
    revoked_at = sa.func.coalesce(keys.c.revoked_at, now(connection))
    if not connection.execute(keys.update().where(keys.c.id == id).values(revoked_at=revoked_at)).rowcount:
        raise NotFound("key_not_found", "No key has that id. `whytree keys list` shows the ids.")
    epoch.advance(connection)


def every(connection: sa.Connection) -> Sequence[Row]:
    return connection.execute(keys.select().order_by(keys.c.created_at)).all()


def callers(connection: sa.Connection) -> dict[str, str]:
    """Return the caller of each key id. Revoked keys are included, since their decisions remain."""
    return {row.id: Key(row.id, row.name, row.role).caller for row in every(connection)}


def valid_by_digest(connection: sa.Connection) -> dict[str, Key]:
    return {row.digest: Key(row.id, row.name, row.role) for row in every(connection) if not row.revoked_at}
