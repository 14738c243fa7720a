"""Looks after this machine's worktrees of jobs that have gone on, or been dealt with, elsewhere."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import count

from coding_jobs.exchange.places import localize
from coding_jobs.exchange.work import retire_worktree
from coding_jobs.home import Home
from coding_jobs.landing.clean_up import old_files
from coding_jobs.models import Job
from coding_jobs.outage_log import outage_log
from coding_jobs.settings import load_settings
from coding_jobs.store import Store
from coding_jobs.workspace.lease import lease
from coding_jobs_worker.fleet.late_work import clear_out, keep_late_work, try_to_occupy, unsent_mark

_PAUSE_SECONDS = 2
_ROUNDS_BETWEEN_REMOVALS = 30
_log = outage_log(__name__)


@contextmanager
def _for_a_later_round(subject: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        _log.warning("Cannot tidy up %s just now: %r", subject, error)


class Tidier:
    def __init__(self, home: Home, store: Store) -> None:
        self._home = home
        self._store = store

    def run_forever(self) -> None:
        for rounds in count():
            for mark in self._home.job_logs.glob("*.unsent"):
                with _for_a_later_round(mark.stem):
                    self._keep_late_work(mark.stem)
            if rounds % _ROUNDS_BETWEEN_REMOVALS == 0:
                with _for_a_later_round("the old worktrees"):
                    self._remove_what_is_done_with()
            time.sleep(_PAUSE_SECONDS)

    def _keep_late_work(self, worktree_id: str) -> None:
        """For an attempt whose runner died, and whose job was taken away before this worker could finish it."""
        if not (lock := try_to_occupy(self._home, worktree_id)):
            return
        with lock:
            job = clear_out(self._home, worktree_id)
            if job and not self._store.is_placed_on(job.worker or "", job.id):
                keep_late_work(self._home, self._store, worktree_id)

    def _remove_what_is_done_with(self) -> None:
        home, settings = self._home, load_settings(self._home.config_file)
        jobs = self._store.latest_in_each(home.worktree_ids())
        for job in (job for job in jobs if job.travels and job.finished_at):
            age = time.time() - datetime.fromisoformat(job.finished_at or "").timestamp()
            if job.holder != home.machine_id or age > settings.keep_worktrees:
                self._retire(job)
        list(old_files(home, settings, [localize(job, home) for job in jobs if not job.ended], dry_run=False))

    def _retire(self, job: Job) -> None:
        """Work that is still only here stays until it has been sent."""
        if lock := try_to_occupy(self._home, job.worktree_id):
            with _for_a_later_round(job.worktree_id), lock, lease(self._home, job.worktree_id):
                if not unsent_mark(self._home, job.worktree_id).exists():
                    retire_worktree(self._home, localize(job, self._home))
