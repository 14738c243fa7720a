"""A worktree's result, held so that no job can start in it while the user acts on it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from coding_jobs.api import Api
from coding_jobs.errors import BadInput, Refused
from coding_jobs.git import Git
from coding_jobs.home import Home
from coding_jobs.models import Job, Root, RootUpdate
from coding_jobs.workspace.lease import lease
from coding_jobs.workspace.workspace import Workspace, count_changes


class Result:
    def __init__(self, api: Api, home: Home, job: Job) -> None:
        self._api = api
        self.job = job
        self.workspace = Workspace(home, job, os.environ)

    @property
    def roots(self) -> list[Root]:
        return self.workspace.roots

    def repository(self, root: Root) -> Git:
        if not Path(root.git_dir).is_dir():
            raise Refused(f"The repository of {self.job.id} is no longer at {root.repo}; move it back there.")
        return self.workspace.repository(root)

    def target(self, root: Root, into: str | None) -> tuple[str, str]:
        """The branch that this lands on, and its commit."""
        if not (branch := into or root.target):
            raise BadInput(f"{self.job.id} was started on no branch; name one with --into.")
        if not (commit := self.repository(root).resolve(f"refs/heads/{branch}")):
            raise BadInput(f"{root.repo} has no branch {branch!r}; name one that exists with --into.")
        return branch, commit

    def save(self) -> None:
        """Commit what the user has edited since the job ended, and bring the record up to date."""
        if self.workspace.exists:
            self.workspace.require_settled()
            self.workspace.checkpoint(f"Edit the result of {self.job.id}\n")
        else:
            for root in self.roots:
                root.commit = self.workspace.latest(root)
        if self.roots != self.job.roots:
            self.record()

    def record(self, **more: object) -> None:
        counts = [count_changes(self.repository(root), root.base, root.commit or root.base) for root in self.roots]
        roots = [root.model_dump(include=set(RootUpdate.model_fields)) for root in self.roots]
        changes = sum(counts[1:], counts[0]).model_dump()
        self.job = Job.model_validate(
            self._api.update_worktree(self.job.model_dump(), roots=roots, changes=changes, **more)
        )

    def leave_review(self) -> None:
        self._api.update_worktree(self.job.model_dump(), in_review=False)

    def title(self) -> str:
        """What the work was first asked as. A resume's prompt only says what to do next."""
        first = self.job.name if self.job.first_id == self.job.id else self._api.show(self.job.first_id)["name"]
        return str(first)


@contextmanager
def hold(api: Api, home: Home, named: str, own_checkout_too: bool = False) -> Iterator[tuple[Result, IO[str]]]:
    """The result, and the lock that a child process can inherit."""
    worktree_id = api.worktree(named)["worktree_id"]
    with lease(home, worktree_id) as lock:
        job = Job.model_validate(api.worktree(worktree_id))  # only now can no other job follow it
        if not job.ended:
            raise Refused(f"{job.id} is still {job.status} in {worktree_id}; wait for it, or cancel it first.")
        if job.workspace == "current" and not own_checkout_too:
            raise Refused(f"{job.id} worked in your own checkout, so its changes are already there; use git.")
        if not job.worktree_path:
            raise Refused(f"{job.id} ended before it had a worktree; `coding-jobs resume {job.id}` starts it.")
        result = Result(api, home, job)
        for root in job.roots:
            result.repository(root)
        yield result, lock
