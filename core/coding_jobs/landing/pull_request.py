"""Pushing a result, and opening a pull request for it with the forge's own CLI."""

import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from coding_jobs.errors import Refused
from coding_jobs.evidence import describe_verification
from coding_jobs.git import Git, GitError
from coding_jobs.landing.results import Result
from coding_jobs.landing.unresolved import require_resolved
from coding_jobs.models import Root
from coding_jobs.text import one_line, printable, shorten


def _body(result: Result) -> str:
    job = result.job
    # In a fence longer than any in the text, so that the agent's words mention nobody and close no issue.
    answer = shorten(printable(job.result or ""), 20_000)
    fence = "`" * max(3, 1 + max((len(run) for run in re.findall("`+", answer)), default=0))
    state = describe_verification(job.model_dump())
    account = f"The agent's account:\n\n{fence}text\n{answer}\n{fence}\n\n" if answer else ""
    return f"{account}Made by {job.agent} in job {job.id}; {state}.\n"


def _open(result: Result, root: Root, into: str | None, draft: bool) -> str:
    # From the user's checkout, where .lfsconfig and relative remote addresses are theirs.
    git, target = Git(Path(root.repo)).as_user(), result.target(root, into)[0]
    remote = git.ask("config", "remote.pushDefault") or git.ask("config", f"branch.{target}.remote") or "origin"
    if not (url := git.ask("config", f"remote.{remote}.url")):
        raise Refused(f"{root.repo} has no remote {remote!r} to push to; add one with `git remote add`.")
    is_gitlab = "gitlab" in url or ("github" not in url and not shutil.which("gh") and bool(shutil.which("glab")))
    program = "glab" if is_gitlab else "gh"
    if not shutil.which(program):
        raise Refused(f"{program} is not installed; install it, and log in with `{program} auth login`.")
    try:
        # Git would leave this to the pre-push hook, and we run none.
        if git.ask("lfs", "push", "--dry-run", remote, str(root.commit)):
            git("lfs", "push", remote, str(root.commit))
        git("push", "--quiet", "--no-follow-tags", "--", remote, f"{root.commit}:refs/heads/{root.branch}")
    except GitError as error:
        raise Refused(f"The push to {remote} did not work: {one_line(str(error), 400)}") from None
    title = f"--title={result.title()}"
    if is_gitlab:
        options = ["mr", "create", "--yes", f"--source-branch={root.branch}", f"--target-branch={target}"]
        options += [title, f"--description={_body(result)}"]
    else:
        options = ["pr", "create", f"--head={root.branch}", f"--base={target}", title, f"--body={_body(result)}"]
    # In the user's checkout: the forge's CLI runs git, which must not look at the agent's files.
    argv = [program, *options, *(["--draft"] if draft else [])]
    made = subprocess.run(
        argv, cwd=root.repo, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )
    if made.returncode:
        raise Refused(f"{root.branch} is pushed, but {program} opened no pull request: {one_line(made.stderr, 400)}")
    return made.stdout.strip().rpartition("\n")[2]


def open_pull_requests(result: Result, into: str | None, draft: bool, accepted: Sequence[str]) -> list[str]:
    """One for each root that has changes. Returns their addresses."""
    result.save()
    changed = [root for root in result.roots if root.commit != root.base]
    if not changed:
        raise Refused(f"{result.job.id} changed nothing, so there is nothing to propose.")
    if any(root.snapshots for root in changed):
        raise Refused(f"A push of {result.job.id} would publish your uncommitted changes (--dirty); use merge instead.")
    require_resolved(result, accepted)
    addresses = [_open(result, result.with_origin(root), into, draft) for root in changed]
    result.leave_review()  # the forge has it from here, and may land it in a form that we cannot recognise
    return addresses
