"""The examples in docs/calling.md, run as they are printed."""

import re
import shutil
import subprocess
import sys

import pytest

from service.demo import OPTIONS, synthetic_loans
from tests.calls import train, upload
from tests.servers import ADMIN_KEY, ROOT

BLOCKS = re.findall(
    r"```(sh|python|java)\n(.*?)```", (ROOT / "docs/calling.md").read_text("utf-8"), re.DOTALL
)
PROGRAMS = {"sh": ["sh"], "python": [sys.executable], "java": ["java", "-XX:TieredStopAtLevel=1"]}
NEEDS = {"sh": "curl", "python": sys.executable, "java": "javac"}
PRINTED = ['"decision":"decline"', "('decline', [('R0", "0.", '"decision":"decline"']


@pytest.fixture(scope="module")
def loans(shared_server):
    api, content = shared_server("sqlite").http, synthetic_loans(1500).write_csv()
    train(api, "demo", dataset=upload(api, content), **OPTIONS)
    return content


@pytest.mark.parametrize(("block", "printed"), list(zip(BLOCKS, PRINTED, strict=True)))
def test_an_example_works(sqlite_server, loans, tmp_path, block, printed):
    language, code = block
    if not shutil.which(NEEDS[language]):
        pytest.skip(f"{NEEDS[language]} is not installed")
    (tmp_path / "loans.csv").write_text(loans)
    (source := tmp_path / f"example.{language}").write_text(code)
    environment = sqlite_server.environment | {"WHYTREE_URL": sqlite_server.url, "WHYTREE_KEY": ADMIN_KEY}
    ran = subprocess.run(
        [*PROGRAMS[language], source], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert ran.returncode == 0 and printed in ran.stdout, ran
