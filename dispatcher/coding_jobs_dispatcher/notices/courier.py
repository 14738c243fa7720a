"""Empties the outbox. Each channel and chat has its own queue and thread, so one that hangs delays no other."""

import logging
import os
import threading
import time
from contextlib import suppress
from typing import Literal

from coding_jobs.errors import CodingJobsError
from coding_jobs.home import Home
from coding_jobs.models import Notice
from coding_jobs.settings import CHANNEL_RETRIES
from coding_jobs.store import OUTAGES, Store, patiently
from coding_jobs.store.connection import LONGEST_BLOCK
from coding_jobs.store.notices import Delivery, Outcome
from coding_jobs.vault import Vault
from coding_jobs_dispatcher.configuration import Configuration
from coding_jobs_dispatcher.keyring import Keyring
from coding_jobs_dispatcher.notices.channels import channel_of, open_sender
from coding_jobs_dispatcher.notices.sender import NotDelivered
from coding_jobs_dispatcher.planner import Inheritance
from coding_jobs_dispatcher.schedules.definition import ScheduledJob

_MOST_AT_ONCE, _MOST_SKIPPED = 256, 1000
_LONGEST_PAUSE, _LONGEST_ASKED_PAUSE = 900, 3600
_SHORTEST_BLOCK = 0.01  # to Redis, 0 is for ever
_OUTAGE_PAUSE = 0.2
_log = logging.getLogger(__name__)


class Courier:
    def __init__(self, home: Home, store: Store, configuration: Configuration) -> None:
        self._store = store
        self._vault = Vault(home)
        self._secrets = Keyring(store, self._vault).shared_secret
        self._configuration = configuration
        self._busy: set[str] = set()

    def run_forever(self) -> None:
        while True:
            try:
                self._store.wait_for_outbox(max(self._start_those_due(), _SHORTEST_BLOCK))
            except OUTAGES:
                time.sleep(_OUTAGE_PAUSE)

    def _start_those_due(self) -> float:
        """Returns the seconds until the next is due."""
        busy = self._busy.copy()  # first, or a thread that ends meanwhile would have its pause overlooked
        idle = {name: seconds for name, seconds in self._store.destinations_due().items() if name not in busy}
        for destination in [name for name, seconds in idle.items() if seconds <= 0][: _MOST_AT_ONCE - len(busy)]:
            self._busy.add(destination)
            threading.Thread(target=self._serve, args=[destination], daemon=True).start()
        return min([LONGEST_BLOCK, *(seconds for seconds in idle.values() if seconds > 0)])

    def _serve(self, destination: str) -> None:
        with suppress(*OUTAGES):  # what is not settled stays in the outbox
            try:
                self._deliver_all(destination)
            finally:
                self._busy.remove(destination)
            self._store.wake_courier()

    def _deliver_all(self, destination: str) -> None:
        """In order, except that notices whose token is denied do not hold up those that have another."""
        denied: list[dict[str, str]] = []
        skipped = 0
        while skipped < _MOST_SKIPPED and (delivery := self._store.next_delivery(destination, skipped)):
            if denied and self._environment(delivery.notice) in denied:
                skipped += 1
            elif (outcome := self._deliver(delivery)) == "denied":
                denied.append(self._environment(delivery.notice))
            elif outcome == "paused":
                return

    def _deliver(self, delivery: Delivery) -> Literal["settled", "denied", "paused"]:
        retries, is_denied = CHANNEL_RETRIES, False
        pause: float = min(2**delivery.failures, _LONGEST_PAUSE)
        try:
            channel = channel_of(delivery.destination, self._configuration.current())
            retries = channel.retries
            environment = self._environment(delivery.notice)
            open_sender(delivery.destination, channel, environment, self._secrets).send(delivery.notice)
        except NotDelivered as failure:
            problem, retries, is_denied = str(failure), 0 if failure.is_final else retries, failure.is_denied
            pause = max(pause, min(failure.retry_after, _LONGEST_ASKED_PAUSE))
        except CodingJobsError as error:
            problem = str(error)
        except Exception as error:  # only its type, since its message may hold the channel's URL
            problem = f"Sending failed with {type(error).__name__}; check the channel's settings in config.toml."
        else:
            self._settle(delivery, "delivered")
            return "settled"
        _log.warning("%s did not reach %s: %s", delivery.notice.id, delivery.destination, problem)
        if delivery.failures < retries:
            self._settle(delivery, "failed", f"{problem} It will be tried again.", pause)
            return "denied" if is_denied else "paused"
        self._settle(delivery, "given_up", f"{problem} It was given up.")
        return "settled"

    def _settle(self, delivery: Delivery, outcome: Outcome, problem: str = "", pause: float = 0) -> None:
        """Waits for Redis, or with a full disk the same notice would be sent over and over."""
        patiently(lambda: self._store.settle(delivery, outcome, problem, pause))

    def _environment(self, notice: Notice) -> dict[str, str]:
        """The variables that the job's or schedule's submitter had for its channels, over our own."""
        if sealed := notice.schedule_id and self._store.scheduled_job(notice.schedule_id):
            return {**os.environ, **ScheduledJob.model_validate_json(self._vault.open(sealed)).environment}
        job_id = notice.job_id
        if not job_id or not self._store.get_all([job_id]):
            return dict(os.environ)
        inheritance = Inheritance.model_validate_json(self._vault.open(self._store.inheritance(job_id)))
        return {**os.environ, **inheritance.channel_variables}
