"""Turns a request into a schedule and the job that each of its runs starts. Nothing is stored here."""

import os
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from pydantic import BaseModel

from coding_jobs.agents import variables_for_later
from coding_jobs.checkout import is_url
from coding_jobs.errors import BadInput
from coding_jobs.home import Home
from coding_jobs.models import Job
from coding_jobs.schedules import Schedule, ScheduleSpec
from coding_jobs.settings import Settings, references_in
from coding_jobs.spec import Source
from coding_jobs_dispatcher import members
from coding_jobs_dispatcher.access import Caller
from coding_jobs_dispatcher.admission import Admission
from coding_jobs_dispatcher.schedules.timing import next_due, parse_timing


class ScheduledJob(BaseModel):
    """Kept sealed."""

    options: dict[str, Any]
    environment: dict[str, str]
    submitter: dict[str, Any]
    owner: str
    token_id: str  # a run is refused once this is revoked
    sources: list[Source] | None = None  # set if the dispatcher has no checkout to look at; empty for a URL


def define(
    home: Home, caller: Caller, spec: ScheduleSpec, settings: Settings, admission: Admission, now: datetime
) -> tuple[Schedule, ScheduledJob]:
    timing, job, given = parse_timing(spec, now), spec.job, spec.job.submitter
    if job.key:
        raise BadInput("Each run of a schedule gets a key of its own; leave out the key.")
    if job.branch and not timing.at:
        raise BadInput("Each run needs a branch of its own; leave out --branch, or name one worktree with --worktree.")
    environment = (os.environ if caller.is_admin else {}) if given.environment is None else given.environment
    environment = dict(environment) if given.machine or not caller.is_admin else _needed(settings, environment, job.env)
    # Tried with only what is kept, and unattended, as every run will be.
    submitter = given.model_copy(update={"environment": environment, "attended": False})
    planned = admission.rehearse(caller, job.model_copy(update={"submitter": submitter}))
    options = job.model_dump(exclude={"submitter"}, exclude_defaults=True)
    options |= spec.place.model_dump(exclude_defaults=True)
    # Whole ids, since the start of one may not stay unique.
    options |= {"name": job.name or spec.name, "after": planned.after, "worktree": job.worktree and planned.worktree_id}
    sources = _sources_elsewhere(home, caller, spec, planned)
    schedule = Schedule(
        **dict(timing),
        id=f"{planned.owner}:{given.request_id or os.urandom(12).hex()}",
        owner=planned.owner,
        repo_names=[root.source.names if root.source else [] for root in planned.roots],
        name=spec.name,
        task=planned.name,
        repo=planned.repo,
        follows=_follows(options, planned, sources),
        origin=planned.origin,
        notify=job.notify if caller.is_admin else planned.notify,
        warnings=planned.warnings,
        next_run_at=next_due(timing, now),
    )
    lasting = given.model_dump(
        include={
            "origin",
            "confined",
            *(() if sources is None else ("machine", "repo_roles", "user_roles", "deny_rules")),
        }
    )
    return schedule, ScheduledJob(
        options=options,
        environment=environment,
        submitter=lasting,
        owner=planned.owner,
        token_id=caller.token_id,
        sources=sources,
    )


def _sources_elsewhere(home: Home, caller: Caller, spec: ScheduleSpec, planned: Job) -> list[Source] | None:
    """None if each run can read a checkout on this machine, as a client would."""
    given = spec.job.submitter
    if not planned.travels or (caller.is_admin and given.machine in (None, home.machine_id)):
        return None
    if spec.place.dirty or planned.workspace == "current":
        raise BadInput(
            "The dispatcher cannot look at files on your machine; commit them, and leave out --dirty or current."
        )
    if is_url(planned.repo) and not planned.roots[1:] and not spec.job.worktree:
        if not caller.is_admin:
            members.check_url(caller, planned.repo)
        return []
    return given.sources


def _needed(settings: Settings, environment: Mapping[str, str], passed: list[str]) -> dict[str, str]:
    names = [*passed, *(f"CODING_JOBS_{setting.upper()}" for setting in Settings.model_fields)]
    channels = [text for channel in settings.notify.values() for text in channel.texts().values()]
    names += [name for text in channels for name in references_in(text)]
    named = {name: environment[name] for name in names if name in environment}
    return variables_for_later(settings, environment) | named


def _follows(options: Mapping[str, Any], planned: Job, sources: list[Source] | None) -> str:
    if options["worktree"] or planned.resumed_from:
        return f"the worktree {planned.worktree_id}"
    if planned.after:
        return f"the result of {', '.join(planned.after)}"
    if options.get("dirty") or planned.workspace == "current":
        return "the files as they are then"
    ref = str(options.get("base") or "HEAD").removeprefix("refs/heads/")
    if not sources:
        return ref
    if ref != sources[0].checked_out:
        return f"the commit {planned.base[:10]}"
    return f"{ref} as a job started from it last sent it (now {planned.base[:10]})"
