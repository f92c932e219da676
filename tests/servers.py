"""Real servers for tests and benchmarks: a throwaway Postgres cluster, and whytree itself."""

import itertools
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import psycopg
import pytest

ADMIN_KEY = "an-admin-key-for-tests"
POSTGRES_USER = "nobody" if os.geteuid() == 0 else None  # Postgres refuses to run as root.
ROOT = Path(__file__).parents[1]
PYTHONPATH = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
# For a slow test of both databases, which would take `make test` past its time.
postgres_in_soak = pytest.mark.parametrize(
    "backend", ["sqlite", pytest.param("postgres", marks=pytest.mark.soak)]
)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(condition, seconds=60):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still not so after {seconds} s"
        time.sleep(0.02)
    return value


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


@contextmanager
def paused(processes):
    try:
        _signal_all(processes, signal.SIGSTOP)
        yield
    finally:
        _signal_all(processes, signal.SIGCONT)


def _signal_all(processes, how):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(how)


def have_ended(processes):
    return not any(map(_is_running, processes))


def _is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


class Postgres:
    @staticmethod
    def programs():
        """The folder of the server's programs, or None."""
        found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
        return found and Path(found).resolve().parent

    def __init__(self):
        self._folder, self._port = tempfile.mkdtemp(prefix="whytree-postgres-"), free_port()
        self._numbers = itertools.count()
        if POSTGRES_USER:
            shutil.chown(self._folder, POSTGRES_USER)
        self._run(
            "initdb", "--username=whytree", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"
        )
        self.start()

    def start(self):
        options = f"-p {self._port} -h 127.0.0.1 -k '' -c max_connections=200"
        self._run("pg_ctl", "start", "--wait", "--log", f"{self._folder}/log", "-o", options)

    def stop(self):
        self._run("pg_ctl", "stop", "--mode=immediate")

    @contextmanager
    def stopped(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    @contextmanager
    def frozen(self):
        """Its connections stay open, and new ones are accepted, but nothing is answered."""
        leader = psutil.Process(int(Path(self._folder, "postmaster.pid").read_text().split()[0]))
        with paused([leader]), paused(leader.children()):
            yield

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def new_database(self, options=""):
        name, address = f"test_{next(self._numbers)}", f"postgresql://whytree@127.0.0.1:{self._port}"
        with psycopg.connect(f"{address}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return f"{address}/{name}"

    def _run(self, program, *arguments):
        command = [self.programs() / program, "-D", self._folder, *arguments]
        subprocess.run(command, check=True, user=POSTGRES_USER, cwd=self._folder, stdout=subprocess.DEVNULL)


class Worker:
    """`whytree worker` in `folder`. Keywords are settings."""

    _COMMAND = "worker"

    def __init__(self, folder, *arguments, **settings):
        self.folder, self._arguments = Path(folder), arguments
        self._log_path = self.folder / f"{self._COMMAND}-{uuid.uuid4().hex}.log"
        self.settings = {"admin_key": ADMIN_KEY, "database_url": f"sqlite:///{folder}/whytree.db", **settings}
        self.environment = {
            name: text for name, text in os.environ.items() if not name.startswith("WHYTREE_")
        }
        self.environment |= {f"WHYTREE_{name.upper()}": str(value) for name, value in self.settings.items()}
        self.environment["PYTHONPATH"] = PYTHONPATH

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def start(self):
        with self._log_path.open("a") as log:
            command = [sys.executable, "-m", "service", self._COMMAND, *self._arguments]
            self.process = subprocess.Popen(
                command, cwd=self.folder, env=self.environment, stdout=log, stderr=log
            )
        return self

    def stop(self, how=signal.SIGTERM):
        """Fails if any of its processes outlives it."""
        children = self.children() if self.process.poll() is None else []
        self.process.send_signal(how)
        self.process.wait(60)
        eventually(lambda: have_ended(children))

    def children(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def spawned(self):
        """Its own children that work: trainers, readers or API processes."""
        children = psutil.Process(self.process.pid).children()
        return [child for child in children if _is_running(child) and "spawn_main" in str(child.cmdline())]

    def command(self, *arguments):
        """Run another `whytree` command with the same settings."""
        command = [sys.executable, "-m", "service", *arguments]
        return subprocess.run(command, cwd=self.folder, env=self.environment, capture_output=True, text=True)

    @property
    def log(self):
        return self._log_path.read_text()


class Server(Worker):
    """`whytree serve`, which is ready once started. `http` calls it with the admin key."""

    _COMMAND = "serve"

    def __init__(self, folder, *arguments, **settings):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        super().__init__(folder, "--port", str(self.port), *arguments, **settings)

    def start(self):
        self.http = self.client()
        super().start()
        try:
            eventually(self._is_ready, 400)
        except BaseException:
            self.stop(signal.SIGKILL)
            raise
        return self

    def stop(self, how=signal.SIGTERM):
        super().stop(how)
        self.http.close()

    def client(self):
        return httpx.Client(base_url=self.url, headers=bearer(ADMIN_KEY), timeout=400, trust_env=False)

    def _is_ready(self):
        assert self.process.poll() is None, self.log
        with suppress(httpx.TransportError):
            return self.http.get("/readyz").is_success
