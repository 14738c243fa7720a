"""Listens for what a running job is told from outside."""

import threading
import time
from collections.abc import Callable

from coding_jobs.models import Job
from coding_jobs.store import OUTAGES, Store
from coding_jobs.store.connection import LONGEST_BLOCK
from coding_jobs_worker.verdict import CANCELLED, Verdict

DETACHED = Verdict(
    "cancelled", "detached", "`coding-jobs run` went away, and full permissions last only while it stays."
)
_PRESENCE_CHECK_SECONDS = 0.5


def listen(store: Store, job: Job, stop: Callable[[Verdict], object]) -> None:
    threading.Thread(target=_listen_forever, args=(store, job, stop), daemon=True).start()


def _listen_forever(store: Store, job: Job, stop: Callable[[Verdict], object]) -> None:
    needs_presence = job.permission_level == "full"
    position = "0"
    while True:
        try:
            if needs_presence and not store.is_attended(job.id):
                stop(DETACHED)
            seconds = _PRESENCE_CHECK_SECONDS if needs_presence else LONGEST_BLOCK
            for entry_id, order in store.read_control(job.id, position, seconds):
                position = entry_id
                if order["kind"] == "cancel":
                    stop(CANCELLED)
        except OUTAGES:
            if needs_presence:  # nobody can watch or cancel the job now
                stop(DETACHED)
            time.sleep(0.2)
