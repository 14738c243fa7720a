"""The work of an attempt that has lost its job. It is kept beside the job's own, never in its place."""

import fcntl
import os
from collections.abc import Mapping
from pathlib import Path
from typing import IO

from coding_jobs.exchange.remote import Remote
from coding_jobs.exchange.work import send_work, tips
from coding_jobs.git.recovery import recover
from coding_jobs.home import Home
from coding_jobs.models import Job
from coding_jobs.store import Store
from coding_jobs.transport import Transport
from coding_jobs.workspace.workspace import Workspace
from coding_jobs_worker.debris import clear_debris
from coding_jobs_worker.process_tree import kill_strays


def unsent_mark(home: Home, worktree_id: str) -> Path:
    """It holds the job for as long as the worktree may have work that the job's record lacks."""
    return home.job_logs / f"{worktree_id}.unsent"


def mark_unsent(home: Home, job: Job) -> None:
    """The job's roots name the last commits that its record got from here."""
    home.save(f"{job.id}.unsent", job.model_dump_json()).replace(unsent_mark(home, job.worktree_id))


def clear_out(home: Home, worktree_id: str) -> Job | None:
    """The caller occupies the worktree, so the job that is marked on it has no runner here. Returns that job."""
    if not (mark := unsent_mark(home, worktree_id)).exists():
        return None
    job = Job.model_validate_json(mark.read_bytes())
    kill_strays(job.id)
    clear_debris(home, job)
    return job


def try_to_occupy(home: Home, worktree_id: str) -> IO[str] | None:
    """A runner that has lost its job may not know yet. Until it is gone, nobody else enters its worktree."""
    lock = (home.job_logs / f"{worktree_id}.occupied").open("a")
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        lock.close()
        return None
    return lock


def keep_late_work(home: Home, store: Store, worktree_id: str, environment: Mapping[str, str] = os.environ) -> None:
    """The caller occupies the worktree. Safe to repeat."""
    if not (mark := unsent_mark(home, worktree_id)).exists():
        return
    job = Job.model_validate_json(mark.read_bytes())
    recover(workspace := Workspace(home, job, environment), lambda _: None)
    if workspace.exists:
        commits = [workspace.latest(root) for root in workspace.roots]

        def trees(of: list[str]) -> list[str | None]:
            pairs = zip(workspace.roots, of, strict=True)
            return [workspace.repository(root).resolve(f"{commit}^{{tree}}") for root, commit in pairs]

        known = [each for record in store.get_all([job.id]) for each in (tips(record.roots), *record.late_commits)]
        if trees(commits) not in map(trees, [tips(job.roots), *known]):
            for root, commit in zip(workspace.roots, commits, strict=True):
                workspace.repository(root)("update-ref", f"refs/coding-jobs/retired/{commit}", commit)
            send_work(Remote(Transport(home), job.owner, environment=environment), workspace.roots, commits)
            store.keep_late(job.id, commits)
    mark.unlink()
