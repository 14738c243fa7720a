"""The Celery side of a worker: the one task, the heartbeat, and what Flower sees and does."""

import os
import signal
import sys
import threading
import time
import warnings
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

from celery.concurrency.thread import TaskPool
from celery.exceptions import CPendingDeprecationWarning, Ignore, OperationalError, SecurityWarning
from celery.signals import worker_ready
from celery.worker.control import control_command

from coding_jobs.doorbell import TASK_NAME, celery_app, flower_event, queue_of, ring
from coding_jobs.errors import Refused
from coding_jobs.home import Home
from coding_jobs.outage_log import outage_log
from coding_jobs.settings import MAX_SLOTS, RepoSettings, load_settings
from coding_jobs.store import OUTAGES, Placement, Store, patiently
from coding_jobs.store.jobs import JOB_ID
from coding_jobs.store.workers import HEARTBEAT_SECONDS
from coding_jobs_worker.errands.desk import ErrandDesk
from coding_jobs_worker.fleet.advert import Advertiser
from coding_jobs_worker.watcher import Watcher
from coding_jobs_worker.zygote_client import Zygote
lazy from coding_jobs_worker.fleet.tidying import Tidier

_PROGRESS_SECONDS = 1
_STARTING = {"problem": "It is starting."}
_log = outage_log(__name__)


def _start_afresh() -> NoReturn:
    """Celery gives up on such things as a malformed message. The next worker adopts our runners."""
    time.sleep(0.1)
    os.execv(sys.executable, sys.orig_argv)


class _WatcherPool(TaskPool):
    def on_stop(self) -> None:
        """Celery would wait for the tasks, and take no new ones meanwhile."""
        _start_afresh()


class CeleryWorker:
    def __init__(self, name: str, home: Home, store: Store, zygote: Zygote, labels: list[str] | None) -> None:
        self._home = home
        self._advertiser = Advertiser(home, labels or [], is_fleet=labels is not None)
        self._name = name
        self._hostname = f"{name}@coding-jobs"
        self._store = store
        self._watcher = Watcher(name, home, store, zygote)
        self._app = celery_app(home)
        self._awaits_own_message = False
        self._telling_flower = threading.Lock()  # a line of progress must not overtake the ending

    def join_fleet(self, slots: int | None) -> None:
        """Without `slots` it keeps those that it was scaled to."""
        usual = load_settings(self._home.config_file).overlay(RepoSettings(), os.environ).max_concurrent
        if not patiently(
            partial(self._store.heartbeat, self._name, self._advertiser.current().model_copy(update=_STARTING))
        ):
            raise Refused(
                f"Another machine has a worker {self._name} that is alive or holds jobs; give this one another --name."
            )
        patiently(
            partial(self._store.set_slots, self._name, usual if slots is None else slots, unless_set=slots is None)
        )
        threading.Thread(target=Tidier(self._home, self._store).run_forever, daemon=True).start()
        print(f"The worker {self._name} has joined. Stopping it leaves its running jobs at work.", file=sys.stderr)

    def run(self) -> None:
        @self._app.task(name=TASK_NAME, bind=True)
        def start_coding_task(task: Any, job_id: object) -> None:
            """Start the job if it is still queued here, then watch it. Any number of deliveries run it once."""
            self._awaits_own_message = False
            if isinstance(job_id, str) and JOB_ID.fullmatch(job_id) and (job := self._watcher.see_through(job_id)):
                kind, fields = flower_event(job)
                with self._telling_flower, suppress(OperationalError, *OUTAGES):
                    task.send_event(kind, **fields)
            raise Ignore  # or Celery would report the task as a success, however the job ended

        @control_command(variadic="task_id")
        def revoke(state: object, task_id: str | list[str], **_: object) -> dict[str, str]:
            """Replaces Celery's own command, which cannot stop a thread: Flower's Terminate arrives here."""
            for job_id in [task_id] if isinstance(task_id, str) else task_id:
                self._store.cancel(job_id)
            return {"ok": "cancel requested"}

        @worker_ready.connect(weak=False)
        def begin(**_: object) -> None:
            warnings.simplefilter("ignore", CPendingDeprecationWarning)  # on late acknowledgement, which is off
            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, signal.SIG_DFL)  # there is nothing to wind down
            threading.Thread(target=self._report_forever, daemon=True).start()
            threading.Thread(target=ErrandDesk(self._name, self._store).run_forever, daemon=True).start()

        warnings.simplefilter("ignore", SecurityWarning)  # as root, it advises an option of Celery's that we lack
        self._app.Worker(
            hostname=self._hostname,
            queues=[queue_of(self._name)],
            pool_cls=_WatcherPool,
            concurrency=4 * MAX_SLOTS,  # made on demand; the store counts the slots, not Celery
            without_mingle=True,
            without_gossip=True,
            loglevel="WARNING",
            quiet=True,
        ).start()
        _start_afresh()

    def _report_forever(self) -> None:
        next_heartbeat, told = 0.0, None
        while True:
            try:
                if (advert := self._advertiser.current()) != told or time.monotonic() >= next_heartbeat:
                    self._store.check_format()
                    if not self._store.heartbeat(self._name, advert):
                        _start_afresh()  # which says that the name is taken
                    if self._awaits_own_message and time.monotonic() >= next_heartbeat:
                        _start_afresh()  # Redis is back, but after an outage Celery waits up to 30 s to try it
                    self._adopt()
                    next_heartbeat, told = time.monotonic() + HEARTBEAT_SECONDS, advert
                with self._telling_flower:
                    self._send_progress()
            except Refused:  # the dispatcher has been upgraded to a newer format
                _start_afresh()
            except Exception as error:
                self._awaits_own_message = False
                _log.warning("Cannot report just now: %r", error)
            time.sleep(_PROGRESS_SECONDS)

    def _adopt(self) -> None:
        """Watch the jobs of an earlier worker, and any other whose watcher is gone."""
        for job_id in self._store.held_by(self._name) - self._watcher.watched():
            self._awaits_own_message = True
            ring(self._app, Placement(job_id, self._name, self._store.get(job_id).name))

    def _send_progress(self) -> None:
        lines = {job_id: self._store.latest_line(job_id) for job_id in self._watcher.watched()}
        if lines:
            with self._app.events.default_dispatcher(hostname=self._hostname) as events:
                for job_id, line in lines.items():
                    events.send("task-progress", uuid=job_id, result=line)
