"""A worktree's result, held so that no job can start in it while the user acts on it."""

import os
import shlex
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from coding_jobs.api import Api, Json
from coding_jobs.checkout import is_url
from coding_jobs.errors import BadInput, CodingJobsError, Refused
from coding_jobs.exchange.places import is_copy, localize
from coding_jobs.exchange.remote import Remote
from coding_jobs.exchange.urls import check_out_url
from coding_jobs.exchange.work import fetch_work, send_work, take_in, tips
from coding_jobs.git import Git
from coding_jobs.home import Home
from coding_jobs.models import Job, Root, RootUpdate
from coding_jobs.workspace.lease import lease
from coding_jobs.workspace.workspace import Workspace, admin_dir, count_changes

_CHECKPOINT_SECONDS = 15


def _as_it_is_now(api: Api, job: Job) -> Job:
    if job.phase != "agent":
        return job
    try:
        api.checkpoint(job.id, time.monotonic() + _CHECKPOINT_SECONDS)
    except CodingJobsError:
        api.report(f"note: {job.worker} has not sent its latest files, so this is as of the job's last checkpoint.")
    return Job.model_validate(api.worktree(job.id))


class Result:
    def __init__(self, api: Api, home: Home, job: Job) -> None:
        self._api = api
        self._home = home
        self._remote = Remote(api.transport, job.owner, api.report)
        has_travelled = job.travels and job.workspace != "current"
        is_at_work_elsewhere = has_travelled and not job.ended and job.holder != home.machine_id
        self.job = localize(_as_it_is_now(api, job) if is_at_work_elsewhere else job, home)
        if has_travelled:
            take_in(self._remote, self.job) if job.ended else fetch_work(self._remote, self.job)
        self.workspace = Workspace(home, self.job, os.environ)
        for root in self.roots if is_at_work_elsewhere else []:
            root.tree = root.commit  # a worktree or branch on this machine would be an outdated one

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
        folder = "refs/remotes/origin" if is_copy(self._home, root.git_dir) else "refs/heads"
        if not (commit := self.repository(root).resolve(f"{folder}/{branch}")):
            self.require_checkout(root)
            raise BadInput(f"{root.repo} has no branch {branch!r}; name one that exists with --into.")
        return branch, commit

    def with_origin(self, root: Root) -> Root:
        """The root in a repository that can push it. A URL's job may have been started on another machine."""
        if not (root.source and is_url(root.source.repo)) or self.repository(root).ask("config", "remote.origin.url"):
            return root
        if self.job.by_member and self._api.me()["user"] != self.job.owner:
            return root  # a member must not choose the address and branch that another's logins push to
        git_dir = check_out_url(self._home, root.source.repo, root.target, self._api.report).git_dir
        commit = root.commit or root.base
        self._remote.fetch(root.source.id, git_dir, {f"refs/coding-jobs/pushed/{self.job.worktree_id}": commit})
        self._remote.fetch_lfs_history(root.source.id, git_dir, root.submitted, commit)
        admin = admin_dir(str(git_dir), self.job.worktree_id, root.name)
        return root.model_copy(update={"repo": str(git_dir), "git_dir": str(git_dir), "admin_dir": admin})

    def require_checkout(self, root: Root) -> None:
        """A copy of ours is no place to land work: nobody would find it there."""
        if root.source and is_copy(self._home, root.git_dir):
            other = "the machine that it was started from"
            if is_url(root.source.repo):
                other = "`coding-jobs pr`" + f" as {self.job.owner}" * self.job.by_member
            raise Refused(
                f"{self.job.id} has no checkout of {root.source.repo} here; use {other}, or get its branch with "
                f"`git fetch {shlex.quote(root.git_dir)} {root.branch}:{root.branch}`."
            )

    def save(self) -> None:
        """Commit what the user has edited since the job ended, and bring the record up to date."""
        if self.workspace.exists:
            self.workspace.require_settled()
            self.workspace.checkpoint(f"Edit the result of {self.job.id}\n")
        else:
            for root in self.roots:
                root.commit = self.workspace.latest(root)
        if tips(self.roots) != tips(self.job.roots):  # or it would outdate a worktree that has unsaved work
            self.record()

    def record(self, **more: object) -> None:
        counts = [count_changes(self.repository(root), root.base, root.commit or root.base) for root in self.roots]
        roots = [root.model_dump(include=set(RootUpdate.model_fields)) for root in self.roots]
        changes = sum(counts[1:], counts[0]).model_dump()
        if self.job.travels:
            send_work(self._remote, self.roots, tips(self.roots))
            more["holder"] = self._home.machine_id
        updated = self._api.update_worktree(self.job.model_dump(), roots=roots, changes=changes, **more)
        self.job = localize(Job.model_validate(updated), self._home)

    def leave_review(self) -> None:
        self._api.update_worktree(self.job.model_dump(), in_review=False)

    def title(self) -> str:
        """What the work was first asked as. A resume's prompt only says what to do next."""
        first = self.job.name if self.job.first_id == self.job.id else self._api.show(self.job.first_id)["name"]
        return str(first)


def bring_back(api: Api, shown: Json) -> list[str]:
    """Gives an ended job's repository its branch, if no job has followed it. Returns warnings."""
    home = api.transport.home
    job = localize(Job.model_validate(shown), home)
    remote = Remote(api.transport, job.owner, api.report)
    if api.worktree(job.id)["id"] == job.id:
        return take_in(remote, job)
    if job.late_commits:
        fetch_work(remote, job)
    return []


@contextmanager
def hold(api: Api, home: Home, named: str, own_checkout_too: bool = False) -> Iterator[tuple[Result, IO[str]]]:
    """The result, and the lock that a child process can inherit."""
    worktree_id = api.worktree(named)["worktree_id"]
    home.create()
    with lease(home, worktree_id) as lock:
        job = Job.model_validate(api.worktree(worktree_id))  # only now can no other job follow it
        if not job.ended:
            raise Refused(f"{job.id} is still {job.status} in {worktree_id}; wait for it, or cancel it first.")
        if job.workspace == "current" and not own_checkout_too:
            raise Refused(f"{job.id} worked in your own checkout, so its changes are already there; use git.")
        if not job.worktree_path:
            raise Refused(f"{job.id} ended before it had a worktree; `coding-jobs resume {job.id}` starts it.")
        result = Result(api, home, job)
        for root in result.roots:
            result.repository(root)
        yield result, lock
