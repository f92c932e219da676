"""Commands that call a server."""

import sys
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from service.cli.remote import (
    A_FILE,
    LOCAL,
    AsJson,
    Dataset,
    Datasets,
    Depth,
    Force,
    Language,
    Promote,
    Reading,
    Ref,
    Url,
    check_apart,
    connect,
    dataset_ids,
    json_object,
    json_or_text,
    output_option,
    overridden,
    pairs,
    table_format,
    uploaded,
)
from service.printable import printable

commands = typer.Typer()

_DEPTH = 4


@commands.command()
def train(
    name: Annotated[str, Option(help="The model that gets the new version.")],
    file: Annotated[Path | None, Argument(help="CSV, XLSX, Parquet, JSON or libsvm.", **A_FILE)] = None,
    dataset: Datasets = None,
    target: Annotated[str | None, Option(help="The column to predict.")] = None,
    algorithm: Annotated[
        str | None, Option(help="cart, c4.5, id3, scorecard, random_forest or gbdt.")
    ] = None,
    positive_class: Annotated[str | None, Option(help="The bad outcome.")] = None,
    ignore: Annotated[list[str] | None, Option(help="A column to leave out. Repeat it for more.")] = None,
    feature: Annotated[list[str] | None, Option(help="An input. Without any, all columns are.")] = None,
    items: Annotated[
        list[str] | None, Option(metavar="COLUMN=SEPARATOR", help="A column of text to split into items.")
    ] = None,
    param: Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="As in max_depth=4.")] = None,
    review: Annotated[float | None, Option(help="The risk from which a case is reviewed.")] = None,
    decline: Annotated[float | None, Option(help="The risk from which a case is declined.")] = None,
    based_on: Annotated[str | None, Option(help="A ref whose settings fill in the rest.")] = None,
    options: Annotated[Path | None, Option(help="JSON with any fields of POST /train.", **A_FILE)] = None,
    read: Reading = None,
    promote: Promote = False,
    force: Force = False,
    depth: Depth = _DEPTH,
    as_json: AsJson = False,
    url: Url = LOCAL,
) -> None:
    """Train a new version on a file or on datasets, and show its tree."""
    from service.cli import terminal, views

    flags = {
        "name": name,
        "dataset": dataset_ids(file, dataset),
        "target": target,
        "algorithm": algorithm,
        "positive_class": positive_class,
        "features": feature,
        "ignore": ignore,
        "params": {key: json_or_text(value) for key, value in pairs(param).items()},
        "policy": {key: risk for key, risk in [("review", review), ("decline", decline)] if risk is not None},
        "based_on": based_on,
        "promote": promote,
        "force": force,
    }
    fields = overridden(options, flags)
    for column, separator in pairs(items).items():
        asked = fields.get("columns") or {}
        fields["columns"] = asked | {column: asked.get(column, {}) | {"separator": separator}}
    with connect(url) as client:
        with terminal.Bar() as bar, bar.sending(file) if file else nullcontext() as content:
            trained = bar.follow(client.train(**{**fields, "file": content, "reading": pairs(read)}))
        if as_json:
            terminal.say_json(trained.model_dump())
        else:
            views.show_version(client, client.card(trained.model), depth)
    views.end_release(trained)


@commands.command()
def register(
    location: Annotated[str, Argument(help="A folder of Parquet files, under WHYTREE_DATA_ROOTS.")],
    as_json: AsJson = False,
    url: Url = LOCAL,
) -> None:
    """Make a dataset of a folder, which stays where it is, and print its id for --dataset."""
    from service.cli import terminal

    with connect(url) as client:
        dataset = client.register(location)
    if as_json:
        terminal.say_json(dataset.model_dump())
    else:
        shape = f"{dataset.rows:,} rows and {len(dataset.columns):,} columns"
        terminal.say(f"{dataset.location} has {shape}.", stderr=True)
        terminal.say(dataset.id)


@commands.command()
def predict(
    model: Ref,
    record: Annotated[
        list[str], Argument(help="NAME=VALUE for each input; or a JSON object; or - to read one.")
    ],
    reference: Annotated[str | None, Option(help="Your id for the case. It has the answer recorded.")] = None,
    explain: Annotated[
        list[str] | None, Option(help="A part, such as counterfactual, beside the usual.")
    ] = None,
    language: Language = None,
    as_json: AsJson = False,
    url: Url = LOCAL,
) -> None:
    """Answer for one record, with the reasons."""
    from service.cli import terminal, views

    parts = ["rule", "paths", "reasons", *explain] if explain else None
    with connect(url) as client:
        answer = client.predict(model, _record(record), reference=reference, explain=parts, language=language)
    if as_json:
        terminal.say_json(answer.model_dump(exclude_unset=True))
    else:
        views.show_prediction(answer)


