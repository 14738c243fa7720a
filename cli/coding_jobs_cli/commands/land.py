"""review and open."""

import os
import signal
import subprocess
import sys
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from coding_jobs.agents import CLIS, find_program
from coding_jobs.errors import Refused
from coding_jobs.evidence import describe_verification
from coding_jobs.git import is_harmless_variable
from coding_jobs.home import Home
from coding_jobs.landing import clean_up
from coding_jobs.landing.results import hold
from coding_jobs.landing.review_table import findings_as_json, remarks
from coding_jobs.ranking import candidates_together
from coding_jobs.settings import load_settings
from coding_jobs.text import one_line
from coding_jobs_cli import render
from coding_jobs_cli.arguments import AsJson, JobId
from coding_jobs_cli.live import spinner
from coding_jobs_cli.output import hint, say, say_json, tell
from coding_jobs_cli.stack import connect


def review(
    limit: Annotated[int, typer.Option(metavar="N", min=1, help="Look at the newest N results.")] = 50,
    as_json: AsJson = False,
) -> None:
    api, home = connect(), Home.locate()
    jobs = list(islice(api.worktrees(in_review=True), limit + 1))
    with spinner("looking at the results", sys.stderr):
        found = candidates_together(findings_as_json(api, home, jobs[:limit]))
    if as_json:
        say_json(found)
    elif found:
        rows = [
            [
                job["id"],
                Path(job["repo"]).name,
                job["agent"],
                describe_verification(job),
                render.changes(job),
                render.cost(job),
                job["name"],
            ]
            for job in found
        ]
        heading, *lines = render.table(["ID", "REPOSITORY", "AGENT", "VERIFY", "SIZE", "COST", "TASK"], rows).split(
            "\n"
        )
        say(heading)
        for line, job in zip(lines, found, strict=True):
            said = "; ".join(remarks(job))
            say(f"{line}\n    ! {one_line(said, 1000)}" if said else line)
    else:
        hint("No result is waiting to be merged.")
    if jobs[limit:]:
        tell(f"note: There are more than {limit} results; --limit shows more.")


def open_job(job_id: JobId) -> None:
    api, home = connect(), Home.locate()
    with hold(api, home, job_id, own_checkout_too=True) as (result, lock):
        job, workspace = result.job, result.workspace
        if job.sandbox == "strict":
            raise Refused(f"{job.id} is confined by strict, which an interactive session would not be; use resume.")
        if not workspace.exists:
            clean_up.restore(result, [])
        argv = [os.environ.get("SHELL", "/bin/sh")]
        cli = CLIS.get(job.agent)
        is_session_here = job.session_holder in (None, home.machine_id)
        if (
            cli
            and job.session_id
            and is_session_here
            and (arguments := cli.interactive(job.session_id, workspace.path))
        ):
            if not (program := find_program(job.agent, load_settings(home.config_file), os.environ)):
                raise Refused(f"{job.agent} is not installed; install it with `{cli.install}`.")
            argv = [program, *arguments]
        tell(f"Opening {workspace.path}. No job can use it until you leave, and what you run there is not confined.")
        signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is the session's
        environment = {name: value for name, value in os.environ.items() if is_harmless_variable(name)}
        environment["PWD"] = str(workspace.path)
        code = subprocess.run(argv, cwd=workspace.path, env=environment, pass_fds=[lock.fileno()]).returncode
        if not workspace.is_users_own:
            result.save()
            result.record(in_review=bool(result.job.changes.files))
    raise typer.Exit(int(code != 0))
