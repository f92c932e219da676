"""Commands for a model in use: revising and releasing it, reporting outcomes, and learning from them."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from service.cli.remote import (
    A_FILE,
    LOCAL,
    AsJson,
    Datasets,
    Force,
    Period,
    Promote,
    Reading,
    Ref,
    Since,
    Until,
    Url,
    connect,
    dataset_ids,
    json_object,
    output_option,
    pairs,
    table_format,
)
from service.errors import Invalid

commands = typer.Typer()

Name = Annotated[str, Argument(help="The model's name.")]
Alias = Annotated[str, Option(help="Another alias than live.")]
MatureDays = Annotated[float, Option(min=0, help="A loan that was decided more lately has no label.")]


@commands.command()
def revise(
    model: Ref,
    changes: Annotated[Path, Argument(help="JSON with a `policy`, `columns` or `edits`.", **A_FILE)],
    url: Url = LOCAL,
) -> None:
    """Make a new version with another policy, other texts or edits, and print its name."""
    from service.cli import terminal

    with connect(url) as client:
        terminal.say(client.revise(model, **json_object(changes.read_bytes(), str(changes))).model)


@commands.command()
def release(
    name: Name,
    version: Annotated[int, Argument(help="The number of the version that gets the alias.")],
    alias: Alias = "live",
    challenger: Annotated[
        int | None, Option(help="A version that answers a share of the references.")
    ] = None,
    share: Annotated[float | None, Option(help="The challenger's, from 0 to 1.")] = None,
    expect: Annotated[int | None, Option(help="The version that must have the alias now.")] = None,
    note: Annotated[str | None, Option(help="For the alias's history.")] = None,
    force: Force = False,
    url: Url = LOCAL,
) -> None:
    """Point an alias at a version, with or without a challenger. This also rolls back."""
    from service.cli import terminal

    if (challenger is None) != (share is None):
        raise Invalid("bad_argument", "--challenger and --share go together.")
    split = None if challenger is None else {"version": challenger, "share": share}
    with connect(url) as client:
        client.move_alias(name, alias, version, challenger=split, expect=expect, note=note, force=force)
    beside = "" if share is None else f", and {name}:{challenger} answers {share * 100:g}% of its references"
    terminal.say(f"{name}@{alias} is {name}:{version}{beside}.")


@commands.command()
def decisions(
    model: Annotated[str, Argument(help="credit for all its versions, credit:3 or credit@live.")],
    output: Annotated[Path, output_option("CSV, or XLSX if it ends so.")],
    decision: Annotated[Literal["approve", "review", "decline"] | None, Option(help="Only these.")] = None,
    since: Since = None,
    until: Until = None,
    url: Url = LOCAL,
) -> None:
    """Download the recorded decisions, with their inputs."""
    from service.cli import terminal

    with connect(url) as client, terminal.destination(output) as target:
        search = {"model": model, "decision": decision, "since": since, "until": until}
        client.download_decisions(target, table_format(output), **search)


@commands.command()
def outcomes(
    name: Name,
    file: Annotated[
        Path, Argument(help="reference and outcome, and maybe observed_at and amount.", **A_FILE)
    ],
    read: Reading = None,
    as_json: AsJson = False,
    url: Url = LOCAL,
) -> None:
    """Report how cases turned out. It is safe to send a file again."""
    from service.cli import lifecycle_views, terminal

    with connect(url) as client, terminal.Bar() as bar, bar.sending(file) as content:
        recorded = client.report_outcomes(name, None, file=content, **pairs(read))
    if as_json:
        terminal.say_json(recorded.model_dump())
    else:
        lifecycle_views.show_recorded(recorded)


@commands.command()
def performance(
    name: Name,
    mature_days: MatureDays,
    alias: Alias = "live",
    since: Since = None,
    until: Until = None,
    period: Period = None,
    by: Annotated[str | None, Option(help="version, rule, decision, grade or a recorded field.")] = None,
    against: Annotated[str | None, Option(help="A ref to run over the recorded inputs.")] = None,
    as_json: AsJson = False,
    url: Url = LOCAL,
) -> None:
    """Show how the recorded decisions turned out, by month, version and rule."""
    from service.cli import lifecycle_views, terminal

    with connect(url) as client, terminal.Bar() as bar:
        job = client.performance(
            name, mature_days, alias=alias, since=since, until=until, period=period, by=by, against=against
        )
        found = bar.follow(job)
    if as_json:
        terminal.say_json(found.model_dump())
    else:
        lifecycle_views.show_performance(found, by or period or "month")


@commands.command()
def dataset(
    name: Name,
    mature_days: MatureDays,
    alias: Alias = "live",
    since: Since = None,
    until: Until = None,
    url: Url = LOCAL,
) -> None:
    """Make a dataset of the recorded decisions and their outcomes, and print its id."""
    from service.cli import terminal

    with connect(url) as client, terminal.Bar() as bar:
        made = bar.follow(client.dataset_from_log(name, mature_days, alias=alias, since=since, until=until))
    terminal.say(f"It has {made.rows:,} rows, and {made.unlabelled_rows:,} have no label.", stderr=True)
    for warning in made.warnings:
        terminal.say("Warning: ", warning.detail, stderr=True)
    terminal.say(made.dataset)


@commands.command()
def update(
    model: Ref,
    file: Annotated[Path | None, Argument(help="New rows only.", **A_FILE)] = None,
    dataset: Datasets = None,
    keep: Annotated[float | None, Option(help="From 0 to 1: the weight left to what it knew.")] = None,
    read: Reading = None,
    promote: Promote = False,
    force: Force = False,
    as_json: AsJson = False,
    url: Url = LOCAL,
) -> None:
    """Make a new version from this one and new rows, and show what moved."""
    from service.cli import lifecycle_views, terminal, views

    ids = dataset_ids(file, dataset)
    with connect(url) as client:
        with terminal.Bar() as bar:
            if file:
                with bar.sending(file) as content:
                    ids = client.upload(content, **pairs(read)).id
            updated = bar.follow(client.update(model, ids or [], keep=keep, promote=promote, force=force))
        if as_json:
            terminal.say_json(updated.model_dump())
        else:
            views.show_summary(card := client.card(updated.model))
            lifecycle_views.show_changes(updated.changes)
            views.show_warnings(card.warnings)
    views.end_release(updated)
