"""What a repository knows of one of our checkouts: its folder in `.git/worktrees`, and the branch that it is on."""

import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from coding_jobs.disk import remove_folder, replace_file
from coding_jobs.errors import Refused
from coding_jobs.git import Git, GitError
from coding_jobs.git.private_dir import PrivateDir
from coding_jobs.home import Home
from coding_jobs.workspace.lease import one_at_a_time

_ADD_TRIES = 5
_OUR_NAMES = ("wt_*", "sp_*", "check-wt_*")


class Head(NamedTuple):
    """What a new checkout is on."""

    commit: str
    branch: str | None = None
    takes_branch_as_it_is: bool = False  # if that exists already; else it must be at `commit`


class BranchHasMoved(Refused):
    pass


class Registration:
    def __init__(self, home: Home, repository: Git, git_dir: Path, admin_dir: Path) -> None:
        self._home = home
        self._repository = repository
        self._git_dir = git_dir
        self._admin_dir = admin_dir
        self._draft = home.unfinished / admin_dir.name  # git names its own folder after the checkout's

    @contextmanager
    def drafted(self, head: Head) -> Iterator[Path]:
        """An empty checkout in a place of its own."""
        self._require_not_moved()
        self._home.unfinished.mkdir(mode=0o700, exist_ok=True)
        try:
            self._add(head)
            yield self._draft
        except BaseException:
            if self._draft.exists():  # else it has been put in place
                self.remove()
            raise

    def attach(self, folder: Path, head: Head) -> None:
        """For a folder that has its files already. It gets no index."""
        with self.drafted(head) as draft:
            self.point_at(folder)
            (draft / ".git").replace(folder / ".git")
            draft.rmdir()

    def point_at(self, folder: Path) -> None:
        replace_file(self._admin_dir / "gitdir", os.fsencode(folder / ".git") + b"\n")

    def remove(self) -> None:
        """Not `git worktree prune`, which would also drop those of the user's own whose folders are away."""
        self._require_not_moved()
        with self.lock():
            self._remove_own_folder()
        PrivateDir(self._home, self._admin_dir).delete()
        remove_folder(self._draft)

    def remove_half_made(self) -> None:
        """Those that a killed `git worktree add` of any job has left. They would fail all others."""

        def find() -> Iterator[Path]:
            for note in (each for ours in _OUR_NAMES for each in self._git_dir.glob(f"worktrees/{ours}/locked")):
                with suppress(FileNotFoundError):
                    yield from [note.parent] if note.read_bytes().strip() == b"initializing" else []

        if any(find()):
            with self.lock():  # which shows that whoever began them is dead
                for folder in list(find()):
                    remove_folder(folder)

    def lock(self) -> AbstractContextManager[None]:
        """Two `worktree add` at once read each other's half-written files."""
        return one_at_a_time(self._home, "repository", self._git_dir)

    def _remove_own_folder(self) -> None:
        with suppress(FileNotFoundError):
            (self._admin_dir / "gitdir").unlink()  # from here on, git passes over it
        remove_folder(self._admin_dir)

    def _require_not_moved(self) -> None:
        with suppress(FileNotFoundError, NotADirectoryError):
            dot_git = Path(os.fsdecode((self._admin_dir / "gitdir").read_bytes().strip()))
            if dot_git.is_absolute() and not dot_git.is_relative_to(self._home.worktrees) and dot_git.is_file():
                raise Refused(f"The worktree has been moved to {dot_git.parent}; `git worktree move` it back first.")

    def _add(self, head: Head) -> None:
        for tries_left in reversed(range(_ADD_TRIES)):
            try:
                remove_folder(self._draft)
                with self.lock():
                    self._remove_own_folder()
                    return self._try_to_add(*head)
            except GitError as error:
                # The user's own git commands ignore our lock. Any other failure would only come again.
                if not tries_left or not any(sign in str(error) for sign in ("worktrees/", ".lock")):
                    raise
                self.remove_half_made()
                time.sleep(0.05)
        return None

    def _try_to_add(self, start: str, branch: str | None, takes_branch_as_it_is: bool) -> None:
        add = ("worktree", "add", "--quiet", "--no-checkout")
        if not branch:
            self._repository(*add, "--detach", str(self._draft), start)
            return
        try:
            self._repository(*add, "--no-track", "-b", branch, str(self._draft), start)
        except GitError:
            if not (tip := self._repository.resolve(f"refs/heads/{branch}")):
                raise
            if tip != start and not takes_branch_as_it_is:
                raise BranchHasMoved(
                    f"The branch {branch} now has other commits; start the job with another --branch."
                ) from None
            self._repository(*add, str(self._draft), branch)
