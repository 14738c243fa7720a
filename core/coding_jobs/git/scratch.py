"""A second workspace of a job, on no branch, for running checks in. It holds nobody's work."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from coding_jobs.disk import remove_folder
from coding_jobs.errors import CodingJobsError
from coding_jobs.git.intents import Intent
from coding_jobs.git.removal import discard
from coding_jobs.home import Home
from coding_jobs.models import Job
from coding_jobs.workspace.workspace import Workspace, admin_dir

_PREFIX = "check-"


def scratch_copy(job: Job, commits: list[str]) -> Job:
    """The job as if that were its workspace, at these commits."""
    worktree_id = _PREFIX + job.worktree_id
    roots = [
        root.model_copy(
            update={
                "admin_dir": admin_dir(root.git_dir, worktree_id, root.name),
                "base": commit,
                "branch": "",
                **dict.fromkeys(["path", "commit", "tree"]),
            }
        )
        for root, commit in zip(job.roots, commits, strict=True)
    ]
    fresh = {"worktree_id": worktree_id, "roots": roots, "workspace": "isolated", "permission_level": "edit"}
    return job.model_copy(update=fresh)


@contextmanager
def scratch_workspace(home: Home, job: Job, environment: Mapping[str, str]) -> Iterator[Workspace]:
    """For a `scratch_copy`. The caller prepares it."""
    workspace = Workspace(home, job, environment)
    details = job.model_dump(mode="json") | {"prompt": "", "result": None, "output": None}
    error: BaseException | None = None
    with Intent(home, job.worktree_id.removeprefix(_PREFIX), "scratch").recorded(details):
        try:
            discard(workspace)
            yield workspace
        except BaseException as raised:
            error = raised  # a red check is no reason to leave the intent
        discard(workspace)
    if error:
        raise error


def discard_left_scratch(intent: Intent, home: Home, environment: Mapping[str, str]) -> None:
    """That of a command or a runner that was killed."""

    def discard_it(details: dict[str, Any] | None) -> None:
        if details:
            job = Job.model_validate(details)
            discard(Workspace(home, job, environment))
            if "-" in job.id:  # a stand-in, and not a job that has a runner
                remove_folder(home.scratch / job.id)

    intent.recover(discard_it, wait=False)


def discard_all_left_scratch(home: Home) -> None:
    for intent in Intent.all(home, "scratch"):
        with suppress(CodingJobsError, OSError):  # the next command tries again
            discard_left_scratch(intent, home, os.environ)
