"""A worktree's result, held so that no job can start in it while the user acts on it."""

import os
import shlex
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from coding_jobs.api import Api, Json
from coding_jobs.checkout import is_url
from coding_jobs.errors import BadInput, CodingJobsError, Refused
from coding_jobs.exchange.places import is_copy, localize
from coding_jobs.exchange.remote import Remote
from coding_jobs.exchange.urls import check_out_url
from coding_jobs.exchange.work import fetch_work, send_work, take_in, tips
from coding_jobs.git import Git, left_out
from coding_jobs.git.creation import LostCommit, prepare, require_worktrees_folder
from coding_jobs.git.intents import Intent
from coding_jobs.git.moved import follow_moves
from coding_jobs.git.recovery import recover
from coding_jobs.home import Home
from coding_jobs.landing.preview import Preview, preview, require_commits, size_at_checkpoint, tip_of_target
from coding_jobs.models import Job, Root, RootUpdate
from coding_jobs.workspace.lease import lease
from coding_jobs.workspace.workspace import Workspace, admin_dir

_CHECKPOINT_SECONDS = 15


def _as_it_is_now(api: Api, job: Job) -> Job:
    if job.phase != "agent":
        return job
    try:
        api.checkpoint(job.id, time.monotonic() + _CHECKPOINT_SECONDS)
    except CodingJobsError:
        api.report(f"note: {job.worker} has not sent its latest files, so this is as of the job's last checkpoint.")
    return Job.model_validate(api.worktree(job.id))


def _take_in_unless_held(remote: Remote, job: Job) -> list[str]:
    """A worktree that another command is making here is not on record yet, and must not be taken for an old one."""
    home, worktree_id = remote.home, job.worktree_id
    has_folder = home.worktree(worktree_id).exists() or Intent(home, worktree_id, "folder").path.exists()
    with ExitStack() as held:
        try:
            if has_folder and job.holder != home.machine_id:
                held.enter_context(lease(home, worktree_id))
        except Refused:
            fetch_work(remote, job)
            return []
        return take_in(remote, job)


def follow_repository(api: Api, job: Job) -> None:
    """If the user has moved it. `job` has this machine's paths."""
    for move in (moves := follow_moves(api.transport.home, job)):
        api.report(f"note: The repository of {job.id} is now at {move.repo}.")
    if moves and job.ended:
        with suppress(CodingJobsError):  # another job has followed it, or the user may only read
            api.update_worktree(job.model_dump(), moves=[move.model_dump() for move in moves])


def require_repository(job: Job, root: Root) -> None:
    if not Path(root.git_dir).is_dir():
        raise LostCommit(
            f"The repository of {job.id} is no longer at {root.repo}; run this in its new place, "
            f"or give the result up with `coding-jobs worktree remove {job.id}`."
        )


