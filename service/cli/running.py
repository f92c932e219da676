"""Commands that run the service."""

from typing import Annotated

import typer

commands = typer.Typer()


@commands.command()
def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535)] = 8000,
    workers: Annotated[int, typer.Option(min=1, help="API processes.")] = 1,
    trainers: Annotated[int, typer.Option(min=0, help="Jobs run at a time; 0 leaves them to workers.")] = 1,
    demo: Annotated[
        bool, typer.Option("--demo", help="Train an example model, and show a call to it.")
    ] = False,
) -> None:
    """Migrate the database, then serve the API and run jobs."""
    from service import server

    server.serve(host, port, workers, trainers, demo)


@commands.command()
def worker(trainers: Annotated[int, typer.Option(min=1, help="Jobs run at a time.")] = 1) -> None:
    """Run jobs, and serve nothing."""
    from service import server

    server.work(trainers)


@commands.command()
def migrate() -> None:
    """Bring the database up to this release's schema."""
    from service.settings import read_settings
    from service.store.migration import migrated

    with migrated(read_settings().database_url):
        typer.echo("The database is up to date.")


@commands.command("compile")
def compile_loops() -> None:
    """Compile the engine's loops now, so that no start or first job waits for them."""
    from service.precompile import compile_all

    compile_all()
    typer.echo("The loops are compiled and cached.")
