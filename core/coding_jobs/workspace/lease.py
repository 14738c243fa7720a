"""Locks on a worktree that the user merges, opens or removes, and on a repository."""

import fcntl
import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from coding_jobs.errors import Refused
from coding_jobs.git import inherited_by_git
from coding_jobs.home import Home


@contextmanager
def lease(home: Home, worktree_id: str, shared: bool = False) -> Iterator[IO[str]]:
    """A lock on a file, so that it ends with its holder. The dispatcher takes it shared while it queues a job."""
    with (home.job_logs / f"{worktree_id}.lock").open("a") as file:
        try:
            fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Refused(
                f"{worktree_id} is in use by another command, such as exec, open or merge; end that, or wait for it."
            ) from None
        yield file


@contextmanager
def one_at_a_time(
    home: Home, purpose: str, git_dir: Path, before_waiting: Callable[[], None] = lambda: None
) -> Iterator[None]:
    """Among this machine's processes that use the repository for that purpose."""
    name = hashlib.sha256(os.fsencode(git_dir)).hexdigest()[:16]
    with (home.state / f"{purpose}-{name}.lock").open("a") as file, inherited_by_git(file.fileno()):
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            before_waiting()
            fcntl.flock(file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # closing is not enough if a git has left a helper running
