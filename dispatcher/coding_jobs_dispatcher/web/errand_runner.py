"""Which worker can look at or act on a job's files, and handing it an errand."""

import asyncio
from contextlib import suppress
from typing import Any

from coding_jobs.checkout import is_url
from coding_jobs.errands import Action, Errand, Locate, Query
from coding_jobs.errors import BY_CODE, Refused
from coding_jobs.home import Home
from coding_jobs.models import Job, Worker
from coding_jobs.store import Store
from coding_jobs.store.errands import errand_key, new_errand_id
from coding_jobs.store.web_feed import WebFeed
from coding_jobs_dispatcher.access import Caller


class Workers:
    """Those that are in contact now. Each method names one, or refuses with the reason."""

    def __init__(self, workers: list[Worker], own_machine: str) -> None:
        self.all = sorted((each for each in workers if each.healthy), key=lambda each: each.seen_seconds_ago)
        self.own_machine = own_machine

    def on(self, machine: str | None) -> str | None:
        return next((worker.name for worker in self.all if worker.machine == machine), None)

    def with_worktree(self, job: Job) -> str:
        if not (worker := self.on(job.holder if job.travels else self.own_machine)):
            raise Refused("No worker runs on the machine that has its worktree.")
        return worker

    def with_checkout(self, job: Job) -> str:
        source = job.roots[0].source
        if is_url(job.repo):
            raise Refused("It was started from a URL, so there is no checkout to merge into.")
        if job.by_member:  # nothing that a member says about a worker's disk is believed
            raise Refused("Its checkout is on its owner's machine.")
        if not (worker := self.on(source.machine if source and job.travels else self.own_machine)):
            raise Refused("No worker runs on the machine that has its checkout.")
        return worker

    def for_reading(self, job: Job) -> str:
        """Any can fetch a travelling job's last checkpoint, but only one has its target, and one its latest files."""
        if job.travels and job.workspace != "current" and self.all:
            with suppress(Refused):
                if job.ended:
                    return self.with_checkout(job)
            return self.on(job.holder) or self.all[0].name
        return self.with_worktree(job)


class ErrandRunner:
    def __init__(self, home: Home, store: Store, feed: WebFeed) -> None:
        self._home = home
        self._store = store
        self._feed = feed

    async def workers(self) -> Workers:
        return Workers(await asyncio.to_thread(self._store.workers), self._home.machine_id)

    async def send(self, caller: Caller, worker: str, task: Action | Query | Locate) -> str:
        errand_id = new_errand_id()
        errand = Errand(key=errand_key(caller.user, errand_id), user=caller.user, task=task)
        await asyncio.to_thread(self._store.send_errand, worker, errand)
        return errand_id

    async def ask(self, caller: Caller, worker: str, task: Query | Locate) -> Any:
        key, after, outcome = errand_key(caller.user, await self.send(caller, worker, task)), "0", None
        while not outcome:
            _, outcome, after = await self._feed.errand_news(key, after)
        await self._feed.forget_errand(key)
        if outcome.error:
            raise BY_CODE.get(outcome.code or "", Refused)(outcome.error)
        return outcome.value
