"""A counter that tells API processes when to read keys, aliases and deletions again."""

import sqlalchemy as sa

from service.store.tables import epoch


def current(connection: sa.Connection) -> int:
    return int(connection.execute(sa.select(epoch.c.number)).scalar_one())


def advance(connection: sa.Connection) -> None:
    connection.execute(epoch.update().values(number=epoch.c.number + 1))
