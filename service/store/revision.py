"""A counter that tells API processes when to read keys, aliases and deletions again."""

import sqlalchemy as sa

from service.store.tables import revision


def current(connection: sa.Connection) -> int:
    return int(connection.execute(sa.select(revision.c.number)).scalar_one())


def advance(connection: sa.Connection) -> None:
    connection.execute(revision.update().values(number=revision.c.number + 1))
