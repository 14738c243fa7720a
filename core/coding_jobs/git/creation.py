"""Making a workspace's checkouts: for its first job, or again after a removal."""

import os
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from coding_jobs.errors import Refused
from coding_jobs.git import GitError
from coding_jobs.git.registration import BranchHasMoved, Head
from coding_jobs.git.removal import set_aside
from coding_jobs.home import Home
from coding_jobs.models import Root
from coding_jobs.workspace import loose_files
from coding_jobs.workspace.submodules import gitlink
from coding_jobs.workspace.workspace import Workspace
from coding_jobs.workspace.worktree import Worktree

Tell = Callable[[str], None]


def prepare(workspace: Workspace, say: Tell = lambda _: None, warn: Tell = lambda _: None, spare_id: str = "") -> None:
    """Make the checkouts that are missing. What was interrupted there must have been recovered from.

    With `spare_id` it takes over the checkouts in that spare's folder, which must be at the roots' bases.
    """
    if spare_id:
        workspace.path = workspace.home.worktrees / spare_id
    if workspace.is_users_own:
        for root in workspace.roots:
            root.tree, worktree = None, workspace.worktree(root)
            if len(workspace.job.attempts) == 1:  # so that the job's changes can be told from the user's
                root.base = worktree.repository.commit(worktree.peek()[0], [root.submitted], "Before the job")
    elif missing := [root for root in workspace.roots if not (root.path and workspace.worktree(root).exists)]:
        Creation(workspace, say, warn, spare_id).complete(missing)
    for root in workspace.roots:
        root.path = str(workspace.worktree(root).path)


def require_worktrees_folder(home: Home) -> None:
    if not home.worktrees.is_dir():
        raise Refused(f"{home.worktrees} is not there; bring that folder or its disk back.")


def parent_of(workspace: Workspace, root: Root, module: Worktree) -> tuple[Worktree, str]:
    """The checkout that has this submodule, and its path there."""
    parent = next(each for each in workspace.checkouts(root) if each.path in module.path.parents)
    return parent, str(PurePosixPath(module.path.relative_to(parent.path)))


class Creation:
    """Each step is skipped if it is done, so it also finishes one that was interrupted."""

    def __init__(self, workspace: Workspace, say: Tell, warn: Tell, spare_id: str = "") -> None:
        self._workspace = workspace
        self._say = say
        self._warn = warn
        self._spare_id = spare_id

    def complete(self, roots: list[Root]) -> None:
        workspace, home = self._workspace, self._workspace.home
        require_worktrees_folder(home)
        with workspace.intent("folder").recorded():
            if not self._spare_id and not all(map(self._can_go_on_in, roots)):
                place = set_aside(workspace)
                self._warn(f"The job's record does not fit the worktree that was there, which is now at {place}.")
            for worktree in workspace.checkouts() if self._spare_id else []:
                if worktree.admin_dir.exists():  # from a spare that it did not finish taking
                    worktree.registration.remove()
            for root in roots:
                self._make_root(root)
            home.unfinished.mkdir(mode=0o700, exist_ok=True)
            draft = home.unfinished / f"{workspace.job.worktree_id}.file"
            loose_files.bring_back(workspace.kept, workspace.path, draft)
            for root in roots:  # last, so that a kept copy with edits in it wins
                wanted, worktree = workspace.to_include(root), workspace.worktree(root)
                if included := loose_files.copy_included(Path(root.repo), wanted, worktree, draft):
                    self._say(f"copied the ignored files that {loose_files.INCLUDE_FILE} names ({len(included)})")

    def _can_go_on_in(self, root: Root) -> bool:
        """A folder that the record lacks is from a runner that was killed, or from before Redis was set back."""
        worktree = self._workspace.worktree(root)
        if root.path or not worktree.exists:
            return True
        is_on_branch = worktree.is_checked_out and worktree.is_on(root.branch)
        return is_on_branch and worktree.git.is_ancestor(root.base, "HEAD")

    def _make_root(self, root: Root) -> None:
        worktree = self._workspace.worktree(root)
        is_trusted = not (root.path or worktree.is_checked_out) and (root.commit or root.base) == root.submitted
        if os.path.lexists(worktree.path) and not worktree.exists:
            raise Refused(f"A link has taken the place of {worktree.path}; remove it.")
        if not worktree.is_checked_out:
            is_trusted = self._check_out_root(root, is_trusted)
        if worktree.may_have_submodules:
            root.submodules = self._workspace.find_submodules(root, self._warn)
            self._make_submodules(root, is_trusted)
            if self._workspace.job.travels and not root.submodules and worktree.submodule_folders():
                self._warn(
                    "The submodules are empty, since none was sent along; the CLI sends those that are checked out."
                )

    def _check_out_root(self, root: Root, is_trusted: bool) -> bool:
        """Returns whether its files can still be trusted."""
        worktree, start = self._workspace.worktree(root), root.commit or root.base
        try:
            self._check_out(worktree, Head(start, root.branch or None, bool(root.path)), is_trusted)
            return is_trusted
        except BranchHasMoved:
            if self._spare_id or not root.branch.endswith(self._workspace.job.first_id.removeprefix("cj_")):
                raise
        except GitError as error:
            if "'refs/heads/cj' exists" not in str(error):
                if root.path and not worktree.repository.has_commit(start):
                    raise lost_commit(self._workspace, root) from None
                raise
            root.branch = root.branch.replace("/", "-", 1)  # a branch named cj leaves no room for any cj/…
            return self._check_out_root(root, is_trusted)
        # Its name has the job's id, so it is from an earlier start that the record does not know.
        repository, branch = worktree.repository, f"refs/heads/{root.branch}"
        if not repository.is_ancestor(start, tip := repository("rev-parse", branch)):
            repository("update-ref", f"refs/coding-jobs/retired/{tip}", tip)
            repository("update-ref", branch, start, tip)
        self._check_out(worktree, Head(start, root.branch, takes_branch_as_it_is=True), is_trusted=False)
        return False

    def _check_out(self, worktree: Worktree, head: Head, is_trusted: bool) -> None:
        name = self._spare_id + worktree.admin_dir.name.removeprefix(self._workspace.job.worktree_id)
        if self._spare_id and (spares := worktree.admin_dir.with_name(name)).is_dir():
            worktree.take_over(spares, head)
        else:
            worktree.create(head, is_trusted)

    def _make_submodules(self, root: Root, is_trusted: bool) -> None:
        for module in self._workspace.submodules(root):
            parent, path = parent_of(self._workspace, root, module)
            is_free = module.exists and (self._spare_id or not os.listdir(module.path))
            if module.is_checked_out or not parent.is_checked_out or not (commit := gitlink(parent.git, "HEAD", path)):
                continue
            if is_free and module.git_dir.is_dir() and module.repository.has_commit(commit):
                self._check_out(module, Head(commit), is_trusted)
            else:
                name = module.path.relative_to(self._workspace.path)
                self._warn(f"The submodule {name} is empty: its commit is not on this machine.")


class LostCommit(Refused):
    pass


def lost_commit(workspace: Workspace, root: Root) -> LostCommit:
    job, files = workspace.job, f" Its files are still in {workspace.path}." * workspace.path.is_dir()
    return LostCommit(
        f"{root.repo} no longer has the commits of {job.id}, as after a new clone or a prune; "
        f"fetch them again, or give the result up with `coding-jobs worktree remove {job.id}`.{files}"
    )
