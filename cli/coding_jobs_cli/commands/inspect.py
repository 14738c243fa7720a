"""list and show."""

from typing import Annotated

import typer

from coding_jobs.api import Api, Json
from coding_jobs_cli.arguments import AsJson, JobId
from coding_jobs_cli.details import job_details
from coding_jobs_cli.output import hint, say_json
from coding_jobs_cli.render import candidate_table, job_table
from coding_jobs_cli.stack import connect
from coding_jobs_cli.tree import as_tree
lazy from coding_jobs.landing.review_table import as_it_stands


def list_jobs(
    status: Annotated[list[str] | None, typer.Option(metavar="S", help="Only this state. Can be repeated.")] = None,
    limit: Annotated[int, typer.Option(metavar="N", min=1, help="At most this many jobs.")] = 50,
    as_json: AsJson = False,
) -> None:
    statuses = [word.strip().lower() for words in status or [] for word in words.split(",")]
    jobs = list(connect().jobs(statuses, limit))
    if as_json:
        say_json(jobs)
    elif jobs:
        print(job_table(as_tree(jobs)))
    else:
        hint("No such jobs." if statuses else 'No jobs yet. Start one with: coding-jobs start "Fix the failing test"')


def _what_would_land(api: Api, job: Json) -> Json:
    """The record is as of the job's end, and the target and the worktree may have changed since."""
    if not (job["finished_at"] and job["worktree_path"]) or job["workspace"] == "current" or job["merged"]:
        return {}
    if api.worktree(job["id"])["id"] != job["id"]:
        return {}
    return as_it_stands(api, api.transport.home, job)


def show(job_id: JobId, as_json: AsJson = False) -> None:
    api = connect()
    job = api.show(job_id)
    if as_json:
        say_json(job | {"is_edited": _what_would_land(api, job).get("is_edited", False)} if job["verify"] else job)
    else:
        print(job_details(job | _what_would_land(api, job)))
        if job["children"]:
            print("", job_table(as_tree([job, *api.look_up(job["children"])])), sep="\n")
        if job["candidates"]:
            print("", candidate_table(api.look_up(job["candidates"])), sep="\n")
