"""Takes a worker's errands, and starts a program for each."""

import logging
import subprocess
import sys
import threading

from pydantic import ValidationError

from coding_jobs.errands import Errand, Outcome
from coding_jobs.store import Store, patiently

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
        argv, task = [sys.executable, "-P", "-m", "coding_jobs_worker.errands"], errand.model_dump_json().encode()
        try:
            subprocess.run(argv, cwd="/", input=task, start_new_session=True, check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            _log.warning("An errand failed: %s", error)
            failed = Outcome(error=f"That failed on {self._worker}, whose log says why; use the command line.")
            patiently(lambda: self._store.report_outcome(errand.key, failed))
        finally:
            self._room.release()
