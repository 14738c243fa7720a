"""Removing a workspace's folder. It leaves its place in one step, and only then is it deleted."""

import os
from functools import partial
from pathlib import Path

from coding_jobs.disk import remove_file_or_folder
from coding_jobs.errors import Refused
from coding_jobs.git.intents import Intent, forget_intents
from coding_jobs.home import Home
from coding_jobs.workspace import loose_files
from coding_jobs.workspace.dependencies import Dependencies
from coding_jobs.workspace.workspace import Workspace


def remove(workspace: Workspace, delete_branches: bool) -> int:
    """After a checkpoint. A hidden ref keeps the commits. Returns the number of other files that are kept."""
    worktrees = workspace.populated()
    loose = [file for path in workspace.strays() for file in Dependencies(workspace.path).other_files(path)]
    loose += workspace.in_empty_submodules(worktrees)
    for worktree in worktrees:
        if (clones := worktree.admin_dir / "modules").exists():
            raise Refused(f"Submodules that you cloned would go too; push their work, then delete {clones}.")
        loose += worktree.loose_files(with_empty_folders=True)
    count = sum(file.is_symlink() or not file.is_dir() for file in loose)
    with workspace.intent("folder").recorded():
        for root in workspace.roots:
            kept_ref = f"refs/coding-jobs/kept/{Path(root.admin_dir).name}"
            workspace.repository(root)("update-ref", kept_ref, root.commit or root.base)
        workspace.home.kept.mkdir(mode=0o700, exist_ok=True)
        loose_files.keep(loose, workspace.path, workspace.kept)
        _delete(workspace)
        for root in workspace.roots:
            if delete_branches and root.is_own_branch:  # git keeps one that is checked out
                workspace.repository(root).try_to("branch", "--delete", "--force", root.branch)
    return count


def discard(workspace: Workspace) -> None:
    """For one that holds nobody's work: a spare, or one for checks."""
    with workspace.intent("folder").recorded():
        _delete(workspace)
    for worktree in workspace.checkouts():
        worktree.changing_files.path.unlink(missing_ok=True)
    forget_intents(workspace.home, workspace.job.worktree_id)


def set_aside(workspace: Workspace) -> Path | None:
    """For a folder that cannot be committed, and may hold work. Returns its new place, which we never touch again."""
    place = None
    if os.path.lexists(workspace.path):
        place = workspace.home.worktrees / f"set-aside-{workspace.job.worktree_id}-{os.urandom(2).hex()}"
        workspace.path.rename(place)
        for root in workspace.roots:  # or git there would act on the worktree that takes its place
            if (dot_git := place / (root.name or "") / ".git").is_file() and dot_git.resolve() == dot_git:
                dot_git.unlink()
    unregister(workspace)
    return place


def _delete(workspace: Workspace) -> None:
    home, name = workspace.home, workspace.job.worktree_id
    if os.path.lexists(workspace.path):
        home.unfinished.mkdir(mode=0o700, exist_ok=True)
        workspace.path.rename(home.unfinished / f"{name}.{os.urandom(4).hex()}")
    unregister(workspace)
    delete_unfinished(home, name)


def unregister(workspace: Workspace) -> None:
    for worktree in workspace.checkouts():
        worktree.registration.remove()


def delete_unfinished(home: Home, worktree_id: str) -> None:
    """The caller has that worktree's intent for its folder."""
    for path in home.unfinished.glob(f"{worktree_id}*"):
        remove_file_or_folder(path)


def delete_all_unfinished(home: Home) -> None:
    """What interrupted commands have left of any worktree."""

    def delete(worktree_id: str, _: object) -> None:
        delete_unfinished(home, worktree_id)

    for intent in Intent.all(home, "folder"):
        intent.recover(partial(delete, intent.subject), wait=False, strike_off=False)