def _record(arguments: list[str]) -> dict[str, Any]:
    """Values stay text, so that 010 is still 010. The server reads each as its input's type."""
    if arguments == ["-"]:
        return json_object(sys.stdin.buffer.read(), "The record")
    if len(arguments) == 1 and arguments[0].lstrip().startswith("{"):
        return json_object(arguments[0].encode(errors="surrogateescape"), "The record")
    return {name: value or None for name, value in pairs(arguments).items()}


@commands.command()
def score(
    model: Ref,
    output: Annotated[
        str,
        Option("--output", "-o", help="CSV, or XLSX or Parquet if it ends so. For a folder, a new folder."),
    ],
    file: Annotated[Path | None, Argument(help="A table with the model's inputs.", **A_FILE)] = None,
    dataset: Dataset = None,
    keep: Annotated[list[str] | None, Option(help="A column to copy. Repeat it for more.")] = None,
    reason_texts: Annotated[bool, Option("--reason-texts", help="Put each text beside its code.")] = False,
    language: Language = None,
    contributions: Annotated[bool, Option("--contributions", help="Add a column for each input.")] = False,
    read: Reading = None,
    url: Url = LOCAL,
) -> None:
    """Answer for every row of a file or a dataset. The server keeps neither a file nor its answers."""
    from service.cli import terminal

    dataset_ids(file, dataset)
    check_apart(saved := Path(output), file)
    options = {
        "keep": keep,
        "reason_texts": reason_texts,
        "language": language,
        "contributions": contributions,
    }
    with connect(url) as client, ExitStack() as stack:
        is_folder = dataset and client.dataset(dataset).location
        target = None if is_folder else stack.enter_context(terminal.destination(saved))
        bar = stack.enter_context(terminal.Bar())
        rows = stack.enter_context(uploaded(client, bar, file, read)) if file else str(dataset)
        scored = bar.follow(job := client.score(model, rows, output=output if is_folder else None, **options))
        if target:
            client.output(job.id, target, table_format(saved))
    faults = (
        f" In {scored.errors:,}, the `error` column says why there is no answer." if scored.errors else ""
    )
    terminal.say(f"{scored.model} scored {scored.rows:,} rows into {output}.{faults}", stderr=True)


@commands.command()
def models(
    model: Annotated[
        str | None, Argument(help="A name, for its versions; credit:3 or credit@live, for a tree.")
    ] = None,
    depth: Depth = _DEPTH,
    as_json: AsJson = False,
    url: Url = LOCAL,
) -> None:
    """List the models or a model's versions, or show one version and its tree."""
    from service.cli import terminal, views

    with connect(url) as client:
        if model and (":" in model or "@" in model):
            card = client.card(model)
            if as_json:
                terminal.say_json(card.model_dump())
            else:
                views.show_version(client, card, depth)
        elif as_json:
            terminal.say_json(
                [each.model_dump() for each in (client.versions(model) if model else client.models())]
            )
        elif model:
            views.show_versions(client.versions(model))
        else:
            views.show_models(client.models())


@commands.command()
def export(
    model: Ref,
    format: Annotated[
        str | None, Option(help="json, text, svg, sql or pmml. Else by --output's ending.")
    ] = None,
    output: Annotated[Path | None, output_option("Else it is printed.")] = None,
    max_depth: Annotated[int | None, Option(help="text and svg: leave out the deeper nodes.")] = None,
    language: Language = None,
    dialect: Annotated[str | None, Option(help="sql: sqlite, postgres, mysql, hive or spark.")] = None,
    table: Annotated[str | None, Option(help="sql: the table to read.")] = None,
    keep: Annotated[list[str] | None, Option(help="sql: a column to select. Repeat it for more.")] = None,
    url: Url = LOCAL,
) -> None:
    """Write a version as a file, a picture or a query."""
    from service.cli import terminal

    endings = {".txt": "text", ".svg": "svg", ".sql": "sql", ".pmml": "pmml"}
    format = format or endings.get(output.suffix.lower() if output else "", "json")
    with connect(url) as client, terminal.destination(output) as target:
        content = client.export(
            model, format, max_depth=max_depth, language=language, dialect=dialect, table=table, keep=keep
        )
        if target.isatty():
            content = "\n".join(map(printable, content.decode().split("\n"))).encode()
        target.write(content)
