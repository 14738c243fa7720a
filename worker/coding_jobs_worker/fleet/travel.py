"""Brings a job's code and session to this machine, and gets them to the dispatcher before the record names them."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from os import fsencode
from typing import IO
from zlib import crc32

from redis import RedisError

from coding_jobs.errors import CodingJobsError, Full, NotFound, Unreachable
from coding_jobs.exchange.places import localize
from coding_jobs.exchange.remote import Remote
from coding_jobs.exchange.work import fetch_work, send_work, take_in, tips
from coding_jobs.git import GitError
from coding_jobs.home import Home
from coding_jobs.models import Changes, Job, Root
from coding_jobs.plan import Plan
from coding_jobs.store import OUTAGES, Store
from coding_jobs.transport import Transport
from coding_jobs.workspace.workspace import Workspace, count_changes
from coding_jobs_worker.debris import clear_debris
from coding_jobs_worker.fleet.branches import claim_branches
from coding_jobs_worker.fleet.late_work import clear_out, keep_late_work, mark_unsent, try_to_occupy, unsent_mark
from coding_jobs_worker.fleet.log_sender import LogSender
from coding_jobs_worker.progress import Progress
from coding_jobs_worker.recorder import Recorder
from coding_jobs_worker.sessions import pack_session, unpack_session
from coding_jobs_worker.verdict import LOST, Stop

_RECORD_PATIENCE = 5


def until_answered[Value](call: Callable[[], Value], give_up: Callable[[], bool] = lambda: False) -> Value:
    while True:
        try:
            return call()
        except Unreachable, RedisError:
            if give_up():
                raise
            time.sleep(0.3)


class Travel:
    def __init__(self, home: Home, store: Store, plan: Plan, progress: Progress, recorder: Recorder) -> None:
        self._home = home
        self._store = store
        self._plan = plan
        self._progress = progress
        self._recorder = recorder
        self._job = job = progress.job
        self._transport = Transport(home)
        self._remote = Remote(self._transport, job.owner, partial(progress.say, "note"), plan.host_environment)
        self._log = LogSender(self._transport, job.id, recorder)
        self._has_commits = job.workspace != "current"
        self._lock: IO[str] | None = None
        self._sent = tips(job.roots)
        self._has_waited_for_room = False
        if job.session_holder not in (None, home.machine_id):  # what the agent heard after the copy, it hears again
            job.orders_delivered = job.orders_in_copy

    def occupy(self, is_stopped: Callable[[], bool] = lambda: False) -> None:
        # Jobs in the user's own checkout each have a worktree id of their own, but share the folder.
        place = self._job.worktree_id if self._has_commits else f"checkout-{crc32(fsencode(self._job.repo)):08x}"
        while not self._lock and not is_stopped():
            if not (lock := try_to_occupy(self._home, place)):
                time.sleep(0.05)
            self._lock = lock
        if self._lock:
            clear_out(self._home, self._job.worktree_id)
            clear_debris(self._home, self._job)

    def bring_code(self, dependencies: list[Job], is_stopped: Callable[[], bool]) -> list[Job]:
        """Returns the dependencies as they are on this machine."""
        job, environment = self._job, self._plan.host_environment
        self.occupy(is_stopped)
        if not self._lock:
            raise Unreachable("An earlier runner is still in the worktree.")
        dependencies = [localize(each, self._home, job) for each in dependencies if each.commit]

        def bring() -> None:
            if job.holder != self._home.machine_id:
                keep_late_work(self._home, self._store, job.worktree_id, environment)
            for dependency in dependencies:
                fetch_work(self._remote, dependency)
            claim_branches(self._home, self._store, job, environment)
            take_in(self._remote, job, environment)

        if self._has_commits:
            self._transfer(bring, is_stopped)
        return dependencies

    def settle_in(self, roots: list[Root], is_stopped: Callable[[], bool]) -> dict[str, object]:
        """Once the worktree is there. Returns changes to the job."""
        job, here = self._job.model_copy(update={"roots": roots}), self._home.machine_id
        if self._has_commits:
            mark_unsent(self._home, job)
            self._transfer(partial(self._send_code, roots), is_stopped)  # a base merged from dependencies
        if job.session_copy and job.session_holder != here:
            archive = self._home.job_logs / f"{job.id}.session"
            with suppress(NotFound):  # then the agent gets a recap
                download = partial(self._transport.download, f"/jobs/{job.session_copy}", archive)
                self._transfer(download, is_stopped)
                unpack_session(self._home, job, self._plan, archive)
                archive.unlink()
        return {"holder": here, "session_holder": here}

    async def until_on_record(self, is_stopped: Callable[[], bool]) -> None:
        """No agent starts in a worktree that the record does not know of, or for a job that was given up meanwhile."""
        while not is_stopped() and not await asyncio.to_thread(self._recorder.flush, 0.1):
            pass
        if self._recorder.lost_the_job:
            raise Stop(LOST)

    def send(self, roots: list[Root]) -> dict[str, object]:
        """Waits for the dispatcher, however long. Returns changes to the job."""
        self._transfer(partial(self._send_code, roots))
        try:
            return until_answered(self._send_session)
        except (CodingJobsError, OSError) as error:
            self._progress.warn(f"The session stays on {self._job.worker}, so elsewhere a resume gets a recap: {error}")
            return {"session_copy": None}

    async def send_snapshot(self, **data: object) -> None:
        """While the agent works, and without touching its index or branch. A failure is left to the next one."""

        def snapshot() -> dict[str, object]:
            changes = self._send_session()  # first, so that the conversation never tells of work that the files lack
            workspace, size = Workspace(self._home, self._job, self._plan.host_environment), Changes()
            for root in workspace.roots if self._has_commits else []:
                repository, latest = workspace.repository(root), workspace.latest(root)
                if repository.resolve(f"{latest}^{{tree}}") != repository.resolve(f"{tips([root])[0]}^{{tree}}"):
                    root.commit = latest
                size += count_changes(repository, root.base, root.commit or root.base)
            self._send_code(workspace.roots)
            return {**changes, "roots": workspace.roots, "changes": size}

        changes: dict[str, object] = {}
        with suppress(CodingJobsError, OSError):
            changes = await asyncio.to_thread(snapshot)
        life = self._progress.last_sign_of_life
        self._progress.say("note", "", {**data, "checkpoint": bool(changes)}, **changes, attempts=self._job.attempts)
        self._progress.last_sign_of_life = life  # it is no sign of the agent's
        saved = self._job.model_copy()
        if changes and self._has_commits and await asyncio.to_thread(self._recorder.flush, _RECORD_PATIENCE):
            with suppress(OSError):
                if not self._recorder.lost_the_job:
                    mark_unsent(self._home, saved)

    def send_log(self) -> None:
        self._recorder.flush(None)
        self._transfer(self._log.catch_up)

    def leave(self, is_saved: bool) -> None:
        """After the attempt's last event. `is_saved`: the record has all that is in the worktree."""
        self._recorder.flush(None)
        with suppress(Unreachable, Full):
            self._log.catch_up()
        if self._lock and (self._recorder.lost_the_job or not is_saved):
            with suppress(CodingJobsError, *OUTAGES):  # the mark stays, and the worker tries again
                keep_late_work(self._home, self._store, self._job.worktree_id, self._plan.host_environment)
        elif self._lock:
            unsent_mark(self._home, self._job.worktree_id).unlink(missing_ok=True)

    def _transfer[Value](self, call: Callable[[], Value], give_up: Callable[[], bool] = lambda: False) -> Value:
        """It also waits for room on the dispatcher's disk."""

        def attempt() -> Value:
            try:
                try:
                    return call()
                except GitError:
                    self._transport.request("GET", "/room")  # which fails too, if the dispatcher is the cause
                    raise
            except Full as error:
                if not self._has_waited_for_room:
                    self._progress.say("note", f"waiting: {error}")
                self._has_waited_for_room = True
                raise Unreachable(str(error)) from None

        return until_answered(attempt, give_up)

    def _send_code(self, roots: list[Root]) -> None:
        if self._has_commits and (commits := tips(roots)) != self._sent:
            send_work(self._remote, roots, commits)
            self._sent = commits

    def _send_session(self) -> dict[str, object]:
        job, name = self._job, f"{self._recorder.seq:016x}"
        archive, heard = self._home.job_logs / f"{job.id}.{name}", job.orders_delivered
        try:
            if not job.session_id or not pack_session(self._home, job, self._plan, archive):
                return {}
            self._transport.request("PUT", f"/jobs/{job.id}/sessions/{name}", archive, {"attempt": len(job.attempts)})
        finally:
            archive.unlink(missing_ok=True)
        return {"session_copy": f"{job.id}/sessions/{name}", "orders_in_copy": heard}
