"""Commands for API keys. They work straight on the database."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Literal

import typer

if TYPE_CHECKING:
    from sqlalchemy import Connection

commands = typer.Typer(help="Make, list and revoke API keys.", no_args_is_help=True)


@commands.command()
def create(
    role: Annotated[Literal["predict", "train", "admin"], typer.Option(help="What it may do.")] = "predict",
    name: Annotated[str | None, typer.Option(help="Who uses it. Histories show this.")] = None,
) -> None:
    """Make a key and print it. Only its hash is stored, so it cannot be shown again."""
    from service.store import keys

    with _transaction() as connection:
        key, secret = keys.create(connection, name or role, role)
    typer.echo(f"Made key {key.id}, with the role {role}.", err=True)
    typer.echo(secret)


@commands.command("list")
def list_keys() -> None:
    """Show each key's id, role and name."""
    from service.store import keys

    with _transaction() as connection:
        rows = keys.every(connection)
    typer.echo(f"{'ID':14}{'ROLE':9}{'CREATED':18}{'REVOKED':18}NAME")
    for row in rows:
        typer.echo(
            f"{row.id:14}{row.role:9}{_minute(row.created_at):18}{_minute(row.revoked_at):18}{row.name}"
        )


@commands.command()
def revoke(id: Annotated[str, typer.Argument(help="As `whytree keys list` shows it.")]) -> None:
    """Stop a key from working. Running servers follow within a second."""
    from service.store import keys

    with _transaction() as connection:
        keys.revoke(connection, id)
    typer.echo(f"Revoked key {id}.")


@contextmanager
def _transaction() -> Iterator["Connection"]:
    from service.settings import read_settings
    from service.store.migration import migrated

    with migrated(read_settings().database_url) as database, database.write() as connection:
        yield connection


def _minute(seconds: float | None) -> str:
    return "-" if seconds is None else f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M}"
