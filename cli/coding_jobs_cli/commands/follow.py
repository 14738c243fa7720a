"""logs, wait and cancel."""

import sys
import time
from typing import Annotated

import typer

from coding_jobs.durations import parse_duration
from coding_jobs.errors import Refused, WaitTimeout
from coding_jobs_cli.arguments import AsJson, JobId, JobIds
from coding_jobs_cli.live import show_events, wait_for_all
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
    job_ids = [job["id"] for job in api.look_up(job_ids)]
    try:
        wait_for_all(api, job_ids, deadline)
    except WaitTimeout:
        if left := api.unfinished(job_ids):
            which = f"{left[0]} has" if len(left) == 1 else f"{len(left):,} jobs have"
            raise WaitTimeout(f"{which} not ended after {timeout}; nothing is stopped, so wait again.") from None
    ended = api.look_up(job_ids)
    if as_json:
        say_json(ended)
    else:
        say("\n".join(map(outcome, ended)))
    raise typer.Exit(int(any(job["status"] != "succeeded" for job in ended)))


def cancel(job_id: JobId, as_json: AsJson = False) -> None:
    api = connect()
    if (job := api.cancel(job_id))["out_of_contact"] and not job["failover"]:
        raise Refused(
            f"{job['worker']} is out of contact, so {job['id']} may still be at work; it stops when that is back."
        )
    job = api.wait(job)
    if as_json:
        say_json(job)
        return
    say(outcome(job))
    hint(
        f"Continue it with: coding-jobs resume {job['id']}" if job["status"] == "cancelled" else "It had ended already."
    )
