"""merge and pr."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import typer

from coding_jobs.errors import Refused
from coding_jobs.git import Git
from coding_jobs.home import Home
from coding_jobs.landing.guards import NeedsConfirmation
from coding_jobs.landing.merge import MergeOptions
from coding_jobs.landing.merge_run import MergeRun, describe, left_out_of
from coding_jobs.landing.pull_request import PullRequestOptions, open_pull_requests
from coding_jobs.landing.results import hold
from coding_jobs.landing.submodule_work import name_submodule_commits
from coding_jobs.text import printable
from coding_jobs.workspace.combining import name_files
from coding_jobs_cli.arguments import AsJson, Into, JobId, JobIds
from coding_jobs_cli.output import say, say_json, tell
from coding_jobs_cli.stack import connect

Accept = Annotated[
    list[str] | None, typer.Option(metavar="PATH", help="Take this conflicted file or link as it is. Can be repeated.")
]
Commit = Annotated[
    list[str] | None, typer.Option(metavar="SHA", help="Refuse unless the result is at this commit. One for each.")
]
Yes = Annotated[bool, typer.Option("--yes", help="Also land a job that failed, or that deletes most files.")]
Message = Annotated[
    list[str] | None, typer.Option("--message", "-m", metavar="TEXT", help="The commit's message. Each is a paragraph.")
]


def _joined(paragraphs: list[str] | None) -> str | None:
    return "\n\n".join(paragraphs) if paragraphs else None


def _edit(file: Path, repo: Path) -> None:
    """With the editor that git would use."""
    git = Git(repo)
    git.environment |= {"GIT_EDITOR": os.environ["GIT_EDITOR"]} if "GIT_EDITOR" in os.environ else {}
    if not (editor := git.try_to("var", "GIT_EDITOR")):
        raise Refused("No editor is set; export EDITOR, or use -m.")
    if subprocess.run(["/bin/sh", "-c", f'{editor} "$@"', editor, file]).returncode:
        raise Refused(f"Nothing is merged, since the editor `{editor}` has failed.")


def _warn(text: str) -> None:
    tell(f"warning: {text}")


def _confirm(doubt: str) -> None:
    if not (sys.stdin.isatty() and typer.confirm(f"{printable(doubt)}. Land it all the same?", err=True)):
        raise NeedsConfirmation(doubt)


def merge(
    job_ids: JobIds,
    into: Into = None,
    squash: Annotated[
        bool, typer.Option(help="One commit for each job, or a merge that keeps the agent's commits.")
    ] = True,
    message: Message = None,
    edit: Annotated[bool, typer.Option("--edit", "-e", help="Edit each commit's message first.")] = False,
    hooks: Annotated[bool, typer.Option(help="Run the commit hooks. Without them, verify still runs.")] = True,
    verify: Annotated[bool, typer.Option(help="Run the commit hooks and verify on the result first.")] = True,
    keep: Annotated[bool, typer.Option("--keep", help="Keep the worktrees and branches.")] = False,
    resolve: Annotated[
        bool, typer.Option("--resolve", help="Hand a conflict, red check or refused message to the agent.")
    ] = False,
    accept: Accept = None,
    commit: Commit = None,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    options = MergeOptions(into, squash, verify, keep, accept or [], commit or [], yes, hooks, _joined(message))
    run = MergeRun(connect(), Home.locate(), options, _warn, _confirm)
    try:
        resolving = run.merge(job_ids, resolve, _edit if edit else None)
    except KeyboardInterrupt:
        tell("Interrupted after this had landed:" if run.reports else "Interrupted; nothing is merged.")
        raise
    finally:
        for report in run.reports if not as_json or sys.exception() else []:
            (tell if run.blocked or as_json else say)(describe(report))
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
    message: Message = None,
    draft: Annotated[bool, typer.Option("--draft", help="Open it as a draft.")] = False,
    verify: Annotated[bool, typer.Option(help="Run the commit hooks and pre-push first.")] = True,
    accept: Accept = None,
    commit: Commit = None,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    options = PullRequestOptions(into, draft, verify, accept or [], commit or [], yes, _joined(message))
    with hold(connect(), Home.locate(), job_id) as (result, _):
        try:
            addresses = open_pull_requests(result, options, _confirm)
        except KeyboardInterrupt:
            tell("Interrupted; run it again to finish, which pushes nothing twice.")
            raise
        for text in filter(None, [*name_submodule_commits(result), left_out_of(result)]):
            _warn(text)
    if as_json:
        say_json({"id": result.job.id, "urls": addresses})
    else:
        say("\n".join(addresses))
