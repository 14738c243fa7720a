"""The loop that fires schedules.

A due time first becomes a `starting` run, in the same write that moves the schedule on. Only then is the job submitted,
under that run's key, and again after a crash until it is on record. So no due time is lost and none fires twice.
"""

import logging
import time
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import partial

from coding_jobs.errors import NotFound
from coding_jobs.home import Home
from coding_jobs.schedules import Run, Schedule
from coding_jobs.store import Store
from coding_jobs_dispatcher.admission import Admission
from coding_jobs_dispatcher.configuration import Configuration
from coding_jobs_dispatcher.schedules import runs, transitions
from coding_jobs_dispatcher.schedules.notice import notice_after_run

_AT_ONCE = 4
_SETTLING = timedelta(seconds=30)
_log = logging.getLogger(__name__)


class Scheduler:
    def __init__(self, home: Home, store: Store, configuration: Configuration) -> None:
        self._store = store
        self._home = home
        self._admission = Admission(home, store, configuration)
        self._configuration = configuration
        self._started = datetime.now(UTC)

    def run_forever(self) -> None:
        pool = ThreadPoolExecutor(_AT_ONCE)  # so that one slow repository delays no other schedule
        busy: dict[str, Future[None]] = {}
        while True:
            try:
                busy = {key: step for key, step in busy.items() if not step.done()}
                for key in self._store.schedules_to_look_at(time.time()):
                    busy[key] = busy.get(key) or pool.submit(self._step, key)
            except Exception as error:
                _log.warning("Cannot look for due schedules just now: %r", error)
            # Never for longer: a timer stands still while the machine sleeps, and the clock may be set.
            time.sleep(1 - time.time() % 1)

    def _step(self, key: str) -> None:
        try:
            schedule = self._store.schedule(key)
            if schedule.open_run and schedule.open_run.status == "unfinished":
                schedule = self.advance_run(schedule)
                if self._awaits_news_of_last_run(schedule):
                    return
            schedule = self._store.change_schedule(key, partial(transitions.come_due, now=datetime.now(UTC)))
            if schedule.open_run and schedule.open_run.status == "starting":
                self.advance_run(schedule)
        except NotFound:
            pass  # removed meanwhile
        except Exception as error:  # the next round takes it up from where it stands
            _log.warning("Cannot advance the schedule %s just now: %r", key, error)

    def _awaits_news_of_last_run(self, schedule: Schedule) -> bool:
        """A job that ended during downtime looks unfinished until it has reported, which must not cost the catch-up."""
        was_missed = schedule.next_run_at and schedule.next_run_at < self._started
        return bool(schedule.open_run and was_missed and datetime.now(UTC) < self._started + _SETTLING)

    def advance_run(self, schedule: Schedule) -> Schedule:
        if not schedule.open_run:
            return schedule
        run = runs.progress(self._home, self._store, self._admission, schedule, schedule.open_run)
        return self._store.change_schedule(schedule.key, partial(self._record, run))

    def _record(self, run: Run, schedule: Schedule) -> None:
        before = schedule.model_copy(deep=True)
        transitions.record(schedule, run)
        # Ahead of the write, so that a crash between the two repeats the notice, whose id keeps it single.
        if notice := notice_after_run(before, schedule, self._configuration.last_readable().default_notify):
            self._store.post_notice(notice)
