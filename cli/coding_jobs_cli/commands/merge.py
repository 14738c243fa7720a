"""merge and pr."""

import shlex
from contextlib import ExitStack
from typing import Annotated

import typer

from coding_jobs.api import Api, Json
from coding_jobs.errors import CodingJobsError, Refused
from coding_jobs.home import Home
from coding_jobs.landing import clean_up
from coding_jobs.landing.merge import Blocked, Landing, MergeOptions
from coding_jobs.landing.pull_request import open_pull_requests
from coding_jobs.landing.resolve import bring_in_target
from coding_jobs.landing.results import Result, hold
from coding_jobs.landing.submodule_work import name_submodule_commits
from coding_jobs.workspace.combining import name_files
from coding_jobs_cli.arguments import AsJson, JobId, JobIds
from coding_jobs_cli.output import say, say_json, tell
from coding_jobs_cli.stack import connect

Into = Annotated[str | None, typer.Option(metavar="BRANCH", help="Default: the job's target.")]
Accept = Annotated[
    list[str] | None, typer.Option(metavar="PATH", help="Take this conflicted file as it is. Can be repeated.")
]


def _warn_of_submodules(result: Result) -> None:
    for advice in name_submodule_commits(result):
        tell(f"warning: {advice}")


def _land(home: Home, results: list[Result], options: MergeOptions, keep: bool) -> list[Json]:
    (landing := Landing(home, results, options)).run()
    reports = []
    for result in results:
        assert result.job.merged
        report = {"id": result.job.id, **result.job.merged.model_dump(), "removed": False}
        report["already_there"] = result.job.id in landing.already_there
        _warn_of_submodules(result)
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
    if report["already_there"]:
        merged = f"{report['id']} needed no commit, since {report['into']} has its changes already"
    undo = f"; its worktree and branch are removed (`coding-jobs worktree restore {report['id']}` brings them back)"
    return merged + undo if report["removed"] else merged


def _merge_command(job_ids: list[str], options: MergeOptions, keep: bool) -> str:
    flags = {"--no-squash": not options.squash, "--no-verify": not options.verify, "--keep": keep}
    words = ["coding-jobs", "merge", *job_ids, *(["--into", options.into] if options.into else [])]
    words += [word for path in options.accepted for word in ("--accept", path)]
    return shlex.join([*words, *(flag for flag, is_given in flags.items() if is_given)])


def _refusal(blocked: Blocked, command: str) -> Refused:
    job = blocked.result.job
    if job.session_id:
        return Refused(f"{blocked}; `{command} --resolve` hands it to the agent.")
    return Refused(
        f"{blocked}; {job.agent} is a command without a session, so `git merge` the target and clear it yourself "
        f"in `coding-jobs open {job.id}`, then run `{command}`."
    )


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
    accept: Accept = None,
    as_json: AsJson = False,
) -> None:
    api, home, options = connect(), Home.locate(), MergeOptions(into, squash, verify, accept or [])
    reports: list[Json] = []
    blocked: Blocked | None = None
    with ExitStack() as held:
        results = landing = _hold_all(api, home, job_ids, held)
        ids = [result.job.id for result in results]
        while landing and not reports:
            try:
                reports = _land(home, landing, options, keep)
            except Blocked as error:
                if not resolve or not error.result.job.session_id:
                    raise _refusal(error, _merge_command(ids, options, keep)) from None
                # The agent must see what it collides with, so the jobs before it land first.
                blocked, landing = error, landing[: landing.index(error.result)]
        for report in [] if as_json else reports:
            (tell if blocked else say)(_describe(report))
        prompt = blocked and bring_in_target(blocked, into)
    if blocked:
        name, later = f"Resolve: {blocked.result.title()}", ids[len(landing) + 1 :]
        resolving = api.resume(blocked.result.job.id, {"prompt": prompt, "name": name})["id"]
        reports.append({"id": blocked.result.job.id, "resolving_job": resolving, "not_merged": later})
        if not as_json:
            say(resolving)
            waiting = f", and {name_files(later)} must wait for it" if later else ""
            command = _merge_command([resolving, *later], options, keep)
            tell(f"That job is clearing the way{waiting}. When it has ended, run: {command}")
    if as_json:
        say_json(reports)


def pr(
    job_id: JobId,
    into: Into = None,
    draft: Annotated[bool, typer.Option("--draft", help="Open it as a draft.")] = False,
    accept: Accept = None,
    as_json: AsJson = False,
) -> None:
    with hold(connect(), Home.locate(), job_id) as (result, _):
        addresses = open_pull_requests(result, into, draft, accept or [])
        _warn_of_submodules(result)
    if as_json:
        say_json({"id": result.job.id, "urls": addresses})
    else:
        say("\n".join(addresses))
