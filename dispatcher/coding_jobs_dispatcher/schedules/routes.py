"""The routes under /api/v1/schedules."""

import os
from datetime import UTC, datetime
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Body

from coding_jobs.errors import Refused, Unreachable
from coding_jobs.home import Home
from coding_jobs.models import Job
from coding_jobs.schedules import Schedule, ScheduleSpec
from coding_jobs.store import Store
from coding_jobs.validation import Word
from coding_jobs.vault import Vault
from coding_jobs_dispatcher.admission import Admission
from coding_jobs_dispatcher.configuration import Configuration
from coding_jobs_dispatcher.schedules import transitions
from coding_jobs_dispatcher.schedules.definition import define
from coding_jobs_dispatcher.schedules.scheduler import Scheduler


def schedule_routes(home: Home, store: Store, configuration: Configuration) -> APIRouter:
    router = APIRouter(prefix="/schedules")
    admission, scheduler = Admission(home, store, configuration), Scheduler(home, store, configuration)
    vault = Vault(home)

    @router.post("", status_code=201)
    def add_schedule(spec: ScheduleSpec) -> Schedule:
        """Checks the job as a start would, and starts nothing."""
        schedule, job = define(spec, configuration.current(), admission, datetime.now(UTC))
        if store.add_schedule(schedule, vault.seal(job.model_dump_json())):
            return schedule
        if (existing := store.schedule(spec.name)).id == schedule.id:  # the same request again
            return existing
        raise Refused(f"There is already a schedule {spec.name}; choose another name, or remove that one first.")

    @router.get("")
    def list_schedules() -> list[Schedule]:
        return store.schedules()

    @router.post("/{name}/pause")
    def pause_schedule(name: str) -> Schedule:
        return store.change_schedule(name, transitions.pause)

    @router.post("/{name}/resume")
    def resume_schedule(name: str) -> Schedule:
        """What came due during the pause is not made up for."""
        return store.change_schedule(name, partial(transitions.resume, now=datetime.now(UTC)))

    @router.post("/{name}/run", status_code=201)
    def run_schedule(name: str, request_id: Annotated[Word | None, Body(embed=True)] = None) -> Job:
        """Start a run now, paused or not. `request_id` makes it safe to send this again."""
        request_id = request_id or os.urandom(12).hex()
        schedule = store.change_schedule(
            name, partial(transitions.run_now, request_id=request_id, now=datetime.now(UTC))
        )
        key = transitions.run_key(schedule, request_id)
        for run in scheduler.advance_run(schedule).runs:
            if run.key == key and run.error:
                raise Refused(run.error)
            if run.key == key and run.job_ids:
                return store.get(run.job_ids[0])
        raise Unreachable("The run has not started yet; `coding-jobs schedule list` shows when it has.")

    @router.delete("/{name}")
    def remove_schedule(name: str) -> Schedule:
        """Its jobs stay, and an unfinished one goes on."""
        return store.remove_schedule(name)

    return router
