"""Commands for an analyst: screening, rule mining, evaluation, a version's rules and its report."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from service.cli.remote import (
    A_FILE,
    LOCAL,
    AsJson,
    Dataset,
    Datasets,
    Language,
    Period,
    Reading,
    Ref,
    Url,
    check_apart,
    connect,
    dataset_ids,
    output_option,
    overridden,
    table_format,
    uploaded,
)
from service.errors import Invalid

if TYPE_CHECKING:
    from service.client import Client, Running
    from service.client.connection import Parsed

commands = typer.Typer()

Table = Annotated[Path | None, Argument(help="A table. The server does not keep it.", **A_FILE)]
Target = Annotated[str | None, Option(help="The column of outcomes, with two classes.")]
PositiveClass = Annotated[str | None, Option(help="The bad outcome.")]
Ignore = Annotated[list[str] | None, Option(help="A column to leave out. Repeat it for more.")]
Options = Annotated[Path | None, Option(help="JSON with any fields of the route.", **A_FILE)]
Listing = Annotated[Path | None, output_option("Save it all as CSV, or XLSX or Parquet if it ends so.")]
Payoffs = Annotated[
    tuple[float, float] | None, Option(metavar="GOOD BAD", help="What a loan earns, as in 0.1 -0.6.")
]
Amount = Annotated[str | None, Option(help="The column of sums lent.")]


@commands.command()
def screen(
    file: Table = None,
    dataset: Dataset = None,
    target: Target = None,
    positive_class: PositiveClass = None,
    ignore: Ignore = None,
    bins: Annotated[bool, Option("--bins", help="Show each column's bins too.")] = False,
    options: Options = None,
    read: Reading = None,
    output: Listing = None,
    as_json: AsJson = False,
    url: Url = LOCAL,
) -> None:
    """Show how strongly and how stably each column tells good from bad."""
    from service.cli import exploring_views

    fields = _with_target(options, {"target": target, "positive_class": positive_class, "ignore": ignore})
    ids = dataset_ids(file, dataset)
    found = _run(url, lambda client, id: client.screen(id, **fields), file or ids, read, output, as_json)
    if not as_json:
        exploring_views.show_screening(found, bins)


@commands.command()
def mine(
    file: Table = None,
    dataset: Dataset = None,
    target: Target = None,
    positive_class: PositiveClass = None,
    ignore: Ignore = None,
    tries: Annotated[
        list[str] | None, Option("--try", help="A condition of your own. Repeat it for more.")
    ] = None,
    after: Annotated[str | None, Option(help="A ref. Look only among the rows that it approves.")] = None,
    max_conditions: Annotated[int | None, Option(help="In one rule. 3 by default.")] = None,
    min_lift: Annotated[float | None, Option(help="2 by default.")] = None,
    min_hit_rate: Annotated[float | None, Option(help="0.005 by default.")] = None,
    max_rules: Annotated[int | None, Option(help="20 by default.")] = None,
    options: Options = None,
    read: Reading = None,
    output: Listing = None,
    as_json: AsJson = False,
    url: Url = LOCAL,
) -> None:
    """Find short rules with a high bad rate, and test them on held-out rows."""
    from service.cli import exploring_views

    flags = {
        "target": target,
        "positive_class": positive_class,
        "ignore": ignore,
        "try": tries,
        "after": after,
        "max_conditions": max_conditions,
        "min_lift": min_lift,
        "min_hit_rate": min_hit_rate,
        "max_rules": max_rules,
    }
    fields, ids = _with_target(options, flags), dataset_ids(file, dataset)
    found = _run(url, lambda client, id: client.mine_rules(id, **fields), file or ids, read, output, as_json)
    if not as_json:
        exploring_views.show_mined(found)


@commands.command()
def evaluate(
    model: Ref,
    file: Table = None,
    dataset: Datasets = None,
    by: Annotated[str | None, Option(help="A column to give figures for each value of.")] = None,
    period: Period = None,
    amount: Amount = None,
    profit: Payoffs = None,
    against: Annotated[str | None, Option(help="A ref to judge on the same rows.")] = None,
    keep: Annotated[
        list[str] | None, Option(help="A column to copy to --output. Repeat it for more.")
    ] = None,
    options: Options = None,
    read: Reading = None,
    output: Annotated[Path | None, output_option("Save the rows on which --against differs.")] = None,
    as_json: AsJson = False,
    url: Url = LOCAL,
) -> None:
    """Judge a version on a table: its figures with their intervals, its profit and its fairness."""
    from service.cli import evaluation_views

    flags = {"by": by, "period": period, "amount": amount, "against": against, "keep": keep}
    fields, ids = overridden(options, flags | {"profit": _payoffs(profit)}), dataset_ids(file, dataset)
    if output and not fields.get("against"):
        raise Invalid(
            "bad_argument", "--output needs --against, since it saves the rows on which two differ."
        )
    found = _run(
        url, lambda client, id: client.evaluate(model, id, **fields), file or ids, read, output, as_json
    )
    if not as_json:
        evaluation_views.show_evaluation(found, fields.get("by"))


@commands.command()
def report(
    model: Ref,
    output: Annotated[Path, output_option("The XLSX to write.")],
    file: Table = None,
    dataset: Datasets = None,
    language: Language = None,
    by: Annotated[str | None, Option(help="The column of periods.")] = None,
    period: Period = None,
    amount: Amount = None,
    profit: Payoffs = None,
    read: Reading = None,
    url: Url = LOCAL,
) -> None:
    """Write a version's validation report. Without a table, it has what the version itself stores."""
    from service.cli import terminal

    if table_format(output) != "xlsx":
        raise Invalid("bad_argument", "The report is a workbook, so --output must end in .xlsx.")
    fields = {"language": language, "by": by, "period": period, "amount": amount, "profit": _payoffs(profit)}
    ids = dataset_ids(file, dataset) if dataset else None
    made = _run(url, lambda client, id: client.report(model, id, **fields), file or ids, read, output)
    terminal.say(f"The report on {made.model} is in {output}.", stderr=True)


