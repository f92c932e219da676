"""A damaged model file is refused, or is safe to use in every way."""

import os
import subprocess
import sys

import pytest

from tests.calls import ok
from tests.fuzz.models import damaged_export, distorted_export, is_accepted
from tests.golden.write import RECORDS
from tests.servers import ROOT


def test_a_few_damaged_exports():
    assert 10 < sum(map(is_accepted, range(80))) < 70


def test_a_few_exports_with_absurd_figures():
    assert sum(is_accepted(seed, distorted_export) for seed in range(60)) > 20


@pytest.mark.soak
def test_no_absurd_figure_breaks_a_report():
    assert sum(is_accepted(seed, distorted_export) for seed in range(60, 2000)) > 1000


@pytest.mark.soak
def test_no_damaged_export_makes_a_kernel_read_out_of_bounds(tmp_path):
    """A cache of its own, since numba would load the loops that check nothing."""
    checked = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "tests.fuzz.models", "0", "10000"]
    ran = subprocess.run(command, cwd=ROOT, env=checked, capture_output=True, text=True)
    assert ran.returncode == 0, (ran.stdout[-100:], ran.stderr)
    assert ran.stdout.count("True") > 1000


@pytest.mark.soak
def test_no_damaged_export_breaks_a_route(api, name):
    statuses = []
    for seed in range(1000):
        export = distorted_export if seed % 4 == 0 else damaged_export
        response = api.post(f"/models/{name}/import", content=export(seed)[0])
        statuses.append(response.status_code)
        if response.is_success:
            ref = response.json()["model"]
            case = {"model": ref, "record": RECORDS[0], "reference": "a"}
            uses = [api.post("/predict", json=case)]
            uses += [
                api.get(f"/models/{ref}{part}") for part in ("", "/schema", "/rules", "/drift", "/export")
            ]
            assert all(use.status_code < 500 for use in uses), seed
    assert set(statuses) <= {201, 413, 422} and statuses.count(201) > 100
    ok(api.get(f"/models/{name}/versions?limit=1000"))
    ok(api.get(f"/decisions?model={name}&limit=1000"))
