"""review, merge, pr and open."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from coding_jobs.agents import CLIS, find_program
from coding_jobs.api import Api, Json
from coding_jobs.errors import BadInput, CodingJobsError, Refused
from coding_jobs.evidence import describe_verification
from coding_jobs.git import is_harmless_variable
from coding_jobs.home import Home
from coding_jobs.landing import clean_up
from coding_jobs.landing.merge import Blocked, Landing
from coding_jobs.landing.pull_request import open_pull_requests
from coding_jobs.landing.resolve import bring_in_target
from coding_jobs.landing.results import Result, hold
from coding_jobs.landing.review import Finding
from coding_jobs.landing.review import review as review_results
from coding_jobs.models import Job
from coding_jobs.settings import load_settings
from coding_jobs.text import one_line
from coding_jobs.workspace.combining import name_files
from coding_jobs_cli import render
from coding_jobs_cli.arguments import AsJson, JobId, JobIds
from coding_jobs_cli.live import spinner
from coding_jobs_cli.output import hint, say, say_json, tell
from coding_jobs_cli.stack import connect

Into = Annotated[str | None, typer.Option(metavar="BRANCH", help="Default: the job's target.")]


def _as_json(finding: Finding) -> Json:
    facts = {
        name: getattr(finding, name) for name in ("is_edited", "conflicts", "conflicts_with", "touches", "problem")
    }
    return {**finding.result.job.model_dump(mode="json"), "changes": finding.changes.model_dump(), **facts}


def _remarks(found: Json) -> str:
    remarks = [
        found["problem"],
        found["status"] != "succeeded" and found["status"],
        found["conflicts"] and f"conflicts with {found['roots'][0]['target']} in {name_files(found['conflicts'])}",
        found["conflicts_with"] and f"conflicts with {name_files(found['conflicts_with'])}",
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


def _land(home: Home, results: list[Result], into: str | None, squash: bool, verify: bool, keep: bool) -> list[Json]:
    Landing(home, results, into, squash, verify).run()
    reports = []
    for result in results:
        assert result.job.merged
        report = {"id": result.job.id, **result.job.merged.model_dump(), "removed": False}
        try:
            if not keep:
                clean_up.remove(result, delete_branch=True)
                report["removed"] = True
        except (CodingJobsError, OSError) as error:
            tell(f"warning: {result.job.id} is merged, but its worktree stays: {error}")
        reports.append(report)
    return reports


def _describe(report: Json) -> str:
    merged = f"{report['id']} merged into {report['into']} as {report['commit'][:10]}"
    undo = f"; its worktree and branch are removed (`coding-jobs worktree restore {report['id']}` brings them back)"
    return merged + undo if report["removed"] else merged


def _hold_all(api: Api, home: Home, job_ids: list[str], held: ExitStack) -> list[Result]:
    worktree_ids = dict.fromkeys(api.worktree(job_id)["worktree_id"] for job_id in job_ids)
    return [held.enter_context(hold(api, home, worktree_id))[0] for worktree_id in worktree_ids]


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
    as_json: AsJson = False,
) -> None:
    api, home, reports, handed = connect(), Home.locate(), [], None
    with ExitStack() as held:
        results = _hold_all(api, home, job_ids, held)
        try:
            reports = _land(home, results, into, squash, verify, keep)
        except Blocked as blocked:
            if not resolve:
                raise
            if blocked.result.job.agent not in CLIS:
                raise BadInput(
                    f"{blocked.result.job.agent} is a command and has no session; edit the worktree yourself."
                ) from None
            # The agent must see what it collides with, so the jobs before it land first.
            if earlier := results[: results.index(blocked.result)]:
                reports = _land(home, earlier, into, squash, verify, keep)
            handed = blocked.result, bring_in_target(blocked, into)
    resolving = handed and api.resume(handed[0].job.id, {"prompt": handed[1], "name": f"Resolve: {handed[0].title()}"})
    if as_json:
        say_json(
            [*reports, *([{"id": resolving["resumed_from"], "resolving_job": resolving["id"]}] if resolving else [])]
        )
    else:
        for report in reports:
            (tell if resolving else say)(_describe(report))
        if resolving:
            say(resolving["id"])
            tell(f"That job is clearing the way. When it has ended, run: coding-jobs merge {resolving['id']}")


def pr(
    job_id: JobId,
    into: Into = None,
    draft: Annotated[bool, typer.Option("--draft", help="Open it as a draft.")] = False,
    as_json: AsJson = False,
) -> None:
    with hold(connect(), Home.locate(), job_id) as (result, _):
        addresses = open_pull_requests(result, into, draft)
    if as_json:
        say_json({"id": result.job.id, "urls": addresses})
    else:
        say("\n".join(addresses))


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
