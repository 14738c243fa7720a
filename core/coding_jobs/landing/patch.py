"""What a job has changed, as git shows it."""

import io
from collections.abc import Iterator

from coding_jobs.api import Api
from coding_jobs.git import GitError
from coding_jobs.home import Home
from coding_jobs.landing.results import Result
from coding_jobs.landing.submodule_work import Span, submodule_spans
from coding_jobs.models import Job


def result_to_show(api: Api, home: Home, job_id: str) -> Result:
    job = Job.model_validate(api.show(job_id))
    if job.workspace != "current":  # what is in the worktree now, whichever of its jobs is named
        job = Job.model_validate(api.worktree(job.id))
    return Result(api, home, job)


def _spans(result: Result) -> Iterator[Span]:
    """Each root, and after it what changed inside its submodules."""
    for root in result.roots:
        result.repository(root)  # says so if it is gone
        tip = result.workspace.latest(root)
        yield Span(result.workspace.worktree(root), root.base, tip)
        for span in submodule_spans(result, root, root.base, tip):
            is_checked_out = span.worktree.exists and span.worktree.admin_dir.is_dir()
            yield span._replace(after=span.worktree.peek()[0]) if is_checked_out else span


def patches(result: Result, *form: str) -> Iterator[io.BufferedReader]:
    """One for each repository, to be read to its end before the next is asked for."""
    for worktree, before, after in _spans(result):
        folder = worktree.path.relative_to(result.workspace.path)
        prefixes = [f"--src-prefix=a/{folder}/", f"--dst-prefix=b/{folder}/"] if folder.name else []
        with worktree.repository.spawn("diff-tree", "-r", "-M", *form, *prefixes, before, after) as git:
            assert isinstance(git.stdout, io.BufferedReader) and git.stderr
            yield git.stdout
            if git.wait():
                raise GitError(f"git cannot show the changes: {git.stderr.read().decode(errors='replace').strip()}")
