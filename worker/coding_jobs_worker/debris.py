"""What a git leaves when it is killed. It would fail the job's next checkpoint, or all jobs of the repository."""

import os
from contextlib import suppress
from pathlib import Path

from coding_jobs.errors import CodingJobsError
from coding_jobs.exchange.places import fetching_into, is_copy
from coding_jobs.home import Home
from coding_jobs.models import Job
from coding_jobs.workspace.workspace import Workspace
from coding_jobs.workspace.worktree import Worktree, remove_folder


def _half_made(git_dir: Path) -> list[Path]:
    found = []
    for note in git_dir.glob("worktrees/wt_*/locked"):
        with suppress(FileNotFoundError):
            found += [note.parent] if note.read_bytes().strip() == b"initializing" else []
    return found


def _clear_repository(home: Home, worktree: Worktree) -> None:
    """Our own lock shows that whoever began these is dead."""
    git_dir = worktree.git_dir
    if _half_made(git_dir):
        with worktree.repository_lock():
            for folder in _half_made(git_dir):
                remove_folder(folder)
    patterns = ["refs/coding-jobs/fetching/*.lock", *["shallow.lock"] * is_copy(home, git_dir)]
    if locks := [lock for pattern in patterns for lock in git_dir.glob(pattern)]:
        with fetching_into(home, git_dir):
            for lock in locks:
                lock.unlink(missing_ok=True)


def clear_debris(home: Home, job: Job) -> None:
    """No process may be at work in the job's worktree. What cannot be cleared, git will name."""
    with suppress(CodingJobsError, OSError):
        _clear_workspace(home, job, Workspace(home, job, os.environ))


def _clear_workspace(home: Home, job: Job, workspace: Workspace) -> None:
    for root in [] if workspace.is_users_own else workspace.roots:
        for worktree in (workspace.worktree(root), *workspace.submodules(root)):
            _clear_repository(home, worktree)
            name, hidden = worktree.admin_dir.name, worktree.git_dir / "refs/coding-jobs"
            locks = [worktree.admin_dir / "HEAD.lock", worktree.git_dir / f"refs/heads/{root.branch}.lock"]
            locks += [hidden / kind / f"{name}.lock" for kind in ("work", "placed", "kept")]
            locks += [*(hidden / "fetched" / name).glob("*.lock"), *(hidden / "late" / job.id).glob("*.lock")]
            for lock in locks:
                with suppress(FileNotFoundError, NotADirectoryError):
                    lock.unlink()
