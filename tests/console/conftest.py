import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.calls import ok
from tests.console.loans import loans_csv
from tests.console.visitor import Visitor

# The channel `moz-firefox` drives a stock Firefox, by WebDriver BiDi. `make firefox` sets that up.
BROWSERS = {
    "chromium": (["chromium"], {"args": ["--disable-gpu", "--disable-quic"]}),
    "firefox": (["firefox-esr", "firefox"], {"channel": "moz-firefox"}),
}


@pytest.fixture(scope="package")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="package")
def browser(downloads):
    """Not for the whole session: while Playwright runs, no other test could start an event loop."""
    name = os.environ.get("CONSOLE_BROWSER", "chromium")
    programs, options = BROWSERS[name]
    if not (program := next(filter(None, map(shutil.which, programs)), None)):
        pytest.skip(f"{name} is not on PATH (Debian's package is {programs[0]})")
    with sync_playwright() as playwright:
        yield getattr(playwright, name).launch(executable_path=program, downloads_path=downloads, **options)


@pytest.fixture(scope="package")
def sqlite_server(shared_server):
    """The console's own: other tests' models would push a link off the page, or many tabs away."""
    return shared_server("sqlite", "console")


@pytest.fixture
def visit(browser, downloads, request):
    """Opens the console. The test fails if a page logs an error, or calls another host."""
    visitors = []

    def open_console(server=None, **options):
        server = server or request.getfixturevalue("sqlite_server")
        visitors.append(Visitor(browser, server.url, downloads, **options))
        return visitors[-1]

    yield open_console
    for visitor in visitors:
        visitor.page.context.close()
    assert [fault for visitor in visitors for fault in visitor.faults] == []


@pytest.fixture(scope="package")
def loans(sqlite_server):
    """A dataset's id."""
    return ok(sqlite_server.http.post("/datasets", content=loans_csv()), 201)["id"]
