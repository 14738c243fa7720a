"""Turns a request into a schedule and the job that each of its runs starts. Nothing is stored here."""

import os
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from pydantic import BaseModel

from coding_jobs.agents import variables_for_later
from coding_jobs.errors import BadInput
from coding_jobs.models import Job
from coding_jobs.schedules import Schedule, ScheduleSpec
from coding_jobs.settings import Settings, variables_in
from coding_jobs_dispatcher.admission import Admission
from coding_jobs_dispatcher.schedules.timing import next_due, parse_timing


class ScheduledJob(BaseModel):
    """Kept sealed."""

    options: dict[str, Any]
    environment: dict[str, str]
    submitter: dict[str, Any]


def define(
    spec: ScheduleSpec, settings: Settings, admission: Admission, now: datetime
) -> tuple[Schedule, ScheduledJob]:
    timing, job, caller = parse_timing(spec, now), spec.job, spec.job.submitter
    if job.key:
        raise BadInput("Each run of a schedule gets a key of its own; leave out the key.")
    if job.branch and not timing.at:
        raise BadInput("Each run needs a branch of its own; leave out --branch, or name one worktree with --worktree.")
    environment = _needed(settings, os.environ if caller.environment is None else caller.environment, job.env)
    # Tried with only what is kept, and unattended, as every run will be.
    submitter = caller.model_copy(update={"environment": environment, "attended": False})
    planned = admission.rehearse(job.model_copy(update={"submitter": submitter}))
    options = job.model_dump(exclude={"submitter"}, exclude_defaults=True)
    options |= spec.place.model_dump(exclude_defaults=True)
    # Whole ids, since the start of one may not stay unique.
    options |= {"name": job.name or spec.name, "after": planned.after, "worktree": job.worktree and planned.worktree_id}
    schedule = Schedule(
        **dict(timing),
        id=caller.request_id or os.urandom(12).hex(),
        name=spec.name,
        task=planned.name,
        repo=planned.repo,
        follows=_follows(options, planned),
        origin=planned.origin,
        notify=job.notify,
        warnings=planned.warnings,
        next_run_at=next_due(timing, now),
    )
    lasting = caller.model_dump(include={"origin", "confined"})
    return schedule, ScheduledJob(options=options, environment=environment, submitter=lasting)


def _needed(settings: Settings, environment: Mapping[str, str], passed: list[str]) -> dict[str, str]:
    names = [*passed, *(f"CODING_JOBS_{setting.upper()}" for setting in Settings.model_fields)]
    channels = [text for channel in settings.notify.values() for text in channel.texts().values()]
    names += [name for text in channels for name in variables_in(text)]
    named = {name: environment[name] for name in names if name in environment}
    return variables_for_later(settings, environment) | named


def _follows(options: Mapping[str, Any], planned: Job) -> str:
    if options["worktree"] or planned.resumed_from:
        return f"the worktree {planned.worktree_id}"
    if planned.after:
        return f"the result of {', '.join(planned.after)}"
    if options.get("dirty") or planned.workspace == "current":
        return "the files as they are then"
    return str(options.get("base") or "HEAD").removeprefix("refs/heads/")
