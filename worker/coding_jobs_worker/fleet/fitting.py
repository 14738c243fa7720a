"""Completes the plan of a job that has travelled here, with this machine's agents, logins and settings."""

import os
from typing import NamedTuple

from coding_jobs.agents import needs_of, prepare_launch
from coding_jobs.agents.environment import host_environment
from coding_jobs.confinement.choice import fit_job
from coding_jobs.credentials import AttemptsNeeds, Credentials, Needs, own_home
from coding_jobs.errors import CodingJobsError
from coding_jobs.home import Home
from coding_jobs.models import Job
from coding_jobs.plan import COMMAND_DRIVER, Brief, Fitting, Launch, Plan
from coding_jobs.settings import Settings, load_settings
from coding_jobs.transport import Transport
from coding_jobs_worker.fleet.travel import until_answered


class Fitted(NamedTuple):
    plan: Plan
    changes: dict[str, object] = {}  # to the job
    refusal: str | None = None  # with one, the plan is only good for ending the job


def _credentials(home: Home, job: Job, needs: Needs, token: str) -> Credentials:
    """Asked for at each attempt, so that a key which was changed or removed meanwhile is not used."""
    if not needs.is_own and not needs.secret_names(job.agent):
        return Credentials(needs=needs)
    asked = AttemptsNeeds(attempt_token=token, needs=needs).model_dump()
    return Credentials(**until_answered(lambda: Transport(home).request("POST", f"/jobs/{job.id}/credentials", asked)))


def fit(home: Home, job: Job, brief: Brief, token: str) -> Fitted:
    host = host_environment(os.environ)
    if job.sandbox == "strict":  # an earlier worker may have demanded it
        brief.asked_profile = "strict"
    try:
        settings = load_settings(home.config_file)
        credentials = _credentials(home, job, needs_of(job.agent, settings).under(brief.imposed), token)
        folder = own_home(home, job.owner, job.agent)
        launch = prepare_launch(job.agent, settings, os.environ, brief.passed_variables, job.model, credentials, folder)
        changes = fit_job(job, brief, launch, settings)
    except (CodingJobsError, OSError) as error:
        nothing = Launch(driver=COMMAND_DRIVER, argv=[], environment={})
        return Fitted(Plan.joined(brief, Fitting.of(job, nothing, Settings(), host)), {}, f"On {job.worker}: {error}")
    return Fitted(Plan.joined(brief, Fitting.of(job, launch, settings, host)), changes)
