"""One checkout of one repository."""

import os
import shutil
import stat
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from coding_jobs.confinement.filters import with_filters_confined
from coding_jobs.errors import Refused
from coding_jobs.git import Git, GitError
from coding_jobs.home import Home
from coding_jobs.workspace.dependencies import Dependencies
from coding_jobs.workspace.generated import Generated
from coding_jobs.workspace.lease import one_at_a_time
from coding_jobs.workspace.staging import Survey, stage
from coding_jobs.workspace.unfinished import how_to_end, unfinished_in

_ADD_TRIES = 5
_MOST_NAMED_FILES = 30
_PARALLEL_CHECKOUT = ("-c", "checkout.workers=0", "-c", "checkout.thresholdForParallelism=2000")


class Checkpoint(NamedTuple):
    commit: str
    left_out: list[str]


def remove_folder(folder: Path) -> None:
    """A build may have left folders that even their owner cannot write to."""
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists() and not folder.is_symlink():
        for parent, names, _ in os.walk(folder):
            for path in (Path(parent, name) for name in names):
                if not path.is_symlink():
                    path.chmod(stat.S_IRWXU)
        shutil.rmtree(folder, ignore_errors=True)


class Worktree:
    def __init__(
        self, home: Home, git_dir: Path, admin_dir: Path, path: Path, environment: Mapping[str, str], confine: bool
    ) -> None:
        self.path = path
        self.admin_dir = admin_dir
        self._environment = environment
        self._home = home
        self.git_dir = git_dir
        self._confine = confine
        self._withheld_list = admin_dir / "coding-jobs-withheld"
        self._generated_list = admin_dir / "coding-jobs-generated"
        self.notes = {"withheld": self._withheld_list, "generated": self._generated_list}  # these outlast a removal
        self.set_up_mark = admin_dir / "coding-jobs-set-up"

    @cached_property
    def repository(self) -> Git:
        return Git(self._home.worktrees, git_dir=self.git_dir, environment=self._environment)

    @cached_property
    def git(self) -> Git:
        return Git(self.path, git_dir=self.admin_dir, work_tree=self.path, environment=self._environment)

    @property
    def exists(self) -> bool:
        """An agent may have put a link in its place, which we must not follow."""
        return self.path.is_dir() and self.path.resolve() == self.path

    def create(self, start: str, branch: str | None, is_trusted: bool, reuse_branch: bool = False) -> None:
        """`is_trusted`: no agent wrote the files, so the user's filters may run on them as in any checkout."""
        remove_folder(self.path)
        self._register(start, branch, reuse_branch)
        with with_filters_confined(self.git, self.git_dir, None, self._home, self._confine and not is_trusted) as git:
            git(*_PARALLEL_CHECKOUT, "read-tree", "--reset", "-u", "HEAD")

    def take_over(self, spares_admin_dir: Path, start: str, branch: str | None) -> None:
        """The files are there already, as a spare's that has been brought to `start`."""
        self._register(start, branch, reuse_branch=False)
        for file in spares_admin_dir.iterdir():
            if file.name.startswith(("index", "sharedindex.", "coding-jobs-")):
                file.rename(self.admin_dir / file.name)
        with self.repository_lock():
            remove_folder(spares_admin_dir)

    def _register(self, start: str, branch: str | None, reuse_branch: bool) -> None:
        # git names its own folder after the checkout's, so that is made under a unique name and then moved.
        made_at = self._home.worktrees / self.admin_dir.name
        for tries_left in reversed(range(_ADD_TRIES)):
            try:
                with self.repository_lock():
                    for leftover in (made_at, self.admin_dir):
                        remove_folder(leftover)
                    self._add(made_at, start, branch, reuse_branch)
                break
            except GitError as error:
                # The user's own git commands ignore our lock. Any other failure would only come again.
                if not tries_left or not any(sign in str(error) for sign in ("worktrees/", ".lock")):
                    raise
                time.sleep(0.05)
        if made_at != self.path:
            self.path.mkdir(parents=True, exist_ok=True)
            if not self.exists:
                raise Refused(f"A link has taken the place of {self.path}; remove it.")
            (made_at / ".git").replace(self.path / ".git")
            made_at.rmdir()
            (self.admin_dir / "gitdir").write_bytes(os.fsencode(self.path / ".git") + b"\n")

    def _add(self, path: Path, start: str, branch: str | None, reuse_branch: bool) -> None:
        add = ("worktree", "add", "--quiet", "--no-checkout")
        if not branch:
            self.repository(*add, "--detach", str(path), start)
            return
        try:
            self.repository(*add, "--no-track", "-b", branch, str(path), start)
        except GitError:
            if not (tip := self.repository.resolve(f"refs/heads/{branch}")):
                raise
            if tip != start and not reuse_branch:
                raise Refused(
                    f"The branch {branch} now has other commits; start the job with another --branch."
                ) from None
            self.repository(*add, str(path), branch)

    def withhold(self, paths: list[str]) -> None:
        """Keep these files out of every commit, whatever becomes of .gitignore."""
        self._withheld_list.write_bytes(os.fsencode("\0".join(paths)))

    def withheld(self) -> set[str]:
        listed = self._withheld_list.read_bytes() if self._withheld_list.exists() else b""
        return set(filter(None, os.fsdecode(listed).split("\0")))

    def generated(self) -> Generated:
        return Generated(self.path, self._generated_list)

    def loose_files(self) -> list[Path]:
        """Those that git does not track, apart from dependencies and caches, which `setup` can make again."""
        dependencies, untracked = Dependencies(self.path), self.git.paths("ls-files", "-z", "--others", "--directory")
        return [file for path in untracked for file in dependencies.other_files(self.path / path)]

    def submodule_folders(self) -> list[Path]:
        return [self.path / folder for folder in self.git.gitlinks()]

    def require_settled(self, branch: str | None) -> None:
        """What a person left half done here is not the job's result."""
        if operation := unfinished_in(self.admin_dir):
            raise Refused(f"A git {operation} is unfinished in {self.path}; {how_to_end(operation)} there.")
        if self.git("ls-files", "--unmerged"):
            raise Refused(f"{self.path} has unresolved conflicts; resolve them and `git add` the files there.")
        if branch and self.git.ask("symbolic-ref", "HEAD") != f"refs/heads/{branch}":
            raise Refused(f"{self.path} is no longer on the job's branch; run `git switch {branch}` there.")

    def checkpoint(self, ref: str, message: str) -> Checkpoint:
        """Commit the files as they are, and point `ref` at that. No process may be at work in them."""
        (self.admin_dir / "index.lock").unlink(missing_ok=True)
        found = self._stage(self.git, self.admin_dir / "index")
        self.remove_placeholders(found)
        generated = self.generated()
        generated.set_changes(generated.changes.keys() - {*found.to_store, *found.deleted})  # the agent's from now on
        is_branch = ref.startswith("refs/heads/")
        has_switched = is_branch and found.branch != ref.removeprefix("refs/heads/")
        commit = tip = found.head
        parents = [found.head] if found.head else []
        if has_switched:  # keep both lines, and move only the job's own branch
            tip = self.git.resolve(ref)
            if tip and (not found.head or self.git.ask("merge-base", "--is-ancestor", tip, found.head) is None):
                parents.append(tip)
        if found.to_store or found.deleted or parents != [commit] or not commit:
            commit = self.git.commit(self.git("write-tree"), parents, message)
        if commit != tip:
            self.git("update-ref", "-m", "checkpoint", ref, commit, *([tip or ""] if is_branch else []))
            if not is_branch:
                self.git("update-ref", "--no-deref", "HEAD", commit)
        if has_switched:
            self.git("symbolic-ref", "HEAD", ref)
        return Checkpoint(commit, [*found.left_out, *(f"{path} (changed by setup)" for path in generated.changes)])

    def peek(self) -> tuple[str, Survey]:
        """The files as a tree."""
        with self.staged_aside() as (git, found):
            return git("write-tree"), found

    @contextmanager
    def staged_aside(self) -> Iterator[tuple[Git, Survey]]:
        """A git with the files staged in a copy of the index, so that the checkout is left as it is."""
        with tempfile.TemporaryDirectory(dir=self._home.scratch) as folder:
            index = Path(folder, "index")
            if (self.admin_dir / "index").exists():
                shutil.copy2(self.admin_dir / "index", index)
            git = self.git.with_index(index)
            yield git, self._stage(git, index)

    def tree_with(self, paths: list[str]) -> str:
        """HEAD's tree, with these files as they are now."""
        with with_filters_confined(self.git, self.git_dir, self.admin_dir / "index", self._home, self._confine) as git:
            git("update-index", "--add", "--remove", "-z", "--stdin", feed="\0".join(paths) + "\0")
        return self.git("write-tree")

    def remove_placeholders(self, found: Survey) -> None:
        for placeholder in found.placeholders:
            (self.path / placeholder).unlink()

    def set_files(self, commit: str, move_head: bool = True) -> None:
        """Make the files that git knows those of `commit`. What setup changed stays, unless `commit` changes it too."""
        index = self.admin_dir / "index"
        self._stage(self.git, index)
        current = self.git("write-tree")
        with with_filters_confined(self.git, self.git_dir, index, self._home, self._confine, writes=True) as git:
            git("read-tree", "--reset", "-u", current, commit)
        if move_head:
            self.git("update-ref", "HEAD", commit)

    def differences(self, is_trusted: bool) -> list[str]:
        """From HEAD, ignored files included, each as git's two letters, a space and the path."""
        asked = ("--porcelain", "-z", "-unormal", "--ignored=matching", "--no-renames", "--ignore-submodules=all")
        index, confine = self.admin_dir / "index", self._confine and not is_trusted
        with with_filters_confined(self.git, self.git_dir, index, self._home, confine) as git:
            return git.paths("status", *asked)

    def switch_files(self, commit: str, is_trusted: bool, modified: list[str]) -> None:
        """Write only those that differ between HEAD and `commit`. `modified` names them, if none comes or goes."""
        index, confine = self.admin_dir / "index", self._confine and not is_trusted
        with with_filters_confined(self.git, self.git_dir, index, self._home, confine, writes=True) as git:
            # By name it takes a third of the time in a large repository, but fails for what is sparse.
            by_name = ("--literal-pathspecs", "checkout", "--quiet", commit, "--", *modified)
            if not 0 < len(modified) <= _MOST_NAMED_FILES or git.ask(*by_name) is None:
                git(*_PARALLEL_CHECKOUT, "read-tree", "--reset", "-u", "HEAD", commit)

    def undo_setup(self) -> None:
        """Leave HEAD's files and nothing else. Submodules are left empty."""
        for folder in self.submodule_folders() if (self.path / ".gitmodules").exists() else []:
            if folder.resolve() == folder:
                remove_folder(folder)
        self.git("clean", "-ffdxq")
        index = self.admin_dir / "index"
        with with_filters_confined(self.git, self.git_dir, index, self._home, self._confine, writes=True) as git:
            git("read-tree", "--reset", "-u", "HEAD")
        for note in (*self.notes.values(), self.set_up_mark):
            note.unlink(missing_ok=True)

    def discard_changes(self, keep_at: str) -> list[str]:
        """Go back to HEAD, with what is undone kept at the ref `keep_at`. Returns the files concerned."""
        generated = self.generated()
        generated.set_changes(generated.changes)  # a check may have made them anew
        found = self._stage(self.git, self.admin_dir / "index")
        if changed := [*found.to_store, *found.deleted]:
            self.git("update-ref", keep_at, self.git.commit(self.git("write-tree"), ["HEAD"], "What a check changed"))
            self.set_files("HEAD", move_head=False)
        return changed

    def unregister(self) -> None:
        """Not `git worktree prune`, which would also drop those of the user's own whose folders are away."""
        with self.repository_lock():
            remove_folder(self.admin_dir)

    def _stage(self, git: Git, index: Path) -> Survey:
        with with_filters_confined(git, self.git_dir, index, self._home, self._confine) as reader:
            return stage(reader, self.withheld(), self.generated().untouched())

    def repository_lock(self) -> AbstractContextManager[None]:
        """Two `worktree add` at once read each other's half-written files."""
        return one_at_a_time(self._home, "repository", self.git_dir)
