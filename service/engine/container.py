"""The limits that Linux's control groups set on this process. The machine's own figures do not show them."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_MEMBERSHIPS, _MOUNT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def cpu_quota() -> float:
    """Return the quota in cores, or infinity if there is none."""
    quotas = [*_limits("", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min((quota / period for quota, period in quotas), default=math.inf)


def memory_limit() -> float:
    """Return the limit in bytes, or infinity if there is none."""
    limits = [*_limits("", "memory.max"), *_limits("memory", "memory.limit_in_bytes")]
    return min((size for (size,) in limits), default=math.inf)


def _limits(controller: str, *names: str) -> Iterator[list[int]]:
    """Yield the numbers in these files, for each group that sets them. "max" and -1 mean no limit."""
    for folder in _cgroup_folders(controller):
        with suppress(OSError):
            words = [word for name in names for word in (folder / name).read_text().split()]
            if all(word.isdigit() for word in words):
                yield list(map(int, words))


def _cgroup_folders(controller: str) -> Iterator[Path]:
    """Yield this process's group and all above it. With cgroup v2, `controller` is empty.

    A container may be told its group's path on the host, and have that group mounted as the root.
    """
    with suppress(OSError):
        for line in _MEMBERSHIPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                group = Path(path.lstrip("/"))
                yield from (_MOUNT / controller / each for each in (group, *group.parents))
