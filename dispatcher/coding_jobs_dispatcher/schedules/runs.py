"""Takes an open run one step further: gets its job submitted, or finds out how that ended."""

import os
import signal
import subprocess
import sys

from coding_jobs.agents.environment import host_environment
from coding_jobs.checkout import is_url
from coding_jobs.config.packages import REPO_SETTINGS_FILE
from coding_jobs.errors import CodingJobsError, Refused, Unreachable
from coding_jobs.home import Home
from coding_jobs.schedules import Run, RunStatus, Schedule
from coding_jobs.sources import RESOLVED_OPTIONS
from coding_jobs.spec import JobSpec, Package, Source, Submitter
from coding_jobs.store import Store
from coding_jobs.text import one_line
from coding_jobs.vault import Vault
from coding_jobs_dispatcher.access import Caller, caller_with
from coding_jobs_dispatcher.admission import Admission
from coding_jobs_dispatcher.fleet.repositories import Repository
from coding_jobs_dispatcher.schedules.definition import ScheduledJob

_FIRING_SECONDS = 100  # less than a client waits for the answer to `schedule run`


def progress(home: Home, store: Store, admission: Admission, schedule: Schedule, run: Run) -> Run:
    """Safe to repeat after a crash at any point, since the job is looked up by the run's key."""
    if run.status == "unfinished":
        return _outcome(store, run)
    error = None if _jobs_of(store, schedule, run) else _fire(home, store, admission, schedule, run)
    if job_ids := _jobs_of(store, schedule, run):
        return run.model_copy(update={"status": "unfinished", "job_ids": job_ids})
    return run.model_copy(update={"status": "refused", "error": one_line(error, 1000)}) if error else run


def _jobs_of(store: Store, schedule: Schedule, run: Run) -> list[str]:
    if not (job_id := store.started_with(schedule.owner, [(run.key, None)])[0]):
        return []
    return [other for job in store.get_all([job_id]) for other in job.candidates] or [job_id]


def _follow(repository: Repository, source: Source, branch: str) -> None:
    """Moves the source on to the branch's tip."""
    then, source.base = source.base, repository.tip(branch) or source.base
    if repository.file(then, ".gitmodules") != repository.file(source.base, ".gitmodules"):
        raise Refused(f"The submodules of {branch} have changed; remove the schedule and add it again.")
    holders: list[Source | Package] = [source, *source.packages]
    for holder in holders:
        file = REPO_SETTINGS_FILE if holder is source else f"{holder.folder}/{REPO_SETTINGS_FILE}"
        if (settings := repository.file(source.base, file)) != repository.file(then, file):
            holder.settings = (settings or "").removeprefix("\ufeff")


def _start_from_what_was_sent(home: Home, admission: Admission, caller: Caller, job: ScheduledJob, repo: str) -> None:
    assert job.sources is not None
    options = {name: value for name, value in job.options.items() if name not in RESOLVED_OPTIONS}
    ref = job.options.get("base")
    for source in job.sources:
        if source.id and source.checked_out and (ref or "").removeprefix("refs/heads/") == source.checked_out:
            _follow(Repository(home, job.owner, source.id), source, source.checked_out)
    if not job.sources and is_url(repo):
        options |= {"repo": repo, "base": ref}
        job.submitter.pop("machine", None)  # the copy that is fetched is this machine's
    submitter = Submitter(**job.submitter, environment=job.environment, sources=job.sources, owner=job.owner)
    admission.start(caller, JobSpec(**options, submitter=submitter))


def _fire(home: Home, store: Store, admission: Admission, schedule: Schedule, run: Run) -> str | None:
    """Why the job was refused. None also if it is worth trying again."""
    if not (sealed := store.scheduled_job(schedule.id)):
        return None
    try:
        job = ScheduledJob.model_validate_json(Vault(home).open(sealed))
    except Refused:
        return "The schedule was stored with another vault-key file; restore that, or add the schedule again."
    job.options["key"] = run.key
    if not (caller := caller_with(store, job.token_id)):
        return "The token that the schedule was added with is revoked; add it again."
    if job.sources is not None:
        try:
            _start_from_what_was_sent(home, admission, caller, job, schedule.repo)
        except CodingJobsError as error:
            return None if isinstance(error, Unreachable) else str(error)
        return None
    job.environment = job.environment if "PATH" in job.environment else host_environment(os.environ) | job.environment
    argv, pipe = [sys.executable, "-P", "-m", "coding_jobs.firing"], subprocess.PIPE
    with subprocess.Popen(argv, cwd="/", stdin=pipe, stderr=pipe, process_group=0) as firing:
        try:
            _, complaint = firing.communicate(job.model_dump_json().encode(), _FIRING_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(firing.pid, signal.SIGKILL)
            return f"git did not answer within {_FIRING_SECONDS} seconds; check that {schedule.repo} can be read."
    if firing.returncode <= 0 or firing.returncode == os.EX_TEMPFAIL:
        return None
    return complaint.decode(errors="replace").strip().rpartition("\n")[2] or "The job could not be submitted."


def _outcome(store: Store, run: Run) -> Run:
    if store.unfinished(run.job_ids):
        return run
    jobs = [job for job in store.get_all(run.job_ids) if job.status != "cancelled"]
    status: RunStatus = "failed" if jobs else "cancelled"
    if any(job.status == "succeeded" for job in jobs):
        status = "succeeded"
    return run.model_copy(update={"status": status})
