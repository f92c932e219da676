import os
import sys

import pytest

from service.cli import main
from tests.servers import ADMIN_KEY


@pytest.fixture
def whytree(sqlite_server, monkeypatch, capfd, tmp_path):
    """Runs a command in a folder of its own, and gives what it printed. A failure gives its message."""
    monkeypatch.chdir(tmp_path)
    for variable in [name for name in os.environ if name.startswith("WHYTREE_") or "COLOR" in name]:
        monkeypatch.delenv(variable)
    monkeypatch.setenv("COLUMNS", "120")
    monkeypatch.setenv("WHYTREE_URL", sqlite_server.url)
    monkeypatch.setenv("WHYTREE_KEY", ADMIN_KEY)

    def run(*arguments, fails=False):
        monkeypatch.setattr(sys, "argv", ["whytree", *arguments])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capfd.readouterr()
        assert bool(stop.value.code) == fails, (stop.value.code, err)
        return f"{stop.value.code}{err}" if fails else out

    return run
