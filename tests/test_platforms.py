import os
import platform
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import mock_open

import pytest

import service

fault = runpy.run_path(Path(__file__).parents[1] / ".ci/check_platform.py")["fault"]


@pytest.mark.parametrize(
    ("place", "says"),
    [
        (((3, 10), "Linux", "x86_64", "glibc"), "3.11 to 3.14"),
        (((3, 15), "Darwin", "arm64", ""), "3.11 to 3.14"),
        (((3, 12), "Darwin", "x86_64", ""), "Intel Mac"),
        (((3, 12), "Linux", "x86_64", "musl"), "glibc"),
        (((3, 12), "Linux", "ppc64le", "glibc"), "arm64"),
    ],
)
def test_make_says_why_it_cannot_install(place, says):
    assert says in fault(*place)


def test_make_installs_where_there_are_wheels():
    assert fault((3, 11), "Linux", "aarch64", "glibc") is fault((3, 14), "Darwin", "arm64", "") is None


@pytest.mark.parametrize(
    ("flags", "build"), [("sse4_2 avx pclmulqdq", None), ("avx2 fma bmi1 bmi2 abm movbe pclmulqdq", "32")]
)
def test_the_fast_polars_is_asked_for_only_where_it_runs(monkeypatch, flags, build):
    monkeypatch.setattr(os, "environ", {})
    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", mock_open(read_data=f"processor : 0\nflags : {flags}\n"))
        runpy.run_path(service.__file__)
    assert os.environ.get("POLARS_PREFER_PKG") == build


@pytest.mark.soak
@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs x86-64 and qemu-user"
)
def test_a_file_is_read_on_a_processor_without_avx(tmp_path):
    script = "from service.engine.files.reading import read_table\n"
    script += r"print(read_table(b'a,b' + b'\n1.5,x' * 99)[0]['a'].sum())"
    # The emulator shows the host's /proc/cpuinfo, so polars is told what it would take by itself.
    environment = os.environ | {"POLARS_PREFER_PKG": "compat", "NUMBA_CACHE_DIR": str(tmp_path)}
    environment.pop("OPENBLAS_CORETYPE", None)  # It would name the host's processor.
    command = ["qemu-x86_64", "-cpu", "Nehalem", sys.executable, "-c", script]
    assert subprocess.run(command, env=environment, capture_output=True, check=True).stdout == b"148.5\n"
