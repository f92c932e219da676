"""The cache of kernels, and stages that a team of threads runs."""

import subprocess
import sys
import threading
from concurrent.futures import wait

import numpy as np
import pytest

from service.engine.jit import in_threads, stages, subroutine, thread_count
from service.engine.jit.compile import _Cache, source_digest
from service.engine.jit.stages import Stage, bind
from service.engine.jit.team import Team
from service.engine.jit.threads import in_background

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


@pytest.mark.soak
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


@subroutine
def count_runs(runs, by_thread, task):
    for _ in range(task % 7 * 3_000):
        by_thread[1] = np.sqrt(by_thread[1] + 1)
    by_thread[0] += 1
    runs[task] += 1
    if runs[task] < 0:
        raise ValueError("refused")


def team_and_stage(runs, n_threads):
    by_thread = np.zeros((n_threads, 2))
    (stage,) = bind(Stage(count_runs, runs, by_thread=[(own,) for own in by_thread]))
    return Team(n_threads, len(runs)), stage, by_thread


@pytest.mark.parametrize("n_threads", [1, 2, 5])
def test_a_team_runs_each_task_once_before_it_returns(n_threads):
    runs, expected = np.zeros((2, 40), np.int64)
    team, stage, by_thread = team_and_stage(runs, n_threads)
    for n_tasks in np.random.default_rng(0).integers(0, 41, 300).tolist():
        team.run(stage, n_tasks)
        expected[:n_tasks] += 1
        assert runs.tolist() == expected.tolist()
    assert by_thread[:, 0].sum() == expected.sum()
    assert by_thread[1:, 0].any() == (n_threads > 1)


@pytest.mark.parametrize("task", [0, 20, 39])
def test_a_task_that_raises_stops_the_team(task):
    runs = np.where(np.arange(40) == task, -9, 0)
    team, stage, _ = team_and_stage(runs, 2)
    with pytest.raises(ValueError, match="refused"):
        team.run(stage, 40)


def test_an_idle_team_uses_no_core():
    team, stage, _ = team_and_stage(np.zeros(40, np.int64), 2)
    team.run(stage, 40)
    assert not wait(team._helpers.values(), timeout=30).not_done


@pytest.mark.soak
def test_a_default_training_compiles_only_its_own_splitter_and_its_teacher():
    code = "from service.engine import warm_up; from service.engine.jit import stages; warm_up()"
    code += "; print(sorted(key[0].__name__ for key in stages._compiled))"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    exact = ["advance", "choose_binary", "partition_in_two", "search_binary"]
    boosting = (
        "add_leaves build_histograms compute_gradients grow_alone partition_block search_job split_nodes"
    )
    assert run.stdout == f"{sorted(exact + boosting.split())}\n", run.stderr


@subroutine
def double(values, task):
    values[task] *= 2


@pytest.mark.parametrize("executable", ["/no/such/python", "", "false"])
def test_stages_are_compiled_here_if_no_other_process_can_help(monkeypatch, tmp_path, executable):
    monkeypatch.setattr(sys, "executable", executable)
    monkeypatch.setattr(sys, "path", [*sys.path, tmp_path])
    monkeypatch.setattr(stages, "_compiled", set())
    monkeypatch.setattr(_Cache, "holds", lambda *_: False)
    runs = np.zeros(1, np.int64)
    for stage in bind(Stage(count_runs, runs, np.zeros(2)), Stage(double, runs)):
        stage()
    assert runs.tolist() == [2]


def test_a_helper_holds_up_no_other_work():
    release = threading.Event()
    held = [in_background(release.wait) for _ in range(thread_count())]
    try:
        assert in_threads(abs, [-1, -2, -3]) == [1, 2, 3]
        assert not any(helper.done() for helper in held)
    finally:
        release.set()


def test_a_digest_is_of_the_source_as_it_was_imported(monkeypatch):
    asked = []
    monkeypatch.setattr("service.engine.jit.compile.source_digest", asked.append)
    subroutine(lambda: None)
    assert asked == [__name__]


@pytest.mark.soak
def test_the_compile_command_gets_through_all_its_work():
    run = subprocess.run([sys.executable, "-m", "service", "compile"], capture_output=True, text=True)
    assert run.returncode == 0 and "compiled and cached" in run.stdout + run.stderr, run.stderr
