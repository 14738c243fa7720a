"""All the checkouts of a job: one for each root, and one for each of their submodules."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from coding_jobs.errors import Refused
from coding_jobs.git import Git
from coding_jobs.git.intents import Intent, Step
from coding_jobs.git.left_out import LeftOut
from coding_jobs.git.links import Links
from coding_jobs.home import Home
from coding_jobs.models import Changes, Job, Root, Submodule
from coding_jobs.workspace import loose_files
from coding_jobs.workspace.dependencies import Dependencies
from coding_jobs.workspace.submodules import SubmoduleFinder
from coding_jobs.workspace.taking_commits import take_commits
from coding_jobs.workspace.worktree import Worktree

_COUNT = re.compile(r"(\d+) (file|insertion|deletion)")


def admin_dir(git_dir: str, worktree_id: str, name: str | None) -> str:
    return os.path.join(git_dir, "worktrees", f"{worktree_id}-{name}" if name else worktree_id)


def count_changes(repository: Git, before: str, after: str) -> Changes:
    summary = repository("diff-tree", "-r", "--shortstat", "--find-renames", before, after) if before != after else ""
    counts = _COUNT.findall(summary)
    return Changes(**{f"{word}s": int(count) for count, word in counts})


class Latest(NamedTuple):
    tips: list[str]  # for each root a commit, or in the user's own checkout a tree
    left_out: list[LeftOut] | None  # None: not asked for, or there are no files to look at


class Workspace:
    """It works on a copy of the job's roots, which the caller stores when it sees fit.

    `git.creation`, `git.removal` and `git.recovery` make, remove and mend its folder.
    """

    def __init__(self, home: Home, job: Job, environment: Mapping[str, str]) -> None:
        self.roots = [root.model_copy(deep=True) for root in job.roots]
        self.is_users_own = job.workspace == "current"
        self.path = Path(job.repo) if self.is_users_own else home.worktree(job.worktree_id)
        self.home = home
        self.job = job
        self.kept = home.kept / job.worktree_id  # the files outside git, while the folder is removed
        self.environment = environment
        self._worktrees: dict[tuple[str, Path], Worktree] = {}
        self._to_include: dict[str, list[str]] = {}

    @property
    def is_new(self) -> bool:
        """It has never been checked out, on any machine, not even in part."""
        has_begun = any(root.path or root.commit for root in self.roots) or os.path.lexists(self.path)
        return not has_begun and self.path.name == self.job.worktree_id

    @property
    def exists(self) -> bool:
        return all(root.path and self.worktree(root).exists for root in self.roots)

    @property
    def working_folder(self) -> Path:
        """The package's, unless the agent has removed that or put a link in its place."""
        folder = self.path / self.job.working_folder
        return folder if folder == self.path or (folder.is_dir() and folder.resolve() == folder) else self.path

    @property
    def is_whole(self) -> bool:
        """Whether its files are known to be the job's work: no step is changing them, and none was interrupted."""
        steps = [self.intent(step) for step in ("folder", "setup", "verify")]
        steps += [worktree.changing_files for worktree in self.checkouts()]
        is_forgotten = any(each.exists and not each.is_checked_out for each in map(self.worktree, self.roots))
        return self.is_users_own or not (is_forgotten or any(step.path.exists() for step in steps))

    @property
    def links(self) -> Links:
        checkouts = [Path(root.repo) for root in self.roots]
        checkouts += [git_dir.parent for root in self.roots if (git_dir := Path(root.git_dir)).name == ".git"]
        return Links(self.path, [*checkouts, self.home.data, self.home.worktrees])

    def intent(self, step: Step) -> Intent:
        return Intent(self.home, self.job.worktree_id, step)

    def worktree(self, root: Root) -> Worktree:
        return self._worktree(root.git_dir, root.admin_dir, self.path / root.name if root.name else self.path)

    def repository(self, root: Root) -> Git:
        return self.worktree(root).repository

    def _worktree(self, git_dir: str, admin: str, path: Path) -> Worktree:
        if (admin, path) not in self._worktrees:
            confine, links = self.job.sandbox != "none", None if self.is_users_own else self.links
            self._worktrees[admin, path] = Worktree(
                self.home, Path(git_dir), Path(admin), path, self.environment, confine, links
            )
        return self._worktrees[admin, path]

    def submodules(self, root: Root) -> list[Worktree]:
        """Parents first."""
        top, name = self.worktree(root).path, Path(root.admin_dir).name
        return [
            self._worktree(module.git_dir, admin_dir(module.git_dir, name, f"m{number}"), top / module.path)
            for number, module in enumerate(root.submodules)
        ]

    def checkouts(self, *roots: Root) -> Iterator[Worktree]:
        """Of these roots or of all, innermost first, whether they are on disk or not."""
        for root in roots or self.roots:
            yield from [*reversed(self.submodules(root)), self.worktree(root)]

    def populated(self, *roots: Root) -> list[Worktree]:
        return [worktree for worktree in self.checkouts(*roots) if worktree.is_checked_out]

    def from_top(self, worktree: Worktree, path: str) -> str:
        return path if worktree.path == self.path else f"{worktree.path.relative_to(self.path)}/{path}"

    def to_include(self, root: Root) -> list[str]:
        if root.repo not in self._to_include:
            users = Git(Path(root.repo), environment=self.environment)
            self._to_include[root.repo] = [] if root.repo == root.git_dir else loose_files.to_include(users)
        return self._to_include[root.repo]

    def find_submodules(self, root: Root, warn: Callable[[str], None] = lambda _: None) -> list[Submodule]:
        if self.job.travels:  # only those that were sent: a worker's logins and files are not the submitter's
            return root.submodules
        return root.submodules or SubmoduleFinder(self.home, root, self.environment, warn).find()

    def require_settled(self) -> None:
        branches = {self.worktree(root).path: root.branch for root in self.roots}
        for worktree in self.populated():
            worktree.require_settled(branches.get(worktree.path))

    def checkpoint(self, message: str | None = None, warn: Callable[[str], None] = lambda _: None) -> list[LeftOut]:
        """Take the agent's commits, and commit the files as they are. Returns what stays uncommitted.

        Without a message, the commits are the very ones that `look` has named for these files.
        """
        if self.is_users_own:
            for root in self.roots:
                root.tree, found = self.worktree(root).peek()
                self.worktree(root).remove_placeholders(found)
            return []
        if not self.is_whole:
            raise Refused(f"A step in {self.path} was interrupted, so its files cannot be trusted; try again.")
        left_out = []
        with self.intent("commit").recorded():
            for root in self.roots:
                if not self.worktree(root).exists:
                    root.commit = self._branch_tip(root)
                # Other machines, and whoever had the branch before, may build on its commits.
                base = root.base if root.is_own_branch and not self.job.travels else None
                for worktree in self.populated(root):
                    is_root = worktree is self.worktree(root)
                    ref = f"refs/heads/{root.branch}" if is_root else f"refs/coding-jobs/work/{worktree.admin_dir.name}"
                    (worktree.admin_dir / "index.lock").unlink(missing_ok=True)
                    for warning in take_commits(self.home, worktree, root.branch if is_root else None, base):
                        warn(warning)
                    commit, left = worktree.checkpoint(ref, message or self._saving, _last_known(root), not message)
                    root.commit = commit if is_root else root.commit
                    left_out += self._from_top(worktree, left)
        return [*left_out, *self._outside_checkouts()]

    def look(self, with_ignored: bool = False) -> Latest:
        """What is really there, edits by the user included. Nothing is changed for it."""
        seen = [self._look_at(root, with_ignored) for root in self.roots]
        has_files = with_ignored and self.is_whole and self.exists and not any(root.tree for root in self.roots)
        left_out = [each for _, in_root in seen for each in in_root]
        return Latest([tip for tip, _ in seen], [*left_out, *self._outside_checkouts()] if has_files else None)

    def latest(self, root: Root) -> str:
        return self._look_at(root, with_ignored=False)[0]

    def _look_at(self, root: Root, with_ignored: bool) -> tuple[str, list[LeftOut]]:
        if root.tree or not root.path:
            return root.tree or root.base, []
        if not (self.is_whole and self.worktree(root).exists):
            return self._branch_tip(root), []
        edited: dict[Path, str] = {}  # the commits of the submodules that have edits
        left_out = []
        for worktree in self.populated(root) or [self.worktree(root)]:
            below = (path for path in edited if worktree.path in path.parents)
            inner = {str(path.relative_to(worktree.path)): edited[path] for path in below}
            commit, left = worktree.latest(self._saving, _last_known(root), inner, with_ignored)
            left_out += self._from_top(worktree, left)
            if worktree is not self.worktree(root) and commit != worktree.git.resolve("HEAD"):
                edited[worktree.path] = commit
        return commit, left_out

    @property
    def _saving(self) -> str:
        return f"Save the files of {self.job.worktree_id}\n"

    def _branch_tip(self, root: Root) -> str:
        return self.repository(root).resolve(f"refs/heads/{root.branch}") or root.commit or root.base

    def _from_top(self, worktree: Worktree, left_out: list[LeftOut]) -> list[LeftOut]:
        return [each._replace(path=self.from_top(worktree, each.path)) for each in left_out]

    def _outside_checkouts(self) -> list[LeftOut]:
        with_submodules = [each for each in self.populated() if each.may_have_submodules]
        unseen = [str(file.relative_to(self.path)) for file in self.in_empty_submodules(with_submodules)]
        return [
            *(LeftOut(path.name, "in no repository") for path in self.strays()),
            *(LeftOut(path, "in a submodule that is not checked out", may_be_work=True) for path in unseen),
        ]

    def changed_files(self, root: Root, *options: str) -> list[str]:
        """At the last checkpoint, from the top of the workspace."""
        tip = root.tree or root.commit or root.base
        paths = self.repository(root).paths("diff-tree", "-r", "-z", "--name-only", *options, root.base, tip)
        return list(map(root.from_top, paths))

    def included_files(self) -> list[Path]:
        return [worktree.path / path for worktree in map(self.worktree, self.roots) for path in worktree.withheld()]

    def in_empty_submodules(self, parents: list[Worktree]) -> list[Path]:
        """Git does not look into a submodule's folder, even if nothing is checked out there."""
        populated = {worktree.path for worktree in self.populated()}
        folders = [folder for parent in parents for folder in parent.submodule_folders() if folder not in populated]
        dependencies = Dependencies(self.path)
        return [file for folder in folders if folder.resolve() == folder for file in dependencies.other_files(folder)]

    def strays(self) -> list[Path]:
        """What lies beside the roots of a workspace that has several."""
        names = {root.name for root in self.roots}
        if None in names or not self.path.is_dir():
            return []
        others = [path for path in self.path.iterdir() if path.name not in names]
        return [path for path in others if not path.is_dir() or any(files for _, _, files in os.walk(path))]


def _last_known(root: Root) -> list[str]:
    return [*filter(None, [root.commit]), root.base]
