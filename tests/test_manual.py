"""Every example in the READMEs and the manual, run as it is printed, a page at a time and in order.

A `console` block shows its own output. A `text` or `jsonc` block after an example shows that example's.
The Python blocks of a page share their names.
"""

import io
import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack, redirect_stdout
from datetime import date
from itertools import zip_longest
from pathlib import Path

import pytest

from service import demo
from service.client import Client
from tests import reference
from tests.calls import new_key, train, upload
from tests.loans import run
from tests.manual import blocks
from tests.servers import ADMIN_KEY, PYTHONPATH, ROOT

READMES = ["README.md", "README.zh.md"]
PAGES = [*READMES, *(f"docs/{page.name}" for page in sorted(ROOT.glob("docs/*.md")))]
PAGES.remove("docs/deployment.md")  # Its commands stop the server. test_deployment.py runs them.
LONG_PAGES = ("docs/lifecycle.md", "docs/cli.md")
INSTALLING = ("make ", "docker ", "pip ", ".venv/", "source ")
LOANS = demo.synthetic_loans()
DATED = LOANS.head(400).with_row_index("application_id").with_columns(opened=date(2026, 1, 5))


def examples(page):
    """Each with the block after it."""
    found = blocks(page)
    return [
        (block, after)
        for block, after in zip_longest(found, found[1:])
        if block.language in ("sh", "console", "python", "java") and not block.text.startswith(INSTALLING)
    ]


@pytest.fixture(scope="module")
def variables(shared_server):
    """What the examples take from the environment."""
    server = shared_server("sqlite")
    train(
        server.http, "demo", dataset=upload(server.http, LOANS.write_csv()), validation=None, **demo.OPTIONS
    )
    dataset = upload(server.http, DATED.write_csv())
    return {
        "WHYTREE_DATABASE_URL": server.settings["database_url"],
        "WHYTREE_URL": server.url,
        "WHYTREE_KEY": ADMIN_KEY,
        "DATASET": dataset,
        "JOB": run(server.http, "demo", "score", dataset)["id"],
        "KEY_ID": new_key(server, "predict")[0],
        "PYTHONPATH": PYTHONPATH,
        "COLUMNS": "120",
        "no_proxy": "*",
    }


@pytest.fixture
def readers_folder(variables, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in (variables | {"CURL_HOME": str(tmp_path)}).items():
        monkeypatch.setenv(name, value)
    (tmp_path / ".curlrc").write_text("fail-with-body")
    (tmp_path / "whytree.key").write_text(ADMIN_KEY)
    LOANS.write_csv("loans.csv"), LOANS.tail(400).write_csv("may.csv")
    DATED.write_excel("applications.xlsx"), DATED.write_excel("loans.xlsx", "2024")


def run_program(*command):
    ran = subprocess.run(command, capture_output=True, text=True)
    assert ran.returncode == 0 and '"status":"failed"' not in ran.stdout, ran
    return ran.stdout


def run_shell(script, page):
    aliases = [line for it in blocks(page) for line in it.text.splitlines() if line.startswith("alias ")]
    whytree = f'whytree() {{ "{sys.executable}" -m service "$@"; }}'
    return run_program("sh", "-ec", "\n".join([whytree, *aliases, script]))


def run_python(code, names):
    if "credit_data.csv" in code:
        reference.dataset("credit_data")[0].drop("fold").write_csv("credit_data.csv")
    with redirect_stdout(io.StringIO()) as printed, ExitStack() as clients:
        exec(code, names)
        for client in [it for it in names.values() if isinstance(it, Client)]:
            clients.push(client)
    return printed.getvalue()


def run_java(code):
    if not shutil.which("javac"):
        pytest.skip("A JDK is not installed")
    Path("example.java").write_text(code)
    return run_program("java", "-XX:TieredStopAtLevel=1", "example.java")


def assert_shown(shown, real):
    """A `jsonc` block may leave keys out, and rounds to three places."""
    if isinstance(shown, dict):
        for name in shown:
            assert_shown(shown[name], real[name])
    elif isinstance(shown, list):
        for pair in zip(shown, real, strict=True):
            assert_shown(*pair)
    else:
        assert shown == (round(real, 3) if isinstance(shown, float) else real)


def marked(page):
    return pytest.param(page, marks=pytest.mark.soak) if page in LONG_PAGES else page


@pytest.mark.parametrize("page", [marked(page) for page in PAGES if examples(page)])
@pytest.mark.usefixtures("readers_folder")
@pytest.mark.filterwarnings("ignore::whytree.ModelWarning")
def test_the_examples_do_what_they_show(page, name):
    def renamed(block):
        return re.sub(r"\bcredit\b", name, block.text)  # The pages share a server.

    names = {}
    for block, after in examples(page):
        text = re.sub(r"(http://)?(localhost|127\.0\.0\.1):8000", os.environ["WHYTREE_URL"], renamed(block))
        if block.language == "console":
            command = re.compile(r"^\$ ((?:.*\\\n)*.*\n)", re.MULTILINE)
            printed = run_shell("".join(command.findall(text)), page)
            assert printed.split() == command.sub("", text).split(), printed
        elif block.language == "sh":
            is_refused = after and '"status": 422' in after.text  # curl then fails, as .curlrc tells it to.
            printed = run_shell(text.rstrip() + " || true" if is_refused else text, page)
        else:
            printed = run_python(text, names) if block.language == "python" else run_java(text)
        assert "pending" not in printed  # The callers' examples say so when they get no answer.
        if after and after.heading == block.heading and after.language == "text":
            assert printed.split() == renamed(after).split(), printed
        if after and after.language == "jsonc":
            assert_shown(json.loads(re.sub("//.*", "", renamed(after))), json.loads(printed))


@pytest.mark.parametrize("readme", [*READMES, "docs/README.md"])
def test_the_readme_lists_every_page(readme):
    path = ROOT / readme
    listed = {path.parent / link for link in re.findall(r"\]\(([\w/-]+\.md)\)", path.read_text("utf-8"))}
    assert set(ROOT.glob("docs/*.md")) <= listed | {path}


def test_every_link_leads_somewhere():
    def anchors(path):
        headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (page.name, file, anchor)
