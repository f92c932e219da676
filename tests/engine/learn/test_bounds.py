"""Kernels check no index. Here they are compiled with the checks, and take every path."""

import os
import subprocess
import sys

import pytest

TRAIN = "from tests.engine.learn.variety import models; print(sum(1 for n in (12, 1200) for _ in models(n)))"
PARTITIONED = """
from service.engine.data import large
from tests.engine.learn.variety import models
large.MOST_ROWS = 500
print(sum(1 for _ in models(1200)))
"""
OVERRUN = """
import numpy as np
from service.engine.tree.nodes import _count_depths
_count_depths(np.array([-1, 5]), np.zeros(2, np.int64))
"""


@pytest.mark.soak
def test_no_kernel_reads_or_writes_outside_an_array(request):
    # numba's cache does not tell checked code from unchecked, so the checked code has a folder of its own.
    checked = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(request.config.cache.mkdir("boundscheck"))}

    def run(code):
        command = [sys.executable, "-c", code]
        return subprocess.run(command, env=os.environ | checked, capture_output=True, text=True)

    assert "IndexError" in run(OVERRUN).stderr
    for trained in map(run, (TRAIN, PARTITIONED)):
        assert trained.returncode == 0, trained.stderr
        assert int(trained.stdout) > 100
