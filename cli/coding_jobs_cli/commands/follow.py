"""logs, wait and cancel."""

import sys
import time
from typing import Annotated

import typer

from coding_jobs.api import Json
from coding_jobs.durations import parse_duration
from coding_jobs.errors import WaitTimeout
from coding_jobs_cli.arguments import AsJson, JobId, JobIds
from coding_jobs_cli.live import show_events, spinner
from coding_jobs_cli.output import hint, say, say_json
from coding_jobs_cli.render import outcome
from coding_jobs_cli.stack import connect


def logs(
    job_id: JobId,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the job ends.")] = False,
    last: Annotated[int | None, typer.Option(metavar="N", min=0, help="Start with the last N events.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print each event as a line of JSON.")] = False,
) -> None:
    events = connect().events(job_id, follow=follow, last=last)
    if as_json:
        for event in events:
            say_json(event, compact=True)
    else:
        show_events(events, sys.stdout, "following · Ctrl-C leaves the job running")


def wait(
    job_ids: JobIds,
    timeout: Annotated[str | None, typer.Option(metavar="D", help="Give up after this long, with exit 124.")] = None,
    as_json: AsJson = False,
) -> None:
    deadline = None if timeout is None else time.monotonic() + parse_duration(timeout)
    api = connect()
    ended: list[Json] = []
    for job in [api.show(job_id) for job_id in job_ids]:
        try:
            with spinner(f"waiting for {job['id']} ({len(ended)} of {len(job_ids)} ended)", sys.stderr):
                ended.append(api.wait(job, deadline))
        except WaitTimeout:
            raise WaitTimeout(f"{job['id']} has not ended after {timeout}; it goes on, so wait again.") from None
        if not as_json:
            say(outcome(ended[-1]))
    if as_json:
        say_json(ended)
    raise typer.Exit(int(any(job["status"] != "succeeded" for job in ended)))


def cancel(job_id: JobId, as_json: AsJson = False) -> None:
    api = connect()
    job = api.wait(api.cancel(job_id))
    if as_json:
        say_json(job)
        return
    say(outcome(job))
    hint(
        f"Continue it with: coding-jobs resume {job['id']}" if job["status"] == "cancelled" else "It had ended already."
    )
