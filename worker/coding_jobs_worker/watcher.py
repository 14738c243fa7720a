"""Starts a job's runner and waits for it.

The lock on the job's journal says who may act. The watcher takes it and hands it to the runner and its keeper, so
getting it back means that both are gone, whichever worker started them and however they died.
"""

import fcntl
import time
from collections import Counter

from coding_jobs.errors import NotFound
from coding_jobs.home import Home
from coding_jobs.models import Job
from coding_jobs.outage_log import outage_log
from coding_jobs.store import OUTAGES, Store
from coding_jobs_worker.zygote_client import Zygote

_LAUNCH_TRIES = 3
_log = outage_log(__name__)


class Watcher:
    def __init__(self, worker: str, home: Home, store: Store, zygote: Zygote) -> None:
        self._worker = worker
        self._home = home
        self._store = store
        self._zygote = zygote
        self._watched: list[str] = []

    def watched(self) -> set[str]:
        return set(self._watched.copy())

    def see_through(self, job_id: str) -> Job | None:
        """Returns once this worker has nothing more to do for the job."""
        self._watched.append(job_id)
        try:
            launches: Counter[int] = Counter()  # by the number of attempts that the job had then
            while True:
                try:
                    if not self._store.is_placed_on(self._worker, job_id):
                        return self._store.get(job_id)
                    self._hand_to_runner(job_id, launches)
                except OUTAGES as error:
                    _log.warning("Cannot follow %s just now: %r", job_id, error)
                    time.sleep(0.5)
        except NotFound:
            return None
        finally:
            self._watched.remove(job_id)

    def _hand_to_runner(self, job_id: str, launches: Counter[int]) -> None:
        """A runner that finds the job already running recovers it from its dead holder."""
        with self._home.job_log(job_id).open("ab") as journal:
            fcntl.flock(journal, fcntl.LOCK_EX)
            if not self._store.is_placed_on(self._worker, job_id):
                return
            attempts = len(self._store.get(job_id).attempts) if launches else -1
            launches[attempts] += 1
            if launches[attempts] > _LAUNCH_TRIES:
                error = "The worker could not start a runner; `coding-jobs status` names its log."
                self._store.fail_queued(job_id, "internal_error", error)
                time.sleep(min(launches[attempts], 30))
            self._zygote.launch(job_id, journal.fileno())
