"""allow."""

import os
import sys
from typing import Annotated

import typer

from coding_jobs.api import Api, Json
from coding_jobs.confinement.opening import add_to_config, is_open, reason_for_care
from coding_jobs.errors import Refused
from coding_jobs.home import Home
from coding_jobs.models import Blocked
from coding_jobs.settings import load_settings
from coding_jobs.states import ENDINGS
from coding_jobs.text import printable
from coding_jobs_cli.arguments import AsJson, JobId
from coding_jobs_cli.output import hint, say, say_json, tell
from coding_jobs_cli.stack import connect

_VERBS = {"allowed_hosts": "reach", "readable": "read", "writable": "write in"}


def allow(
    job_id: JobId,
    yes: Annotated[bool, typer.Option("--yes", help="Add all of it without asking, apart from credentials.")] = False,
    resume: Annotated[bool, typer.Option("--resume", help="Then resume the job without asking.")] = False,
    as_json: AsJson = False,
) -> None:
    api, home = connect(), Home.locate()
    job = api.show(job_id)
    settings = load_settings(home.config_file)
    blocked = [Blocked(**each) for each in job["blocked"]]
    wanted = [each for each in blocked if not is_open(each, job["repo"], settings)]
    tell("\n".join(f"denied: {line}" for line in job["denied"]) or f"{job['id']} was denied nothing.")
    if wanted:
        _require_ours(job, home)
        if not yes and not sys.stdin.isatty():
            raise Refused("Nothing is added without your word; run this in a terminal, or pass --yes.")
    elif job["denied"]:
        tell("config.toml allows that already." if blocked else "No entry in a repository's table allows any of that.")
    added = [each for each in wanted if _is_confirmed(each, home, yes)]
    if added:
        tell(f"Added to {add_to_config(home.config_file, job['repo'], added)} in {home.config_file}.")
    opened = [each for each in blocked if each in added or each not in wanted]
    resumed = _offer_to_resume(api, job, opened, resume, may_ask=not yes) if opened else None
    if as_json:
        say_json({"added": [each.model_dump() for each in added], "resumed": resumed})
    elif resumed:
        say(resumed["id"])


def _require_ours(job: Json, home: Home) -> None:
    if job["by_member"]:
        raise Refused("A member's job gets only what its worker's config.toml opens for all; ask the operator.")
    if job["attempts"] and job["attempts"][-1]["machine"] != home.machine_id:
        raise Refused(f"{job['id']} ran on {job['worker']}, whose config.toml counts; run this command there.")


def _is_confirmed(blocked: Blocked, home: Home, yes: bool) -> bool:
    """The list comes from the job's output, so an agent can put anything on it."""
    what, care = f"{_VERBS[blocked.setting]} {printable(blocked.entry)}", reason_for_care(blocked, home, os.environ)
    if yes and care:
        tell(f"Not added: {what}, since {care}.")
    if yes:
        return not care
    return typer.confirm(f"Let this repository's jobs {what}{f', although {care}' if care else ''}?", err=True)


def _offer_to_resume(api: Api, job: Json, opened: list[Blocked], resume: bool, may_ask: bool) -> Json | None:
    if job["status"] not in ENDINGS:
        tell(f"{job['id']} keeps what it started with; cancel and resume it to give it this.")
        return None
    if not resume and not (may_ask and sys.stdin.isatty() and typer.confirm(f"Resume {job['id']}?", True, err=True)):
        hint(f"Go on with: coding-jobs resume {job['id']}")
        return None
    rights = "; ".join(f"{_VERBS[each.setting]} {each.entry}" for each in opened)
    prompt = f"You may now {rights}. Do what that kept you from, and go on with the task."
    return api.resume(job["id"], {"prompt": prompt} if job["steerable"] else {})
