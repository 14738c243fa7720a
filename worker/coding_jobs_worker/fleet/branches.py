"""A branch in a worker's copy belongs to the job that runs now: its user may give the same name to many."""

import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from coding_jobs.checkout import checked_out_at
from coding_jobs.errors import Refused
from coding_jobs.exchange.places import is_copy, localize
from coding_jobs.exchange.work import last_placed, retire_worktree
from coding_jobs.home import Home
from coding_jobs.models import Job
from coding_jobs.store import Store, patiently
from coding_jobs.workspace.lease import lease
from coding_jobs.workspace.workspace import Workspace
from coding_jobs_worker.fleet.late_work import keep_late_work, try_to_occupy

_LEAVING_SECONDS = 10  # a runner stays in its worktree for a moment after its job has ended


def claim_branches(home: Home, store: Store, job: Job, environment: Mapping[str, str]) -> None:
    """Takes away what other jobs left under the names. Their commits stay, and a resume puts them back."""
    workspace = Workspace(home, job, environment)
    for root in workspace.roots:
        if not is_copy(home, root.git_dir) or not Path(root.git_dir).exists() or workspace.worktree(root).exists:
            continue
        repository, branch = workspace.repository(root), f"refs/heads/{root.branch}"
        if not repository.resolve(branch):
            continue
        if place := checked_out_at(repository, root.branch):
            if place.name == Path(root.admin_dir).name:  # left half made; it is made again
                continue
            _vacate(home, store, place, root.branch, environment)
        if (tip := repository.resolve(branch)) and tip not in (root.commit or root.base, last_placed(repository, root)):
            repository("update-ref", f"refs/coding-jobs/displaced/{tip}", tip)
            repository("update-ref", "-d", branch, tip)


def _vacate(home: Home, store: Store, place: Path, branch: str, environment: Mapping[str, str]) -> None:
    worktree_ids = place.relative_to(home.worktrees).parts[:1] if place.is_relative_to(home.worktrees) else ()
    deadline = time.monotonic() + _LEAVING_SECONDS
    for other in patiently(partial(store.latest_in_each, list(worktree_ids))):
        while not (lock := try_to_occupy(home, other.worktree_id)):
            if not other.ended or time.monotonic() > deadline:
                raise Refused(f"{other.id} is at work on the branch {branch}; wait for it, or give --branch another.")
            time.sleep(0.05)
        with lock, lease(home, other.worktree_id):
            patiently(partial(keep_late_work, home, store, other.worktree_id, environment))
            retire_worktree(home, localize(other, home), environment)
        return
    raise Refused(f"The branch {branch} is checked out in {place}; give --branch another.")
