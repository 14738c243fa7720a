"""A running job's line to the outside: it hears orders, and holds the decision to stop."""

import asyncio
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from coding_jobs.models import Order
from coding_jobs.plan import Plan
from coding_jobs.store import OUTAGES, Store
from coding_jobs.store.connection import LONGEST_BLOCK
from coding_jobs_worker.inbox import Inbox
from coding_jobs_worker.progress import Progress
from coding_jobs_worker.requests import Requests
from coding_jobs_worker.verdict import CANCELLED, MOVED, Verdict

_DETACHED = Verdict(
    "cancelled", "detached", "`coding-jobs run` went away, and full permissions last only while it stays."
)
_RUNNER_STOPPED = Verdict("orphaned", "runner_stopped", "The job's runner was told to stop, as at a shutdown.")
_SHUT_DOWN = Verdict("queued", "runner_stopped", "its runner was told to stop, as at a shutdown")
_PRESENCE_CHECK_SECONDS = 0.5


class Control:
    def __init__(self, store: Store, token: str, plan: Plan, progress: Progress) -> None:
        self._store = store
        self._job = job = progress.job
        self._loop = asyncio.get_running_loop()
        self._needs_presence = job.permission_level == "full"
        self.stopped: asyncio.Future[Verdict] = self._loop.create_future()
        self.checkpoint_orders: asyncio.Queue[str] = asyncio.Queue()
        self.inbox = Inbox(progress, partial(store.close_steering, job.id, token))
        self.requests = Requests(plan, progress, self.inbox, self.stop, partial(store.slot_is_wanted, job.worker or ""))
        self._loop.add_signal_handler(signal.SIGTERM, self.stop, _SHUT_DOWN if job.failover else _RUNNER_STOPPED)
        if self._needs_presence and not store.is_attended(job.id):
            self.stop(_DETACHED)
        threading.Thread(target=self._listen_forever, daemon=True).start()

    def stop(self, verdict: Verdict) -> None:
        """The first reason counts."""
        if not self.stopped.done():
            self.stopped.set_result(verdict)

    def _obey(self, order: Order) -> None:
        if order.kind == "cancel":
            return self.stop(CANCELLED)
        if not order.is_for_agent:
            if order.attempt != len(self._job.attempts):
                return None
            return self.stop(MOVED) if order.kind == "move" else self.checkpoint_orders.put_nowait(order.id)
        self.inbox.receive(order)
        return self.requests.receive(order) if order.kind == "answer" else None

    def _in_loop(self, action: Callable[[], None]) -> None:
        with suppress(RuntimeError):  # the loop has closed: the attempt is over
            self._loop.call_soon_threadsafe(action)

    def _listen_forever(self) -> None:
        position, seconds = "0", _PRESENCE_CHECK_SECONDS if self._needs_presence else LONGEST_BLOCK
        while True:
            try:
                if self._needs_presence and not self._store.is_attended(self._job.id):
                    self._in_loop(partial(self.stop, _DETACHED))
                for entry_id, order in self._store.wait_for_orders(self._job.id, position, seconds):
                    position = entry_id
                    self._in_loop(partial(self._obey, order))
            except OUTAGES:
                if self._needs_presence:  # nobody can watch or cancel the job now
                    self._in_loop(partial(self.stop, _DETACHED))
                time.sleep(0.2)
