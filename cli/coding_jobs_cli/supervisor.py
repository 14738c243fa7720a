"""Keeps Redis, the dispatcher and the worker running. Arguments: their names, then the command for Redis."""

import json
import os
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress

from coding_jobs.home import Home
from coding_jobs.processes import ProcessId
from coding_jobs_cli.stack import LocalStack, installed_build

_STEADY_SECONDS = 5
_MAX_LOG_BYTES = 10_000_000


class Supervisor:
    def __init__(self, stack: LocalStack, commands: dict[str, list[str]]) -> None:
        self._stack = stack
        self._commands = commands
        self._build = installed_build()
        self._processes = {"supervisor": ProcessId.of(os.getpid())}
        self._children: dict[int, tuple[str, float, subprocess.Popen[bytes]]] = {}
        self._quick_exits: Counter[str] = Counter()

    def run_forever(self) -> None:
        for name in self._commands:
            self._start(name)
        while True:
            pid, status = os.wait()
            name, started, child = self._children.pop(pid)
            child.returncode = os.waitstatus_to_exitcode(status)
            with suppress(OSError):  # a full disk is what ends Redis, and must not end us too
                print(f"{time.strftime('%F %T')} {name} exited with {child.returncode}; restarting it", flush=True)
            self._quick_exits[name] = self._quick_exits[name] + 1 if time.monotonic() - started < _STEADY_SECONDS else 0
            time.sleep(min(0.1 * self._quick_exits[name], 2))
            self._start(name)

    def _start(self, name: str) -> None:
        log_file = self._stack.log_file(name)
        if log_file.exists() and log_file.stat().st_size > _MAX_LOG_BYTES:
            log_file.replace(log_file.with_suffix(".log.old"))
        with log_file.open("ab") as log:
            # Whoever stops us ends the services on record, so none may be started and not yet on it.
            stopping = []
            signal.signal(signal.SIGTERM, lambda *_: stopping.append(True))
            child = subprocess.Popen(self._commands[name], stdout=log, stderr=log)
        self._children[child.pid] = name, time.monotonic(), child
        self._processes[name] = ProcessId.of(child.pid)
        draft = self._stack.record_file.with_suffix(".new")
        record = {"build": self._build, "processes": self._processes, "exits": self._quick_exits}
        try:
            draft.write_text(json.dumps(record))
            draft.replace(self._stack.record_file)
        except OSError:
            os.kill(child.pid, signal.SIGKILL)  # it is tried again, until there is room
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if stopping:
            sys.exit()


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's `&` ignores it, which agents would inherit
    python = [sys.executable, "-P", "-m"]
    services = {
        "redis": sys.argv[2:],
        "dispatcher": [*python, "coding_jobs_dispatcher"],
        "worker": [*python, "coding_jobs_worker"],
    }
    Supervisor(LocalStack(Home.locate()), {name: services[name] for name in sys.argv[1].split(",")}).run_forever()
