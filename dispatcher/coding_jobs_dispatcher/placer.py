"""Gives ready jobs to workers, and takes back what was given and never claimed, or whose runner is lost."""

import time

from coding_jobs.doorbell import celery_app, ring
from coding_jobs.home import Home
from coding_jobs.outage_log import outage_log
from coding_jobs.store import Store
from coding_jobs_dispatcher.configuration import Configuration

_SWEEP_SECONDS = 2
_log = outage_log(__name__)


class Placer:
    def __init__(self, home: Home, store: Store, configuration: Configuration) -> None:
        self._store = store
        self._configuration = configuration
        self._celery = celery_app(home)

    def run_forever(self) -> None:
        next_sweep, was_interrupted = 0.0, True
        while True:
            try:
                is_paused = self._configuration.pause()
                if time.monotonic() >= next_sweep:
                    self._store.sweep_leases(self._configuration.loaded.lost_after, was_interrupted)
                    next_sweep, was_interrupted = time.monotonic() + _SWEEP_SECONDS / 2, False
                for placement in (
                    [] if is_paused else self._store.place(paused_owners=self._configuration.paused_owners())
                ):
                    ring(self._celery, placement)
                self._store.wait_for_change(_SWEEP_SECONDS)
            except Exception as error:  # whatever was placed and not sent is taken back by a later round
                _log.warning("Cannot place jobs just now: %r", error)
                was_interrupted = True
                time.sleep(0.2)
