"""A kernel is compiled again whenever code that it could use has changed, and otherwise never."""

import subprocess
import sys

import pytest

from service.engine.jit.compile import source_digest

IMPORTS = [
    "from service.engine.package.middle import LIMIT",
    "from service.engine.package import middle",
    "from service.engine.package import other, middle as renamed",
    "from service.engine.package import (\n    other,\n    middle,\n)",
    "import service.engine.package.middle",
    "from service.engine.package import LIMIT",
]


def digest_of(root, statement, limit=1, unrelated=1):
    sources = {
        "__init__": "from service.engine.package.middle import LIMIT",
        "kernels": statement,
        "middle": "from service.engine.package.far import LIMIT",
        "far": f"from service.engine.package import kernels\nLIMIT = {limit}",
        "other": "",
        "unrelated": f"LIMIT = {unrelated}",
    }
    package = root / "service/engine/package"
    package.mkdir(parents=True)
    for name, source in sources.items():
        (package / f"{name}.py").write_text(source)
    return source_digest("service.engine.package.kernels", root)


@pytest.mark.parametrize("statement", IMPORTS)
def test_the_digest_follows_every_form_of_import(tmp_path, statement):
    before = digest_of(tmp_path / "before", statement)
    assert digest_of(tmp_path / "changed", statement, limit=2) != before
    assert digest_of(tmp_path / "unrelated", statement, unrelated=2) == before


def test_a_second_process_compiles_nothing():
    code = """
from numba.core.event import install_recorder
from service.engine import warm_up
with install_recorder("numba:compile") as recorder:
    warm_up()
print([event.data["dispatcher"] for _, event in recorder.buffer])
"""
    runs = [subprocess.run([sys.executable, "-c", code], capture_output=True, text=True) for _ in range(2)]
    assert runs[1].stdout == "[]\n", runs[1].stderr
