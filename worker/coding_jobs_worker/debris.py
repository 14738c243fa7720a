"""What a git leaves when it is killed. It would fail the job's next checkpoint, or all jobs of the repository."""

import os
from contextlib import suppress
from pathlib import Path

from coding_jobs.errors import CodingJobsError
from coding_jobs.exchange.places import fetching_into, is_copy
from coding_jobs.git.recovery import remove_own_locks
from coding_jobs.home import Home
from coding_jobs.models import Job
from coding_jobs.workspace.workspace import Workspace


def _clear_fetches(home: Home, git_dir: Path) -> None:
    patterns = ["refs/coding-jobs/fetching/*.lock", *["shallow.lock"] * is_copy(home, git_dir)]
    if locks := [lock for pattern in patterns for lock in git_dir.glob(pattern)]:
        with fetching_into(home, git_dir):  # which shows that whoever began these is dead
            for lock in locks:
                lock.unlink(missing_ok=True)


def clear_debris(home: Home, job: Job) -> None:
    """No process may be at work in the job's worktree. What cannot be cleared, git will name."""
    with suppress(CodingJobsError, OSError):
        remove_own_locks(workspace := Workspace(home, job, os.environ))
        for worktree in [] if workspace.is_users_own else workspace.checkouts():
            _clear_fetches(home, worktree.git_dir)
