"""verify and exec."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from coding_jobs.errors import Refused
from coding_jobs.evidence import describe_with_commit
from coding_jobs.home import Home
from coding_jobs.landing.check_requests import CheckFailed
from coding_jobs.landing.results import hold
from coding_jobs.landing.trying import run_in_worktree, verify_result
from coding_jobs_cli.arguments import AsJson, JobId
from coding_jobs_cli.output import say, say_json
from coding_jobs_cli.relayed_terminal import streams_for_command
from coding_jobs_cli.stack import connect


@contextmanager
def _explaining_setup() -> Iterator[None]:
    try:
        yield
    except CheckFailed as error:
        raise Refused(f"The setup {error}, so nothing else has run; its output is above.") from None


def verify(
    job_id: JobId,
    command: Annotated[
        str | None, typer.Argument(metavar="[CMD]", help="In quotes. It is the result's check from then on.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    with hold(connect(), Home.locate(), job_id) as (result, _), _explaining_setup():
        record = verify_result(result, command)
    if as_json:
        say_json({"id": result.job.id, **record.model_dump()})
    else:
        say(f"{result.job.id} is {describe_with_commit(result.job.model_dump())}")
    raise typer.Exit(int(not record.passed))


def exec_in_job(
    job_id: JobId,
    argv: Annotated[list[str], typer.Argument(metavar="-- CMD...", help="The program and its arguments.")],
    keep_changes: Annotated[
        bool, typer.Option("--keep-changes", help="Make what it changes part of the result.")
    ] = False,
) -> None:
    with hold(connect(), Home.locate(), job_id) as (result, _), _explaining_setup(), streams_for_command() as streams:
        code = run_in_worktree(result, [*streams.prefix, *argv], streams.descriptors, keep_changes)
    raise typer.Exit(code)
