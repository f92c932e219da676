"""Folders of Parquet files, and what a test does to a cluster's workers."""

import os
import signal
import time

import numpy as np


def write_folder(frame, path, n_files=3, seed=0):
    """Split the rows at random, so that some files may be empty."""
    path.mkdir(parents=True)
    cuts = [0, *np.sort(np.random.default_rng(seed).integers(frame.height, size=n_files - 1)), frame.height]
    for at in range(n_files):
        frame[cuts[at] : cuts[at + 1]].write_parquet(path / f"part-{at}.parquet")
    return path


def worker_pids(client):
    return list(client.run(os.getpid).values())


def _count_actors(dask_worker):
    return len(dask_worker.state.actors)


def held_partitions(client):
    return sum(client.run(_count_actors).values())


def kill_a_worker(client):
    os.kill(worker_pids(client)[-1], signal.SIGKILL)


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
