import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.calls import ok
from tests.console.loans import loans_csv
from tests.console.visitor import Visitor


@pytest.fixture(scope="package")
def browser():
    """Not for the whole session: while Playwright runs, no other test could start an event loop."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not on PATH (Debian's package is chromium)")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture(scope="package")
def sqlite_server(shared_server):
    """The console's own: other tests' models would push a link off the page, or many tabs away."""
    return shared_server("sqlite", "console")


@pytest.fixture
def visit(browser, sqlite_server):
    """Opens the console. The test fails if a page logs an error, or calls another host."""
    visitors = []

    def open_console(**options):
        visitors.append(Visitor(browser, sqlite_server.url, **options))
        return visitors[-1]

    yield open_console
    for visitor in visitors:
        visitor.page.context.close()
    assert [fault for visitor in visitors for fault in visitor.faults] == []


@pytest.fixture(scope="package")
def loans(sqlite_server):
    """A dataset's id."""
    return ok(sqlite_server.http.post("/datasets", content=loans_csv()), 201)["id"]
