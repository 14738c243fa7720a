"""A runner's side: taking a spare for its job, and ordering the next."""

import asyncio
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from coding_jobs.errors import BadInput, CodingJobsError
from coding_jobs.git import creation
from coding_jobs.home import Home
from coding_jobs.plan import Plan
from coding_jobs.settings import load_settings
from coding_jobs.text import one_line
from coding_jobs.workspace.spare_contents import adapt
from coding_jobs.workspace.spares import Ready, Spare, Spares
from coding_jobs.workspace.workspace import Workspace
from coding_jobs_worker.checks.setup import may_run_checks
from coding_jobs_worker.progress import Progress
from coding_jobs_worker.spares.orders import Order, environment_of, fit_of

_SLOW_SECONDS = 0.5


class SpareUse:
    def __init__(self, home: Home, plan: Plan, progress: Progress) -> None:
        self._home = home
        self._plan = plan
        self._progress = progress
        self._job = progress.job
        self._spares = Spares(home)
        self._slow_at: float | None = None  # unset for a job that needs no new worktree

    def prepare(self, workspace: Workspace) -> None:
        """From a spare if one fits."""
        prepare = partial(creation.prepare, workspace, partial(self._progress.say, "note"), self._progress.warn)
        if not workspace.is_new:
            return prepare()
        self._slow_at = time.monotonic() + _SLOW_SECONDS
        for spare in self._candidates():
            with self._spares.holding(spare) as is_ours:
                if is_ours and (ready := self._spares.ready(spare)) and self._adapt(spare, ready, workspace):
                    prepare(spare.id)
                    self._spares.hand_over(spare, self._job.worktree_id)
                    self._slow_at -= ready.seconds
                    return None
        return prepare()

    @contextmanager
    def ordering_if_slow(self) -> Iterator[None]:
        """Around setup. The order goes out as soon as it is slow, so that the very next job can have a spare."""
        # Full permissions last only as long as someone attends the job.
        if self._slow_at is None or self._job.permission_level == "full":
            yield
        elif (delay := self._slow_at - time.monotonic()) <= 0:
            self._order()
            yield
        else:
            timer = asyncio.get_running_loop().call_later(delay, self._order)
            try:
                yield
            finally:
                timer.cancel()

    def _candidates(self) -> list[Spare]:
        if found := [spare for spare in self._spares.all() if self._spares.ready(spare) and not spare.has_expired]:
            with suppress(BadInput):
                if load_settings(self._home.config_file).spares:
                    fit = fit_of(self._job, self._plan)
                    return [spare for spare in reversed(found) if spare.fit == fit]
        return []

    def _adapt(self, spare: Spare, ready: Ready, workspace: Workspace) -> bool:
        if ready.is_set_up and not may_run_checks(self._job, self._plan):
            return False
        self._spares.withdraw(spare)
        files = Workspace(self._home, spare.job, self._plan.host_environment)
        try:
            undone = adapt(files, ready, workspace, spare.environment == environment_of(self._job, self._plan))
        except (CodingJobsError, OSError) as error:
            self._progress.say("note", f"passed over the spare worktree {spare.id}: {one_line(str(error), 200)}")
            return False
        setup = f"; setup runs again, since {undone}" if undone else ", which is set up" if ready.is_set_up else ""
        self._progress.say("note", f"took the spare worktree {spare.id}{setup}", {"spare": spare.id})
        return True

    def _order(self) -> None:
        """A worker that is away or busy misses it, and the next slow job orders again."""
        with socket.socket(socket.AF_UNIX) as worker, suppress(OSError):
            worker.setblocking(False)
            worker.connect(str(self._home.spare_orders(self._job.attempts[-1].worker)))
            worker.sendall(Order.like(self._job, self._plan).model_dump_json().encode())