@commands.command()
def rules(
    model: Ref,
    output: Annotated[Path, output_option("CSV, or XLSX if it ends so.")],
    dataset: Annotated[str | None, Option(metavar="ID", help="Rows in place of the validation rows.")] = None,
    max_depth: Annotated[int | None, Option(help="Leave out the deeper nodes.")] = None,
    url: Url = LOCAL,
) -> None:
    """Download a version's nodes as rules, with how each fared."""
    from service.cli import terminal

    with connect(url) as client, terminal.destination(output) as target:
        client.download_rules(model, target, table_format(output), dataset=dataset, max_depth=max_depth)


def _with_target(options: Path | None, flags: dict[str, Any]) -> dict[str, Any]:
    if "target" not in (fields := overridden(options, flags)):
        raise Invalid("bad_argument", "Give --target, the column of outcomes.")
    return fields


def _payoffs(profit: tuple[float, float] | None) -> dict[str, float] | None:
    return profit and {"good": profit[0], "bad": profit[1]}


def _run(
    url: str,
    start: Callable[["Client", Any], "Running[Parsed]"],
    rows: Path | str | list[str] | None,
    read: list[str] | None,
    output: Path | None,
    as_json: bool = False,
) -> "Parsed":
    """Run a job on a file or on datasets, and save its output."""
    from service.cli import terminal

    with connect(url) as client, ExitStack() as stack:
        target = output and stack.enter_context(terminal.destination(output))
        bar = stack.enter_context(terminal.Bar())
        if isinstance(rows, Path):
            check_apart(output, rows)
            rows = stack.enter_context(uploaded(client, bar, rows, read))
        found = bar.follow(job := start(client, rows))
        if output and target:
            client.output(job.id, target, table_format(output))
    if as_json:
        terminal.say_json(found.model_dump(exclude_unset=True))
    return found
