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
from coding_jobs.api import Json
from coding_jobs.errors import Refused
from coding_jobs.evidence import describe_verification
from coding_jobs.git import is_harmless_variable
from coding_jobs.home import Home
from coding_jobs.landing import clean_up
from coding_jobs.landing.results import Result, hold
from coding_jobs.landing.review import Finding
from coding_jobs.landing.review import review as review_results
from coding_jobs.models import Job
from coding_jobs.settings import load_settings
from coding_jobs.text import one_line
from coding_jobs.workspace.combining import name_files
from coding_jobs_cli import render
from coding_jobs_cli.arguments import AsJson, JobId
from coding_jobs_cli.live import spinner
from coding_jobs_cli.output import hint, say, say_json, tell
from coding_jobs_cli.stack import connect


def _as_json(finding: Finding) -> Json:
    facts = {
        name: getattr(finding, name)
        for name in ("is_edited", "conflicts", "conflicts_with", "unresolved", "touches", "problem")
    }
    return {**finding.result.job.model_dump(mode="json"), "changes": finding.changes.model_dump(), **facts}


def _remarks(found: Json) -> str:
    remarks = [
        found["problem"],
        found["status"] != "succeeded" and found["status"],
        found["conflicts"] and f"conflicts with {found['roots'][0]['target']} in {name_files(found['conflicts'])}",
        found["conflicts_with"] and f"conflicts with {name_files(found['conflicts_with'])}",
        found["unresolved"] and f"unresolved conflicts in {name_files(found['unresolved'])}",
        found["touches"] and f"changes {' and '.join(found['touches'])}",
        found["is_edited"] and "edited since the job ended",
        found["denied"] and "was denied something",
        found["candidates"] and f"one of {len(found['candidates'])} candidates",
    ]
    return "; ".join(filter(None, remarks))


def review(
    limit: Annotated[int, typer.Option(metavar="N", min=1, help="Look at the newest N results.")] = 50,
    as_json: AsJson = False,
) -> None:
    api, home = connect(), Home.locate()
    jobs = list(islice(api.worktrees(in_review=True), limit + 1))
    with spinner("looking at the results", sys.stderr):
        findings = review_results([Result(api, home, Job.model_validate(job)) for job in jobs[:limit]])
    found = render.candidates_together([_as_json(finding) for finding in findings])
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
            say(f"{line}\n    ! {one_line(remarks, 1000)}" if (remarks := _remarks(job)) else line)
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
        if cli and job.session_id and (arguments := cli.interactive(job.session_id, workspace.path)):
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
