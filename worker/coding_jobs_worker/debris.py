"""What a git leaves when it is killed. It would fail the job's next checkpoint, or all jobs of the repository."""

import os
from contextlib import suppress

from coding_jobs.errors import CodingJobsError
from coding_jobs.git.recovery import remove_own_locks
from coding_jobs.home import Home
from coding_jobs.models import Job
from coding_jobs.workspace.workspace import Workspace


def clear_debris(home: Home, job: Job) -> None:
    """No process may be at work in the job's worktree. What cannot be cleared, git will name."""
    with suppress(CodingJobsError, OSError):
        remove_own_locks(Workspace(home, job, os.environ))
