"""Pushing what a merge would land, and opening a pull request for it with the forge's own CLI."""

import re
import shutil
import subprocess
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import NamedTuple

from coding_jobs.errors import Refused
from coding_jobs.evidence import describe_verification
from coding_jobs.exchange.work import tips
from coding_jobs.git.encrypted import is_unlocked
from coding_jobs.landing.checks import Scratch
from coding_jobs.landing.guards import doubts, require_as_shown, require_fit_to_land
from coding_jobs.landing.merge import nothing_to_land
from coding_jobs.landing.push import Push, pushed_so_far
from coding_jobs.landing.results import Result
from coding_jobs.text import one_line, printable, shorten


class PullRequestOptions(NamedTuple):
    into: str | None
    draft: bool
    verify: bool
    accepted: Sequence[str]
    commits: Sequence[str]  # that were shown
    yes: bool
    message: str | None


def _body(result: Result, push: Push) -> str:
    job = result.job
    # In a fence longer than any in the text, so that the agent's words mention nobody and close no issue.
    answer = "" if is_unlocked(push.root.git_dir) else shorten(printable(job.result or ""), 20_000)
    fence = "`" * max(3, 1 + max((len(run) for run in re.findall("`+", answer)), default=0))
    state = describe_verification(job.model_dump())
    if state.startswith("verified") and not push.has_the_jobs_files():
        state = "not verified, since these files differ from those that the job's check passed on"
    account = f"The agent's account:\n\n{fence}text\n{answer}\n{fence}\n\n" if answer else ""
    return f"{account}Made by {job.agent} in job {job.id}; {state}.\n"


def _program_for(url: str) -> str:
    is_gitlab = "gitlab" in url or ("github" not in url and not shutil.which("gh") and bool(shutil.which("glab")))
    program = "glab" if is_gitlab else "gh"
    if not shutil.which(program):
        raise Refused(f"{program} is not installed; install it, and log in with `{program} auth login`.")
    return program


def _open(result: Result, push: Push, program: str, draft: bool) -> str:
    branch, title, body = push.root.branch, f"--title={result.title()}", _body(result, push)
    if program == "glab":
        options = ["mr", "create", "--yes", f"--source-branch={branch}", f"--target-branch={push.target}"]
        options += [title, f"--description={body}"]
    else:
        options = ["pr", "create", f"--head={branch}", f"--base={push.target}", title, f"--body={body}"]
    # In the user's checkout: the forge's CLI runs git, which must not look at the agent's files.
    argv = [program, *options, *(["--draft"] if draft else [])]
    made = subprocess.run(
        argv, cwd=push.root.repo, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )
    if not made.returncode:
        return made.stdout.strip().rpartition("\n")[2]
    if existing := re.search(r"already exists[^:]*:\s+(https?://\S+|!\d+)", made.stderr):  # the push has updated it
        return existing[1]
    raise Refused(f"{branch} is pushed, but {program} opened no pull request: {one_line(made.stderr, 400)}")


def open_pull_requests(result: Result, options: PullRequestOptions, confirm: Callable[[str], None]) -> list[str]:
    """One for each root that has changes. Returns their addresses."""
    result.save()
    require_as_shown(result, options.commits)
    previews = result.previews(tips(result.roots), options.into)
    for preview in previews:
        require_fit_to_land(result, preview, options.accepted)
    # What was pushed before may have to be taken back.
    changed = [
        position
        for position, preview in enumerate(previews)
        if preview.changes or (not result.job.merged and pushed_so_far(preview.repository, result.job))
    ]
    if not changed:
        if merged := result.job.merged:
            raise Refused(f"{result.job.id} is merged into {merged.into} already; push that branch with git.")
        raise nothing_to_land(result, "propose")
    roots = [result.with_origin(root) for root in result.roots]
    pushes = [Push(result, roots, position, options.into) for position in changed]
    programs = [_program_for(push.url) for push in pushes]
    for doubt in [] if options.yes else doubts(result, previews):
        confirm(doubt)
    with closing(Scratch(result.workspace.home, [result.job], roots)) as scratch:
        for push in pushes:
            push.prepare(scratch if options.verify else None, options.message and options.message.strip())
    for push in pushes:
        push.send()
    addresses = [_open(result, push, program, options.draft) for push, program in zip(pushes, programs, strict=True)]
    # The forge has it from here, and may land it in a form that we cannot recognise.
    result.annotate(in_review=result.save() or result.job.has_loose_work)
    return addresses
