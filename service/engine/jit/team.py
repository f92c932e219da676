"""Threads that share the tasks of one short stage after another.

Waking a thread takes longer than many stages do, so a helper watches for tasks for a moment before it sleeps.
The caller takes every task that no helper has taken, so it never waits for a helper to wake or to get a core.
"""

import time
from concurrent.futures import Future, wait
from functools import partial

import numpy as np
from numba import types

from service.engine.jit.compile import Array, inlined, kernel
from service.engine.jit.intrinsics import compare_and_swap
from service.engine.jit.stages import CLOSURE_BYTES, Stage, run
from service.engine.jit.threads import in_background

_STAGE, _N_TASKS, _N_THREADS, _FIRST_TASK = range(4)  # places on the board
_DONE, _POSTED, _TAKEN = range(3)  # the states of a task
_IDLE_LOOKS = 2_000  # before a helper sleeps; about a third of a millisecond
_WAITING_LOOKS = 40_000  # before the caller sleeps; about a tenth of a millisecond
_NAP = 2e-5  # seconds

_yield_core = types.ExternalFunction("sched_yield", types.int32())


class Team:
    """The calling thread and its helpers, with a board on which the caller posts tasks."""

    def __init__(self, n_threads: int, most_tasks: int) -> None:
        self._board = np.zeros(_FIRST_TASK + most_tasks, np.int64)
        self._board[_N_THREADS] = n_threads
        self._helpers: dict[int, Future[None] | None] = dict.fromkeys(range(1, n_threads))

    def run(self, stage: Stage, n_tasks: int) -> None:
        """Run each task once. The stage must have arguments for each of the team's threads."""
        if n_tasks == 1:
            return stage()
        for thread, helper in self._helpers.items():
            if helper is None or helper.done():
                self._helpers[thread] = in_background(partial(_help, self._board, thread))
        try:
            is_done = _post_and_take(self._board, stage.address, n_tasks)
            while not is_done:
                time.sleep(_NAP)
                for helper in filter(Future.done, filter(None, self._helpers.values())):
                    helper.result()  # A task that raised would never be done.
                is_done = _await_tasks(self._board, 1)
        except BaseException:
            # The stage's arrays must outlive its tasks.
            wait([helper for helper in self._helpers.values() if helper and not helper.cancel()])
            raise


@kernel
def _post_and_take(board: Array, address: int, n_tasks: int) -> bool:
    """False if a helper is still at a task after a short wait."""
    board[_STAGE], board[_N_TASKS] = address, n_tasks
    for task in range(n_tasks - 1, -1, -1):
        compare_and_swap(board, _FIRST_TASK + task, _DONE, _POSTED)
    _take_tasks(board, 0)
    return _await_tasks(board, _WAITING_LOOKS)


@kernel
def _await_tasks(board: Array, looks: int) -> bool:
    for task in range(board[_N_TASKS]):
        while not compare_and_swap(board, _FIRST_TASK + task, _DONE, _DONE):
            looks -= 1
            if not looks:
                return False
    return True


@kernel
def _help(board: Array, thread: int) -> None:
    idle = 0
    while idle < _IDLE_LOOKS:
        idle = 0 if _take_tasks(board, thread) else idle + 1
        _yield_core()


@inlined
def _take_tasks(board: Array, thread: int) -> bool:
    """Each thread starts at its own share of the tasks, so that their data stays in its cache."""
    n_tasks, took_any = board[_N_TASKS], False
    for turn in range(n_tasks):
        task = (turn + thread * n_tasks // board[_N_THREADS]) % n_tasks
        place = _FIRST_TASK + task
        if board[place] == _POSTED and compare_and_swap(board, place, _POSTED, _TAKEN):
            run(board[_STAGE] + thread * CLOSURE_BYTES, task)
            took_any = compare_and_swap(board, place, _TAKEN, _DONE)
    return took_any
