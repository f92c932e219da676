"""The `whytree` command. Commands import what they need when they run, so that `--help` is quick."""

import gc
import sys

import typer

from service.cli import analysis, calling, keys, lifecycle, running
from service.errors import WhytreeError
from service.printable import printable

app = typer.Typer(
    help="Train decision trees, and get the reasons with every prediction.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(running.commands)
app.add_typer(calling.commands)
app.add_typer(analysis.commands)
app.add_typer(lifecycle.commands)
app.add_typer(keys.commands, name="keys")


def main() -> None:
    gc.set_threshold(50_000)  # At the usual 700, collections take a seventh of the time that imports do.
    try:
        app(prog_name="whytree")
    except (WhytreeError, OSError) as error:
        causes = str(error.__cause__ or "").expandtabs().splitlines()
        sys.exit("\n".join(map(printable, [f"whytree: {error}", *causes])))
