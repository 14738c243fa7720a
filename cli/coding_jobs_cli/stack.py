"""The local stack from a command's side: is it there, start it, stop it."""

import fcntl
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import coding_jobs
from coding_jobs.api import Api
from coding_jobs.errors import Refused, Unreachable
from coding_jobs.git import is_harmless_variable
from coding_jobs.git.intents import Intent
from coding_jobs.home import Home
from coding_jobs.link import is_run_by_hand
from coding_jobs.transport import Transport
from coding_jobs_cli.output import tell
lazy from coding_jobs.landing.interrupted import recover_all
lazy from coding_jobs.processes import ProcessId
lazy from coding_jobs_cli.redis_server import configure_redis

SERVICES = ("redis", "dispatcher", "worker")
_START_PATIENCE = 60
_STACK_VARIABLES = ("CODING_JOBS_HOME", "CODING_JOBS_MAX_CONCURRENT", "CODING_JOBS_NO_SUBREAPER")


def installed_build() -> dict[str, Any]:
    """The time tells two installs of one version apart, as from a git URL. Not mtime, which uv's cache keeps."""
    return {"version": coding_jobs.__version__, "installed": os.stat(coding_jobs.__file__).st_ctime}


class LocalStack:
    def __init__(self, home: Home) -> None:
        self.home = home
        self.record_file = home.state / "stack.json"
        self._supervisor_lock = home.state / "supervisor.lock"

    def log_file(self, service: str) -> Path:
        return self.home.state / f"{service}.log"

    def record(self) -> dict[str, Any]:
        """What the last supervisor wrote: its build, and the pid, start time and exits of itself and each service."""
        try:
            return dict(json.loads(self.record_file.read_bytes()))
        except FileNotFoundError, ValueError:  # a power cut can leave it empty
            return {"processes": {}, "exits": {}}

    def is_supervised(self) -> bool:
        try:
            with self._supervisor_lock.open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError, NotADirectoryError:
            pass
        return False

    def is_outdated(self) -> bool:
        running, mine = self.record().get("build"), installed_build()
        return bool(running and (running["version"] != mine["version"] or running["installed"] < mine["installed"]))

    def start(self, only_redis: bool = False) -> None:
        """However many commands get here at once, the first starts the stack and the others find it running."""
        with self._exclusively():
            has_sockets = self.home.api_socket.exists() and self.home.redis_socket.exists()  # /tmp gets cleaned
            if only_redis:
                has_sockets = self.home.redis_socket.exists() and "dispatcher" not in self.record()["processes"]
            if not self.is_supervised() or self.is_outdated() or not has_sockets:
                self._stop_processes()
                supervisor = self._spawn_supervisor(["redis"] if only_redis else SERVICES)
                self._wait_until_ready(supervisor, self.home.redis_socket if only_redis else self.home.api_socket)

    def stop(self) -> None:
        """Runners are not part of the stack, so running jobs go on."""
        with self._exclusively(), self.home.spare_builder_lock.open("a") as builder:
            worker = self.record()["processes"].get("worker")
            self._stop_processes()
            if worker and self.home.spare_builder_lock.read_text() == str(worker[0]):
                fcntl.flock(builder, fcntl.LOCK_EX)  # it stops now that its worker is gone

    @contextmanager
    def _exclusively(self) -> Iterator[None]:
        try:
            self.home.create()
        except OSError as error:
            raise Refused(
                f"Cannot use {error.filename} ({error.strerror}); set CODING_JOBS_HOME to a folder."
            ) from None
        with (self.home.state / "start.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _stop_processes(self) -> None:
        """The supervisor first. If it was killed earlier, its services are still there."""
        while self.is_supervised() and not self.record()["processes"]:
            time.sleep(0.01)
        if not self.record()["processes"]:
            return
        for name in ("supervisor", *reversed(SERVICES)):
            if known := self.record()["processes"].get(name):
                ProcessId(*known).end()
        self.record_file.unlink()

    def _spawn_supervisor(self, services: Sequence[str]) -> subprocess.Popen[bytes]:
        redis_argv = configure_redis(self.home)
        # A setting given to this one command must not become the default for all later ones.
        environment = {
            name: value
            for name, value in os.environ.items()
            if name in _STACK_VARIABLES or (not name.startswith("CODING_JOBS_") and is_harmless_variable(name))
        }
        if "CODING_JOBS_HOME" in environment:
            environment["CODING_JOBS_HOME"] = str(self.home.data)
        self.home.api_socket.unlink(missing_ok=True)
        with self._supervisor_lock.open("a") as lock, self.log_file("supervisor").open("ab") as log:
            fcntl.flock(lock, fcntl.LOCK_EX)  # inherited, and held for as long as the supervisor lives
            return subprocess.Popen(
                [sys.executable, "-P", "-m", "coding_jobs_cli.supervisor", ",".join(services), *redis_argv],
                cwd="/",
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )

    def _wait_until_ready(self, supervisor: subprocess.Popen[bytes], last_socket: Path) -> None:
        deadline = time.monotonic() + _START_PATIENCE
        while True:
            with socket.socket(socket.AF_UNIX) as probe:
                if probe.connect_ex(str(last_socket)) == 0:
                    return
            failing = [name for name, exits in self.record()["exits"].items() if exits > 1]
            if supervisor.poll() is not None:
                failing.append("supervisor")
            if failing:
                self._stop_processes()
                log = self.log_file(failing[0])
                last_line = log.read_text(errors="replace").strip().rpartition("\n")[2]
                raise Unreachable(f"The {failing[0]} service does not start ({last_line}); see {log}.")
            if time.monotonic() > deadline:
                raise Unreachable(f"The stack is not up after a minute; see the logs in {self.home.state}.")
            time.sleep(0.01)


def local_stack() -> LocalStack:
    return LocalStack(Home.locate())


def connect() -> Api:
    """The API, with the local stack started first if need be, and with no step on disk left half done."""
    stack = local_stack()
    if is_run_by_hand(stack.home):
        transport = Transport(stack.home, revive=lambda: None)
    else:
        if not stack.is_supervised() or stack.is_outdated():
            stack.start()
        # A command that is already under way must not undo a `down`.
        transport = Transport(stack.home, revive=lambda: None if transport.has_answered else stack.start())
    api = Api.over(transport, tell)
    intents = (intent for step in ("scratch", "folder") for intent in Intent.all(stack.home, step))
    if Intent.all(stack.home, "merge") or any(intent.is_of_a_task and intent.was_interrupted() for intent in intents):
        recover_all(api, stack.home)
    return api


def connect_if_running() -> Api:
    return Api.over(Transport(Home.locate()))
