"""All the checkouts of a job: one for each root, and one for each of their submodules."""

import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path, PurePosixPath

from coding_jobs.errors import Refused
from coding_jobs.git import Git, GitError
from coding_jobs.home import Home
from coding_jobs.models import Changes, Job, Root, Submodule
from coding_jobs.workspace import loose_files
from coding_jobs.workspace.dependencies import Dependencies
from coding_jobs.workspace.submodules import SubmoduleFinder, gitlink
from coding_jobs.workspace.worktree import Worktree, remove_folder

_COUNT = re.compile(r"(\d+) (file|insertion|deletion)")


def admin_dir(git_dir: str, worktree_id: str, name: str | None) -> str:
    return os.path.join(git_dir, "worktrees", f"{worktree_id}-{name}" if name else worktree_id)


def count_changes(repository: Git, before: str, after: str) -> Changes:
    summary = repository("diff-tree", "-r", "--shortstat", "--find-renames", before, after) if before != after else ""
    counts = _COUNT.findall(summary)
    return Changes(**{f"{word}s": int(count) for count, word in counts})


class Workspace:
    """It works on a copy of the job's roots, which the caller stores when it sees fit."""

    def __init__(self, home: Home, job: Job, environment: Mapping[str, str]) -> None:
        self.roots = [root.model_copy(deep=True) for root in job.roots]
        self.is_users_own = job.workspace == "current"
        self.path = Path(job.repo) if self.is_users_own else home.worktree(job.worktree_id)
        self._home = home
        self._job = job
        self._environment = environment
        self._kept = home.kept / job.worktree_id
        self._worktrees: dict[tuple[str, Path], Worktree] = {}
        self._spare_id: str | None = None
        self._to_include: dict[str, list[str]] = {}

    @property
    def is_new(self) -> bool:
        """It has never been checked out, on any machine, not even in part."""
        has_begun = any(root.path or root.commit for root in self.roots) or os.path.lexists(self.path)
        return not has_begun and self.path.name == self._job.worktree_id

    @property
    def exists(self) -> bool:
        return all(root.path and self.worktree(root).exists for root in self.roots)

    def worktree(self, root: Root) -> Worktree:
        return self._worktree(root.git_dir, root.admin_dir, self.path / root.name if root.name else self.path)

    def repository(self, root: Root) -> Git:
        return self.worktree(root).repository

    def _worktree(self, git_dir: str, admin: str, path: Path) -> Worktree:
        if (admin, path) not in self._worktrees:
            confine = self._job.sandbox != "none"
            self._worktrees[admin, path] = Worktree(
                self._home, Path(git_dir), Path(admin), path, self._environment, confine
            )
        return self._worktrees[admin, path]

    def submodules(self, root: Root) -> list[Worktree]:
        """Parents first."""
        top, name = self.worktree(root).path, Path(root.admin_dir).name
        return [
            self._worktree(module.git_dir, admin_dir(module.git_dir, name, f"m{number}"), top / module.path)
            for number, module in enumerate(root.submodules)
        ]

    def _populated(self) -> Iterator[Worktree]:
        """Innermost first."""
        for root in self.roots:
            worktrees = [*reversed(self.submodules(root)), self.worktree(root)]
            yield from (worktree for worktree in worktrees if worktree.exists and worktree.admin_dir.is_dir())

    def prepare(self, say: Callable[[str], None], warn: Callable[[str], None]) -> None:
        """Make the checkouts, unless an earlier job left them complete."""
        created = []
        for root in self.roots:
            worktree = self.worktree(root)
            if self.is_users_own:
                root.tree = None
                if len(self._job.attempts) == 1:  # so that the job's changes can be told from the user's
                    root.base = worktree.repository.commit(worktree.peek()[0], [root.submitted], "Before the job")
            elif not (root.path and worktree.exists):
                self._create(root, worktree, warn)
                created.append(root)
            root.path = str(worktree.path)
        loose_files.bring_back(self._kept, self.path)
        for root in created:  # last, so that a kept copy with edits in it wins
            if included := loose_files.copy_included(Path(root.repo), self.to_include(root), self.worktree(root)):
                say(f"copied the ignored files that {loose_files.INCLUDE_FILE} names ({len(included)})")

    def move_into(self, spare_id: str) -> None:
        """`prepare` then takes over the checkouts in that spare's folder, which must be at the roots' bases."""
        self._spare_id, self.path = spare_id, self._home.worktrees / spare_id

    def to_include(self, root: Root) -> list[str]:
        if root.repo not in self._to_include:
            users = Git(Path(root.repo), environment=self._environment)
            self._to_include[root.repo] = [] if root.repo == root.git_dir else loose_files.to_include(users)
        return self._to_include[root.repo]

    def find_submodules(self, root: Root, warn: Callable[[str], None] = lambda _: None) -> list[Submodule]:
        if self._job.travels:  # only those that were sent: a worker's logins and files are not the submitter's
            return root.submodules
        return root.submodules or SubmoduleFinder(self._home, root, self._environment, warn).find()

    def _check_out(
        self, worktree: Worktree, start: str, branch: str | None, is_trusted: bool, reuse_branch: bool = False
    ) -> None:
        if self._spare_id:
            spares = worktree.admin_dir.with_name(
                self._spare_id + worktree.admin_dir.name[len(self._job.worktree_id) :]
            )
            if spares.is_dir():
                return worktree.take_over(spares, start, branch)
        return worktree.create(start, branch, is_trusted, reuse_branch)

    def _create(self, root: Root, worktree: Worktree, warn: Callable[[str], None]) -> None:
        start, is_rebuilt = root.commit or root.base, bool(root.path)
        is_trusted = start == root.submitted and not is_rebuilt
        try:
            self._check_out(worktree, start, root.branch or None, is_trusted, reuse_branch=is_rebuilt)
        except GitError as error:
            if "'refs/heads/cj' exists" not in str(error):
                raise
            root.branch = root.branch.replace("/", "-", 1)  # a branch named cj leaves no room for any cj/…
            self._check_out(worktree, start, root.branch, is_trusted)
        if (worktree.path / ".gitmodules").exists():
            root.submodules = self.find_submodules(root, warn)
            self._create_submodules(root, is_trusted, warn)
            if self._job.travels and not root.submodules and worktree.submodule_folders():
                warn("The submodules are empty, since none was sent along; the CLI sends those that are checked out.")
        for note, kept in self._kept_notes(worktree):
            if kept.exists():
                shutil.copyfile(kept, note)

    def _kept_notes(self, worktree: Worktree) -> list[tuple[Path, Path]]:
        return [(note, self._home.kept / f"{worktree.admin_dir.name}.{kind}") for kind, note in worktree.notes.items()]

    def _create_submodules(self, root: Root, is_trusted: bool, warn: Callable[[str], None]) -> None:
        parents = [self.worktree(root)]
        for module in self.submodules(root):
            parent = next(parent for parent in reversed(parents) if module.path.is_relative_to(parent.path))
            commit = gitlink(parent.git, "HEAD", str(PurePosixPath(module.path.relative_to(parent.path))))
            if commit and module.exists and module.repository.resolve(f"{commit}^{{commit}}"):
                self._check_out(module, commit, None, is_trusted)
                parents.append(module)
            elif commit:
                warn(f"The submodule {module.path.relative_to(self.path)} is empty: its commit is not on this machine.")

    def require_settled(self) -> None:
        branches = {self.worktree(root).path: root.branch for root in self.roots}
        for worktree in self._populated():
            worktree.require_settled(branches.get(worktree.path))

    def checkpoint(self, message: str) -> tuple[Changes, list[str]]:
        """Commit the files as they are. Returns the changes since the base, and what stays uncommitted."""
        changes, left_out = Changes(), [f"{path.name} (in no repository)" for path in self._strays()]
        for root in self.roots:
            worktree = self.worktree(root)
            if self.is_users_own:
                root.tree, found = worktree.peek()
                worktree.remove_placeholders(found)
            else:
                for module in reversed(self.submodules(root)):
                    if module.exists and module.admin_dir.is_dir():
                        left = module.checkpoint(f"refs/coding-jobs/work/{module.admin_dir.name}", message).left_out
                        left_out += [f"{module.path.relative_to(self.path)}/{path}" for path in left]
                root.commit, left = worktree.checkpoint(f"refs/heads/{root.branch}", message)
                left_out += map(root.from_top, left)
            changes += count_changes(worktree.repository, root.base, root.tree or root.commit or root.base)
        if not self.is_users_own:
            with_submodules = [each for each in self._populated() if (each.path / ".gitmodules").exists()]
            unseen = [file.relative_to(self.path) for file in self._in_empty_submodules(with_submodules)]
            left_out += [f"{file} (in a submodule that is not checked out)" for file in unseen]
        return changes, left_out

    def latest(self, root: Root) -> str:
        """A commit or tree with what is really there, edits by the user included. Nothing is changed for it."""
        worktree = self.worktree(root)
        if root.tree or not root.path:
            return root.tree or root.base
        if not worktree.exists or not worktree.admin_dir.is_dir():
            tip = worktree.repository.resolve(f"refs/heads/{root.branch}")
            return tip or root.commit or root.base
        with worktree.staged_aside() as (git, found):
            if found.head and not found.to_store and not found.deleted:
                return found.head
            return git.commit(git("write-tree"), filter(None, [found.head]), "Not yet committed")

    def changed_files(self, root: Root, *options: str) -> list[str]:
        """At the last checkpoint, from the top of the workspace."""
        tip = root.tree or root.commit or root.base
        paths = self.repository(root).paths("diff-tree", "-r", "-z", "--name-only", *options, root.base, tip)
        return list(map(root.from_top, paths))

    def included_files(self) -> list[Path]:
        return [worktree.path / path for worktree in map(self.worktree, self.roots) for path in worktree.withheld()]

    def discard_changes(self) -> list[str]:
        """Undo what a check did to the files since the last checkpoint, keeping it under a hidden ref."""
        worktrees = [] if self.is_users_own else map(self.worktree, self.roots)
        return [path for each in worktrees for path in each.discard_changes(f"refs/coding-jobs/undone/{self._job.id}")]

    def undo_setup(self) -> None:
        """For a spare, which holds nobody's work. `prepare` checks its submodules out again."""
        for stray in self._strays():
            remove_folder(stray) if stray.is_dir() and not stray.is_symlink() else stray.unlink()
        for root in self.roots:
            if not (worktree := self.worktree(root)).exists:
                raise Refused(f"Setup has replaced the folder {worktree.path}; make it write only inside it.")
            for module in self.submodules(root):
                module.unregister()
            worktree.undo_setup()

    def remove(self, delete_branches: bool) -> int:
        """After a checkpoint. A hidden ref keeps the commits. Returns the number of other files that are kept."""
        worktrees = list(self._populated())
        loose = [file for path in self._strays() for file in Dependencies(self.path).other_files(path)]
        loose += self._in_empty_submodules(worktrees)
        self._home.kept.mkdir(mode=0o700, exist_ok=True)
        for worktree in worktrees:
            if (clones := worktree.admin_dir / "modules").exists():
                raise Refused(f"Submodules that you cloned would go too; push their work, then delete {clones}.")
            loose += worktree.loose_files()
            for note, kept in self._kept_notes(worktree):
                if note.exists():
                    shutil.copyfile(note, kept)
        loose_files.keep(loose, self.path, self._kept)
        for root in self.roots:
            self.repository(root)(
                "update-ref", f"refs/coding-jobs/kept/{Path(root.admin_dir).name}", root.commit or root.base
            )
        self.discard()
        for root in self.roots:
            if delete_branches and root.is_own_branch:
                self.repository(root).ask(
                    "branch", "--delete", "--force", root.branch
                )  # git keeps one that is checked out
        return len(loose)

    def discard(self) -> None:
        for root in self.roots:
            for worktree in [*self.submodules(root), self.worktree(root)]:
                worktree.unregister()
        remove_folder(self.path)

    def _in_empty_submodules(self, parents: list[Worktree]) -> list[Path]:
        """Git does not look into a submodule's folder, even if nothing is checked out there."""
        populated = {worktree.path for worktree in self._populated()}
        folders = [folder for parent in parents for folder in parent.submodule_folders() if folder not in populated]
        dependencies = Dependencies(self.path)
        return [file for folder in folders if folder.resolve() == folder for file in dependencies.other_files(folder)]

    def _strays(self) -> list[Path]:
        """What lies beside the roots of a workspace that has several."""
        names = {root.name for root in self.roots}
        if None in names or not self.path.is_dir():
            return []
        others = [path for path in self.path.iterdir() if path.name not in names]
        return [path for path in others if not path.is_dir() or any(files for _, _, files in os.walk(path))]


def scratch_copy(job: Job, commits: list[str]) -> Job:
    """The job as if it had a second workspace, at these commits and on no branch, for running checks in."""
    worktree_id = f"{job.worktree_id}-check"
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