class Result:
    def __init__(self, api: Api, home: Home, job: Job, is_held: bool = False) -> None:
        self.api = api
        self._home = home
        self._remote = Remote(api.transport, job.owner, api.report)
        has_travelled = job.travels and job.workspace != "current"
        is_at_work_elsewhere = has_travelled and not job.ended and job.holder != home.machine_id
        self.job = localize(_as_it_is_now(api, job) if is_at_work_elsewhere else job, home).model_copy()
        follow_repository(api, self.job)
        if has_travelled and job.ended:
            (take_in if is_held else _take_in_unless_held)(self._remote, self.job)
        elif has_travelled:
            fetch_work(self._remote, self.job)
        self.workspace = Workspace(home, self.job, os.environ)
        for root in self.roots if is_at_work_elsewhere else []:
            root.tree = root.commit  # a worktree or branch on this machine would be an outdated one

    @property
    def roots(self) -> list[Root]:
        return self.workspace.roots

    def repository(self, root: Root) -> Git:
        require_repository(self.job, root)
        return self.workspace.repository(root)

    def require_repositories(self) -> None:
        for root in self.roots:
            self.repository(root)

    def target(self, root: Root, into: str | None) -> tuple[str, str]:
        """The branch that this lands on, and its commit."""
        if not (branch := into or root.target):
            raise BadInput(f"{self.job.id} was started on no branch; name one with --into.")
        self.repository(root)
        if not (commit := tip_of_target(self.workspace, root, branch)):
            self.require_checkout(root)
            raise BadInput(f"{root.repo} has no branch {branch!r}; name one that exists with --into.")
        return branch, commit

    def with_origin(self, root: Root) -> Root:
        """The root in a repository that can push it. A URL's job may have been started on another machine."""
        if not (root.source and is_url(root.source.repo)) or self.repository(root).ask("config", "remote.origin.url"):
            return root
        if self.job.by_member and self.api.me()["user"] != self.job.owner:
            return root  # a member must not choose the address and branch that another's logins push to
        git_dir = check_out_url(self._home, root.source.repo, root.target, self.api.report).git_dir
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

    def make_whole(self) -> None:
        """The caller holds the worktree."""
        self.require_repositories()
        if not self.workspace.is_users_own:
            require_worktrees_folder(self._home)
        recover(self.workspace, self.warn)
        if not self.job.worktree_path:  # its runner made the folder, and the record never heard of that
            prepare(self.workspace, warn=self.warn)
            self.save()
            self.record()

    def warn(self, text: str) -> None:
        self.api.report(f"warning: {text}")

    def previews(self, tips: Sequence[str], into: str | None = None) -> list[Preview]:
        for root in self.roots:
            self.target(root, into) if into else self.repository(root)  # each says so if that is not there
        return [preview(self.workspace, root, tip, into) for root, tip in zip(self.roots, tips, strict=True)]

    def save(self) -> bool:
        """Commit what the user has edited since the job ended, and update the record. True if there was any."""
        if self.workspace.exists:
            self.workspace.require_settled()
            loose = left_out.as_fields(self.workspace.checkpoint())
        else:
            loose = {}
            for root in self.roots:
                root.commit = self.workspace.latest(root)
                require_commits(self.workspace, root, root.commit)
        if has_moved := tips(self.roots) != tips(self.job.roots):  # else `record` would outdate a worktree elsewhere
            self.record(changes=size_at_checkpoint(self.workspace).model_dump(), merged=None, in_review=True, **loose)
        elif loose != self.job.model_dump(include=set(loose)):
            self.annotate(**loose)
        self.note_edits(False)
        return has_moved

    def note_edits(self, is_edited: bool) -> None:
        """On the record, so that what reads only that does not go on saying "verified"."""
        job = self.job
        if (
            job.ended
            and job.verify
            and job.is_edited != is_edited
            and job.workspace != "current"
            and self.workspace.exists
        ):
            with suppress(CodingJobsError):  # another job has started, or the user may only read
                self.annotate(is_edited=is_edited)

    def as_update(self, **more: object) -> Json:
        """The roots as they are here, for the record."""
        roots = [root.model_dump(include=set(RootUpdate.model_fields)) for root in self.roots]
        more = {"is_edited": False, **more}
        return {"roots": roots, **({"holder": self._home.machine_id} if self.job.travels else {}), **more}

    def record(self, **more: object) -> None:
        if self.job.travels:
            send_work(self._remote, self.roots, tips(self.roots))
        self.annotate(**self.as_update(**more))

    def annotate(self, **changes: object) -> None:
        self.job = localize(Job.model_validate(self.api.update_worktree(self.job.model_dump(), **changes)), self._home)

    def first_job(self) -> Job:
        """What the work was first asked as. A resume's prompt only says what to do next."""
        return self.job if self.job.first_id == self.job.id else Job.model_validate(self.api.show(self.job.first_id))

    def title(self) -> str:
        return self.first_job().name


def bring_back(api: Api, shown: Json) -> list[str]:
    """Gives an ended job's repository its branch, if no job has followed it. Returns warnings."""
    home = api.transport.home
    job = localize(Job.model_validate(shown), home)
    remote = Remote(api.transport, job.owner, api.report)
    if api.worktree(job.id)["id"] == job.id:
        return _take_in_unless_held(remote, job)
    if job.late_commits:
        fetch_work(remote, job)
    return []


@contextmanager
def hold(
    api: Api, home: Home, named: str, own_checkout_too: bool = False, as_it_is: bool = False
) -> Iterator[tuple[Result, IO[str]]]:
    """The result, made whole unless `as_it_is`, and the lock that a child process can inherit."""
    worktree_id = api.worktree(named)["worktree_id"]
    home.create()
    with lease(home, worktree_id) as lock:
        job = Job.model_validate(api.worktree(worktree_id))  # only now can no other job follow it
        if not job.ended:
            raise Refused(f"{job.id} is still {job.status} in {worktree_id}; wait for it, or cancel it first.")
        if job.workspace == "current" and not own_checkout_too:
            raise Refused(f"{job.id} worked in your own checkout, so its changes are already there; use git.")
        if not job.worktree_path and not home.worktree(worktree_id).exists():
            raise Refused(f"{job.id} ended before it had a worktree; `coding-jobs resume {job.id}` starts it.")
        result = Result(api, home, job, is_held=True)
        if not as_it_is:
            result.make_whole()
        yield result, lock


def to_look_at(api: Api, home: Home, job: Job) -> Result:
    """Made whole first if it can be. Else it is shown as of its last commit."""
    result = Result(api, home, job)
    if job.ended and job.worktree_path and not result.workspace.is_whole:
        with suppress(Refused), hold(api, home, job.worktree_id) as (mended, _):
            return mended
    return result
