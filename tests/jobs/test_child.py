import multiprocessing
import os
import time
from functools import partial

import psutil
import pytest

from service.errors import Invalid, TooLarge, Unavailable, WhytreeError
from service.jobs.child import Child, report
from service.settings import MIB, Settings
from tests.servers import eventually, have_ended


@pytest.fixture
def start():
    children = []

    def start(**settings):
        children.append(Child(Settings(**settings)))
        return children[-1]

    yield start
    for child in children:
        child.kill()


def ignore(progress):
    pass


def refuse():
    raise Invalid("bad", "It is bad.", line=3)


def work_for_ever(megabytes=0):
    held = b"x" * (megabytes * MIB)
    report(0.5, "halfway")
    time.sleep(600)
    return held


def work_in_a_process(megabytes):
    worker = multiprocessing.get_context("spawn").Process(target=work_for_ever, args=(megabytes,))
    worker.start()
    report(0.5, str(worker.pid))
    worker.join()


def test_one_low_priority_process_serves_call_after_call_and_survives_errors(start):
    child = start()
    pid = child.call(os.getpid, ignore)
    with pytest.raises(Invalid) as refusal:
        child.call(refuse, ignore)
    with pytest.raises(WhytreeError, match="log has the cause"):
        child.call(partial(divmod, 1, 0), ignore)
    assert refusal.value.where == {"line": 3}
    assert child.call(os.getpid, ignore) == pid != os.getpid()
    assert child.call(partial(os.nice, 0), ignore) == min(os.nice(0) + 10, 19)

    with pytest.raises(Unavailable, match="died"):
        child.call(partial(os._exit, 1), ignore)


def test_the_watcher_sees_progress_and_can_stop_the_work(start):
    def stop_halfway(progress):
        if progress == (0.5, "halfway"):
            raise InterruptedError

    child = start()
    with pytest.raises(InterruptedError):
        child.call(work_for_ever, stop_halfway)
    assert not child.is_alive


@pytest.mark.parametrize(
    ("limit", "code"),
    [({"max_job_seconds": 0.2}, "out_of_time"), ({"max_job_memory_bytes": 150 * MIB}, "out_of_memory")],
)
def test_passing_a_limit_is_told_apart_from_a_crash(start, limit, code):
    child = start(**limit)
    with pytest.raises(TooLarge) as refusal:
        child.call(partial(work_for_ever, 200), ignore)
    assert refusal.value.code == code and not child.is_alive


@pytest.mark.soak
def test_the_processes_that_it_starts_count_towards_its_memory_and_end_with_it(start):
    workers = set()

    def note(progress):
        if progress.stage.isdigit():
            workers.add(psutil.Process(int(progress.stage)))

    with pytest.raises(TooLarge, match="memory"):
        start(max_job_memory_bytes=300 * MIB).call(partial(work_in_a_process, 300), note)
    assert workers and eventually(lambda: have_ended(workers), 5)
