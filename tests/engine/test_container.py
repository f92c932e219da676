import math
import os

import numba
import pytest

from service.engine import container
from service.engine.jit import threads

V1 = "4:memory:/docker/a\n2:cpu,cpuacct:/docker/a\n0::/\n"
UNLIMITED = 9223372036854771712


@pytest.fixture
def groups(tmp_path, monkeypatch):
    def lay_out(memberships, files):
        for name, text in {"memberships": memberships, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(str(text))

    monkeypatch.setattr(container, "_MEMBERSHIPS", tmp_path / "memberships")
    monkeypatch.setattr(container, "_MOUNT", tmp_path)
    threads._core_limit.cache_clear()
    yield lay_out
    threads._core_limit.cache_clear()


@pytest.mark.parametrize(
    ("memberships", "files", "cores", "memory"),
    [
        ("0::/\n", {"cpu.max": "150000 100000\n", "memory.max": "512\n"}, 1.5, 512),
        ("0::/\n", {"cpu.max": "max 100000\n", "memory.max": "max\n"}, math.inf, math.inf),
        ("0::/a/b\n", {"a/cpu.max": "1 2", "a/b/cpu.max": "3 1", "a/b/memory.max": 9}, 0.5, 9),
        (
            V1,
            {"cpu/cpu.cfs_quota_us": 4, "cpu/cpu.cfs_period_us": 2, "memory/memory.limit_in_bytes": 7},
            2,
            7,
        ),
        (V1, {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 2}, math.inf, math.inf),
        (
            V1,
            {"memory/memory.limit_in_bytes": UNLIMITED, "memory/docker/a/memory.limit_in_bytes": 5},
            math.inf,
            5,
        ),
    ],
)
def test_the_tightest_limit_of_either_version_is_found(groups, memberships, files, cores, memory):
    groups(memberships, files)
    assert (container.cpu_quota(), container.memory_limit()) == (cores, memory)


def test_a_system_without_control_groups_has_no_limit(groups):
    assert container.cpu_quota() == container.memory_limit() == math.inf


@pytest.mark.parametrize(("variables", "expected"), [({}, 3), ({"NUMBA_NUM_THREADS": "64"}, 64)])
def test_threads_follow_the_quota_unless_their_number_is_set(groups, monkeypatch, variables, expected):
    groups("0::/\n", {"cpu.max": "250000 100000"})
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 64)
    assert threads.thread_count() == expected
