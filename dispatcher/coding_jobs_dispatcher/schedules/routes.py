"""The routes under /api/v1/schedules."""

import asyncio
import os
from datetime import UTC, datetime
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Body, Depends

from coding_jobs.errors import NotFound, Refused, TooMany, Unreachable
from coding_jobs.home import Home
from coding_jobs.models import Job
from coding_jobs.schedules import Schedule, ScheduleSpec
from coding_jobs.store import Store
from coding_jobs.validation import Word
from coding_jobs.vault import Vault
from coding_jobs_dispatcher.access import Caller, Who
from coding_jobs_dispatcher.admission import Admission
from coding_jobs_dispatcher.configuration import Configuration
from coding_jobs_dispatcher.schedules import transitions
from coding_jobs_dispatcher.schedules.definition import define
from coding_jobs_dispatcher.schedules.scheduler import Scheduler

_MOST_SCHEDULES = 1000


def schedule_routes(home: Home, store: Store, configuration: Configuration) -> APIRouter:
    router = APIRouter(prefix="/schedules")
    admission, scheduler = Admission(home, store, configuration), Scheduler(home, store, configuration)
    vault = Vault(home)

    def is_seen(caller: Caller, schedule: Schedule) -> bool:
        return caller.sees(schedule.owner) and all(map(caller.is_granted, schedule.repo_names))

    async def key_of(name: str, caller: Who) -> str:
        """An admin names another user's schedule as USER:NAME."""
        key = name if ":" in name and caller.is_admin else f"{caller.user}:{name}"
        if not is_seen(caller, await asyncio.to_thread(store.schedule, key)):
            raise NotFound(f"There is no schedule {name[:64]!r}; `coding-jobs schedule list` shows the names.")
        return key

    Key = Annotated[str, Depends(key_of)]

    @router.post("", status_code=201)
    def add_schedule(spec: ScheduleSpec, caller: Who) -> Schedule:
        """Checks the job as a start would, and starts nothing."""
        schedule, job = define(home, caller, spec, configuration.current(), admission, datetime.now(UTC))
        if sum(each.owner == schedule.owner for each in store.schedules()) >= _MOST_SCHEDULES:
            raise TooMany(f"You have {_MOST_SCHEDULES:,} schedules, which is the limit; remove some.")
        if store.add_schedule(schedule, vault.seal(job.model_dump_json())):
            return schedule
        if (existing := store.schedule(schedule.key)).id == schedule.id:  # the same request again
            return existing
        raise Refused(f"There is already a schedule {spec.name}; choose another name, or remove that one first.")

    @router.get("")
    def list_schedules(caller: Who) -> list[Schedule]:
        return [schedule for schedule in store.schedules() if is_seen(caller, schedule)]

    @router.post("/{name}/pause")
    def pause_schedule(key: Key) -> Schedule:
        return store.change_schedule(key, transitions.pause)

    @router.post("/{name}/resume")
    def resume_schedule(key: Key) -> Schedule:
        """What came due during the pause is not made up for."""
        return store.change_schedule(key, partial(transitions.resume, now=datetime.now(UTC)))

    @router.post("/{name}/run", status_code=201)
    def run_schedule(key: Key, request_id: Annotated[Word | None, Body(embed=True)] = None) -> Job:
        """Start a run now, paused or not. `request_id` makes it safe to send this again."""
        request_id = request_id or os.urandom(12).hex()
        schedule = store.change_schedule(
            key, partial(transitions.run_now, request_id=request_id, now=datetime.now(UTC))
        )
        run_key = transitions.run_key(schedule, request_id)
        for run in scheduler.advance_run(schedule).runs:
            if run.key == run_key and run.error:
                raise Refused(run.error)
            if run.key == run_key and run.job_ids:
                return store.get(run.job_ids[0])
        raise Unreachable("The run has not started yet; `coding-jobs schedule list` shows when it has.")

    @router.delete("/{name}")
    def remove_schedule(key: Key) -> Schedule:
        """Its jobs stay, and an unfinished one goes on."""
        return store.remove_schedule(key)

    return router
