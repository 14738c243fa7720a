"""Making a workspace whole again after a step was interrupted, or after git has forgotten it.

The caller has the worktree to itself: it is the job's runner, or has the lock of a job that has ended.
"""

import os
from contextlib import suppress
from functools import partial
from typing import Any, Literal

from coding_jobs.git.authorship import Watch
from coding_jobs.git.creation import Creation, Tell, lost_commit, parent_of
from coding_jobs.git.registration import Head
from coding_jobs.git.removal import delete_unfinished, unregister
from coding_jobs.git.scratch import discard_left_scratch
from coding_jobs.git.stale_locks import SHARED_LOCKS, remove_stale_locks
from coding_jobs.models import Root
from coding_jobs.workspace.combining import name_files
from coding_jobs.workspace.submodules import gitlink
from coding_jobs.workspace.workspace import Workspace
from coding_jobs.workspace.worktree import Worktree


def remove_own_locks(workspace: Workspace) -> None:
    """Those that a killed git has left on what is this workspace's alone."""
    job_id = workspace.job.id
    for root in [] if workspace.is_users_own else workspace.roots:
        for worktree in workspace.checkouts(root):
            name, hidden = worktree.admin_dir.name, worktree.git_dir / "refs/coding-jobs"
            locks = [*worktree.admin_dir.glob("*.lock"), worktree.git_dir / f"refs/heads/{root.branch}.lock"]
            locks += [hidden / kind / f"{name}.lock" for kind in ("work", "placed", "kept")]
            locks += [hidden / kind / f"{job_id}.lock" for kind in ("undone", "before-resolve")]
            for lock in locks:
                with suppress(FileNotFoundError, NotADirectoryError):
                    lock.unlink()
            worktree.registration.remove_half_made()


def clear_leftovers(workspace: Workspace) -> None:
    """The quick part of `recover`, which writes no file of the worktree."""
    home, folder = workspace.home, workspace.intent("folder")

    def clear_folder(_: object) -> None:
        remove_own_locks(workspace)
        for root in workspace.roots:
            locks = [workspace.worktree(root).git_dir / name for name in SHARED_LOCKS]
            remove_stale_locks(locks, folder.path, root.repo)
        delete_unfinished(home, workspace.job.worktree_id)
        if home.worktrees.is_dir() and not os.path.lexists(workspace.path):  # not begun, or as good as removed
            unregister(workspace)
            folder.path.unlink()

    discard_left_scratch(workspace.intent("scratch"), home, workspace.environment)
    workspace.intent("commit").recover(lambda _: remove_own_locks(workspace))
    folder.recover(clear_folder, strike_off=False)


def recover(workspace: Workspace, warn: Tell) -> None:
    """A folder that the job's record does not know of is left for `creation.prepare` to finish."""
    clear_leftovers(workspace)
    if workspace.is_users_own:
        return
    is_on_record = all(root.path for root in workspace.roots)
    for root in workspace.roots if is_on_record else []:
        _reconnect(workspace, root, warn)
    for worktree in workspace.checkouts():
        worktree.changing_files.recover(partial(_undo_set_files, workspace, worktree))
    if is_on_record:
        creation = Creation(workspace, lambda _: None, warn)
        workspace.intent("folder").recover(lambda _: creation.complete(workspace.roots))
    for step in ("setup", "verify"):
        workspace.intent(step).recover(partial(_finish_watch, workspace, step, warn))


def _undo_set_files(workspace: Workspace, worktree: Worktree, step: dict[str, Any] | None) -> None:
    remove_own_locks(workspace)
    worktree.undo_set_files(step)


def _finish_watch(
    workspace: Workspace, step: Literal["setup", "verify"], warn: Tell, before: dict[str, Any] | None
) -> None:
    remove_own_locks(workspace)
    if before and (paths := (watch := Watch(workspace, step, before)).finish_late()):
        warn(
            f"What changed during the {step} that was interrupted is not taken for the job's work "
            f"({name_files(paths)}), and is kept at {watch.undone_ref}."
        )


def _reconnect(workspace: Workspace, root: Root, warn: Tell) -> None:
    """After `git worktree prune` while the folder was away, or in a new clone."""
    worktree = workspace.worktree(root)
    if worktree.exists and not worktree.is_checked_out:
        repository, last = worktree.repository, root.commit or root.base
        tip = repository.resolve(f"refs/heads/{root.branch}") or last
        has_work = repository.has_commit(last)  # else the files are all that is left of it, deletions included
        if not has_work and not repository.has_commit(tip := root.base):
            raise lost_commit(workspace, root)
        _attach(
            workspace, worktree, Head(tip, root.branch, takes_branch_as_it_is=True), last if has_work else None, warn
        )
    for module in workspace.submodules(root):
        if module.exists and not module.is_checked_out and module.names_its_admin_dir() and module.git_dir.is_dir():
            parent, path = parent_of(workspace, root, module)
            commit = gitlink(parent.git, "HEAD", path) if parent.is_checked_out else None
            if commit and module.repository.has_commit(commit):
                has_work = worktree.repository.has_commit(root.commit or root.base)
                _attach(workspace, module, Head(commit), commit if has_work else None, warn)


def _attach(workspace: Workspace, worktree: Worktree, head: Head, last: str | None, warn: Tell) -> None:
    with workspace.intent("commit").recorded():
        written = [workspace.from_top(worktree, path) for path in worktree.reconnect(head, last)]
    if written:
        warn(f"git had forgotten {worktree.path}. It is a worktree again, and has {name_files(written)} back.")
