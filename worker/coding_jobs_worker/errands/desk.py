"""Takes a worker's errands, runs each as a program of its own, and reports how it goes."""

import logging
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from select import select
from typing import IO

from pydantic import ValidationError

from coding_jobs.errands import Action, Errand, Outcome
from coding_jobs.store import OUTAGES, Store, patiently
from coding_jobs.store.errands import LEASE_SECONDS
from coding_jobs.text import printable

_LONGEST_QUERY = 100  # an action has no limit of ours, since its checks have their own
_AT_ONCE = 8
_log = logging.getLogger(__name__)


class ErrandDesk:
    def __init__(self, worker: str, store: Store) -> None:
        self._worker = worker
        self._store = store
        self._room = threading.Semaphore(_AT_ONCE)

    def run_forever(self) -> None:
        while True:
            self._room.acquire()
            threading.Thread(target=self._see_through, args=[self._next()], daemon=True).start()

    def _next(self) -> Errand:
        while True:
            try:
                if errand := patiently(lambda: self._store.take_errand(self._worker)):
                    return errand
            except ValidationError as error:
                _log.warning("Left out an errand that this version cannot read: %s", error)

    def _see_through(self, errand: Errand) -> None:
        try:
            outcome = self._run(errand)
        except OSError as error:
            outcome = Outcome(error=f"The worker cannot run that ({error.strerror}); free some disk space or memory.")
        finally:
            self._room.release()
        patiently(lambda: self._store.report_outcome(errand.key, outcome))

    def _run(self, errand: Errand) -> Outcome:
        argv = [sys.executable, "-P", "-m", "coding_jobs_worker.errand"]
        with tempfile.TemporaryFile() as task, tempfile.TemporaryFile() as answer:
            task.write(errand.model_dump_json().encode())
            task.seek(0)
            with subprocess.Popen(
                argv, cwd="/", stdin=task, stdout=answer, stderr=subprocess.PIPE, start_new_session=True
            ) as program:
                assert program.stderr
                if not self._relay(errand, program.stderr):
                    os.killpg(program.pid, signal.SIGKILL)
                    return Outcome(error=f"git did not answer within {_LONGEST_QUERY} seconds; use the command line.")
            answer.seek(0)
            if program.returncode == 0:
                return Outcome.model_validate_json(answer.read())
        return Outcome(error=f"The worker's program ended with status {program.returncode}; use the command line.")

    def _relay(self, errand: Errand, progress: IO[bytes]) -> bool:
        """False if it takes too long."""
        began = time.monotonic()
        while isinstance(errand.task, Action) or time.monotonic() - began < _LONGEST_QUERY:
            is_readable = select([progress], [], [], LEASE_SECONDS / 4)[0]
            if is_readable and not (lines := os.read(progress.fileno(), 65536)):
                return True
            with suppress(*OUTAGES):
                if is_readable:
                    self._store.report_progress(errand.key, printable(lines.decode(errors="replace")[-8000:]))
                    time.sleep(0.05)  # a flood goes in few writes
                else:
                    self._store.renew_errand(errand.key)
        return False
