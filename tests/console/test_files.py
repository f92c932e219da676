"""What the server sends, and what can be checked without a browser."""

import re

import pytest

from tests.servers import ROOT

CONSOLE = ROOT / "service" / "console"
NO_KEY = {"Authorization": ""}


@pytest.mark.parametrize("path", ["/", "/docs", "/console/app.js", "/console/icon.svg"])
def test_a_page_may_use_only_its_own_host(sqlite_server, path):
    response = sqlite_server.http.get(path, headers=NO_KEY)
    assert response.status_code == 200
    policy = dict(part.split(" ", 1) for part in response.headers["content-security-policy"].split("; "))
    assert (policy["default-src"], policy["frame-ancestors"]) == ("'none'", "'none'")
    assert {policy[kind] for kind in ("script-src", "style-src", "connect-src")} == {"'self'"}


@pytest.mark.parametrize("name", ["..%2Fsettings.py", "%2e%2e/errors.py", "__init__.py", "pages", "%00", ""])
def test_no_other_file_is_served(sqlite_server, name):
    assert sqlite_server.http.get(f"/console/{name}", headers=NO_KEY).status_code == 404


def test_every_text_has_its_chinese():
    sources = "".join(path.read_text("utf-8") for path in CONSOLE.rglob("*.js"))
    texts = "".join(path.read_text("utf-8") for path in CONSOLE.glob("chinese/*.js"))
    chinese = dict(re.findall(r'^  "(.+?)":\s+"(.+)",$', texts, re.M))
    assert not re.findall(r'\bt\(\s*[^"\s].*', sources), (
        "a text that is not written in place cannot be checked"
    )
    assert set(re.findall(r'\bt\(\s*"([^"]+)"', sources)) == set(chinese)
    for english, translated in chinese.items():
        assert set(re.findall(r"\{\d\}", english)) == set(re.findall(r"\{\d\}", translated)), english
