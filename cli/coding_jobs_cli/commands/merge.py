"""merge and pr."""

from typing import Annotated

import typer

from coding_jobs.home import Home
from coding_jobs.landing.merge import MergeOptions
from coding_jobs.landing.merge_run import MergeRun, describe
from coding_jobs.landing.pull_request import open_pull_requests
from coding_jobs.landing.results import hold
from coding_jobs.landing.submodule_work import name_submodule_commits
from coding_jobs.workspace.combining import name_files
from coding_jobs_cli.arguments import AsJson, JobId, JobIds
from coding_jobs_cli.output import say, say_json, tell
from coding_jobs_cli.stack import connect

Into = Annotated[str | None, typer.Option(metavar="BRANCH", help="Default: the job's target.")]
Accept = Annotated[
    list[str] | None, typer.Option(metavar="PATH", help="Take this conflicted file as it is. Can be repeated.")
]


def _warn(text: str) -> None:
    tell(f"warning: {text}")


def merge(
    job_ids: JobIds,
    into: Into = None,
    squash: Annotated[
        bool, typer.Option(help="One commit for each job, or a merge that keeps its checkpoints.")
    ] = True,
    verify: Annotated[bool, typer.Option(help="Run the commit hooks and verify on the result first.")] = True,
    keep: Annotated[bool, typer.Option("--keep", help="Keep the worktrees and branches.")] = False,
    resolve: Annotated[
        bool, typer.Option("--resolve", help="Hand a conflict or red check to the job's agent.")
    ] = False,
    accept: Accept = None,
    as_json: AsJson = False,
) -> None:
    run = MergeRun(connect(), Home.locate(), MergeOptions(into, squash, verify, accept or []), keep, _warn)
    try:
        resolving = run.merge(job_ids, resolve)
    finally:
        for report in [] if as_json else run.reports:
            (tell if run.blocked else say)(describe(report))
    if as_json:
        say_json([*run.reports, *filter(None, [resolving])])
    elif resolving:
        job_id, later = resolving["resolving_job"], resolving["not_merged"]
        say(job_id)
        waiting = f", and {name_files(later)} must wait for it" if later else ""
        tell(f"That job is clearing the way{waiting}. When it has ended, run: {run.command([job_id, *later])}")


def pr(
    job_id: JobId,
    into: Into = None,
    draft: Annotated[bool, typer.Option("--draft", help="Open it as a draft.")] = False,
    accept: Accept = None,
    as_json: AsJson = False,
) -> None:
    with hold(connect(), Home.locate(), job_id) as (result, _):
        addresses = open_pull_requests(result, into, draft, accept or [])
        for advice in name_submodule_commits(result):
            _warn(advice)
    if as_json:
        say_json({"id": result.job.id, "urls": addresses})
    else:
        say("\n".join(addresses))
