"""Gives ready jobs to workers, and takes back what was given and never claimed."""

import logging
import time

from coding_jobs.doorbell import celery_app, ring
from coding_jobs.home import Home
from coding_jobs.store import Store
from coding_jobs_dispatcher.configuration import Configuration

_SWEEP_SECONDS = 2
_log = logging.getLogger(__name__)


class Placer:
    def __init__(self, home: Home, store: Store, configuration: Configuration) -> None:
        self._store = store
        self._configuration = configuration
        self._celery = celery_app(home)

    def run_forever(self) -> None:
        while True:
            try:
                for placement in [] if self._configuration.pause() else self._store.place():
                    ring(self._celery, placement)
                self._store.wait_for_change(_SWEEP_SECONDS)
            except Exception as error:  # whatever was placed and not sent is taken back by a later round
                _log.warning("Cannot place jobs just now: %r", error)
                time.sleep(0.2)
