"""whytree: decision trees as a service, with the reasons behind every answer."""

import os
from contextlib import suppress
from pathlib import Path

VERSION = "0.1.0"

_FAST_POLARS_NEEDS = {"avx2", "fma", "bmi1", "bmi2", "abm", "movbe", "pclmulqdq"}

# On x86-64 polars is installed in two builds. Unless told otherwise, it takes the one for old processors.
with suppress(OSError), Path("/proc/cpuinfo").open() as _processors:
    if _FAST_POLARS_NEEDS.issubset(
        next((line for line in _processors if line.startswith("flags")), "").split()
    ):
        os.environ.setdefault("POLARS_PREFER_PKG", "32")
