"""Runs inside the locked transaction that `service.store.migration` opens."""

from alembic import context

context.configure(connection=context.config.attributes["connection"])
context.run_migrations()
