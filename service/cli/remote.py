"""What the commands that call a server share: finding it, and reading their arguments."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from service.errors import Invalid, Unauthorized

if TYPE_CHECKING:
    from service.cli.terminal import Bar
    from service.client import Client

LOCAL = "http://127.0.0.1:8000"
A_FILE: dict[str, Any] = {"exists": True, "dir_okay": False}

Url = Annotated[str, typer.Option(envvar="WHYTREE_URL", help="The server. Its key goes in WHYTREE_KEY.")]
Ref = Annotated[str, typer.Argument(help="credit, credit:3 or credit@challenger.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for a program.")]
Depth = Annotated[int, typer.Option(min=0, help="Levels of the tree to show.")]
Promote = Annotated[bool, typer.Option("--promote", help="Make the new version live.")]
Force = Annotated[bool, typer.Option("--force", help="Release it even if the check refuses.")]
Dataset = Annotated[str | None, typer.Option(metavar="ID", help="Stored rows, in place of a file.")]
Datasets = Annotated[
    list[str] | None, typer.Option(metavar="ID", help="Stored rows, in place of a file. Repeat it for more.")
]
Language = Annotated[Literal["en", "zh"] | None, typer.Option(help="Of the texts.")]
Period = Annotated[
    Literal["day", "week", "month", "quarter", "year"] | None, typer.Option(help="To group dates by.")
]
Since = Annotated[str | None, typer.Option(help="An ISO date or time, which is included.")]
Until = Annotated[str | None, typer.Option(help="An ISO date or time, which is not included.")]
Reading = Annotated[
    list[str] | None, typer.Option(metavar="NAME=VALUE", help="How to read the file, as in sheet=Loans.")
]


def connect(url: str) -> "Client":
    from service.client import Client
    from service.client.connection import address

    # This machine's admin key must not travel to whichever server is named.
    is_local = address(url).host in ("127.0.0.1", "localhost", "::1")
    key = os.environ.get("WHYTREE_KEY") or (_local_key() if is_local else None)
    if not key:
        cure = ", or run this in the folder that has whytree.key" if is_local else ""
        raise Unauthorized("no_key", f"There is no key. Set WHYTREE_KEY{cure}.")
    return Client(url, key, timeout=60)


def _local_key() -> str | None:
    file = Path(os.environ.get("WHYTREE_KEY_FILE") or "whytree.key")
    return os.environ.get("WHYTREE_ADMIN_KEY") or (file.read_text("utf-8") if file.exists() else None)


def dataset_ids(file: Path | None, ids: str | list[str] | None) -> str | list[str] | None:
    """Check that the rows come from one source, and return `dataset` as the routes take it."""
    if (file is None) == (not ids):
        raise Invalid("bad_argument", "Give either a file or --dataset.")
    return ids[0] if isinstance(ids, list) and len(ids) == 1 else ids


@contextmanager
def uploaded(client: "Client", bar: "Bar", file: Path, read: list[str] | None) -> Iterator[str]:
    """Give the file's id as a dataset, and afterwards erase it with all that was made from it."""
    with bar.sending(file) as content:
        id = client.upload(content, **pairs(read)).id
    try:
        yield id
    finally:
        client.delete_dataset(id)


def output_option(help: str) -> Any:
    return typer.Option("--output", "-o", dir_okay=False, help=help)


def check_apart(output: Path | None, file: Path | None) -> None:
    if output and file and output.exists() and output.samefile(file):
        raise Invalid("bad_argument", "--output would overwrite the table. Name another file.")


def table_format(output: Path) -> Any:
    return {".parquet": "parquet", ".xlsx": "xlsx"}.get(output.suffix.lower(), "csv")


def overridden(options: Path | None, flags: dict[str, Any]) -> dict[str, Any]:
    """Read a file of options, and apply the flags that were given. A dict is merged with the file's."""
    fields = json_object(options.read_bytes(), str(options)) if options else {}
    for name, value in flags.items():
        if value or type(value) in (int, float):
            is_partial = isinstance(value, dict) and isinstance(fields.get(name), dict)
            fields[name] = fields[name] | value if is_partial else value
    return fields


def pairs(texts: list[str] | None) -> dict[str, str]:
    found: dict[str, str] = {}
    for text in texts or []:
        name, sign, value = text.partition("=")
        if not sign or name in found:
            raise Invalid("bad_argument", f"`{text}` must be NAME=VALUE, with a name that is given once.")
        found[name] = value
    return found


def json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def json_object(content: bytes, what: str) -> dict[str, Any]:
    try:
        value = json.loads(content)
    except ValueError as error:
        raise Invalid("bad_json", f"{what} is not JSON: {error}.") from None
    if not isinstance(value, dict):
        raise Invalid("bad_json", f"{what} must be a JSON object.")
    return value
