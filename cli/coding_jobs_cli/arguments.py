"""Arguments and options that several commands share."""

from typing import Annotated

import typer

from coding_jobs.errors import CodingJobsError
from coding_jobs.text import one_line
from coding_jobs_cli.stack import connect_if_running


def _complete_job_id(incomplete: str) -> list[tuple[str, str]]:
    try:
        jobs = list(connect_if_running().jobs(limit=100))
    except CodingJobsError:
        return []
    return [(job["id"], one_line(job["name"], 60)) for job in jobs if job["id"].startswith(incomplete)]


_ID_HELP = "A job's id, or any unique start of it."
JobId = Annotated[str, typer.Argument(metavar="ID", help=_ID_HELP, autocompletion=_complete_job_id)]
JobIds = Annotated[list[str], typer.Argument(metavar="ID...", help=_ID_HELP, autocompletion=_complete_job_id)]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Into = Annotated[str | None, typer.Option(metavar="BRANCH", help="Default: the job's target.")]
