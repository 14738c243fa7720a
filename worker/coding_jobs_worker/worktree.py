"""A job's checkout: making it, and committing what is in it."""

import fcntl
import hashlib
import os
import re
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from coding_jobs.confinement.filters import with_filters_confined
from coding_jobs.git import Git, GitError
from coding_jobs.home import Home
from coding_jobs.models import Changes, Root
from coding_jobs.snapshot import admin_dir, stage, worktree_git

_ADD_TRIES = 5
_PARALLEL_CHECKOUT = ("-c", "checkout.workers=0", "-c", "checkout.thresholdForParallelism=2000")
_IDENTITY = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "coding-jobs"), ("EMAIL", "coding-jobs@localhost"))
}


class Checkpoint(NamedTuple):
    commit: str
    changes: Changes
    left_out: list[str]


class Worktree:
    def __init__(self, home: Home, worktree_id: str, root: Root, environment: Mapping[str, str]) -> None:
        self.path = home.worktrees / worktree_id
        self.root = root.model_copy()
        self.abandoned = False  # set by another thread, which then kills our git commands
        self._home = home
        self._git_dir = Path(root.git_dir)
        self._admin = admin_dir(self._git_dir, self.path)
        self._lock_file = home.state / f"repository-{hashlib.sha256(os.fsencode(root.git_dir)).hexdigest()[:16]}.lock"
        self.repository = Git(home.worktrees, git_dir=self._git_dir, environment=environment)
        self._git = worktree_git(self._git_dir, self.path, environment)
        for git in (self.repository, self._git):
            git.environment |= _IDENTITY

    def prepare(self, confine: bool) -> None:
        """Make the checkout, unless an earlier job left it complete."""
        # git writes the index last, so without one no agent has ever worked here.
        if not (self.path.is_dir() and (self.root.path or (self._admin / "index").exists())):
            self._register()
            confine = confine and bool(self.root.path)  # a checkout that is made again holds the agent's files
            with with_filters_confined(self._git, self._git_dir, None, self._home, confine) as git:
                git(*_PARALLEL_CHECKOUT, "read-tree", "--reset", "-u", "HEAD")
        self.root.path = str(self.path)

    def checkpoint(self, message: str, confine: bool) -> Checkpoint:
        """Commit the files as they are. Every process of the job must have ended."""
        (self._admin / "index.lock").unlink(missing_ok=True)
        with with_filters_confined(self._git, self._git_dir, self._admin / "index", self._home, confine) as git:
            found = stage(git)
        for placeholder in found.placeholders:
            (self.path / placeholder).unlink()
        ref = f"refs/heads/{self.root.branch}"
        commit, tip = found.head, found.head
        parents = [found.head] if found.head else []
        if found.branch != self.root.branch:  # the agent switched: keep both lines, and move only the job's branch
            tip = self._git.ask("rev-parse", "--verify", "--quiet", ref)
            if tip and (not found.head or self._git.ask("merge-base", "--is-ancestor", tip, found.head) is None):
                parents.append(tip)
        if found.to_store or found.deleted or parents != [commit] or not commit:
            tree = self._git("write-tree")
            commit = self._git("commit-tree", "--no-gpg-sign", tree, *(f"-p{p}" for p in parents), feed=message)
        if commit != tip:
            self._git("update-ref", "-m", "checkpoint", ref, commit, tip or "")
        if found.branch != self.root.branch:
            self._git("symbolic-ref", "HEAD", ref)
        return Checkpoint(commit, self._changes(commit), found.left_out)

    def _changes(self, commit: str) -> Changes:
        if commit == self.root.base:
            return Changes()
        summary = self._git("diff-tree", "-r", "--shortstat", "--find-renames", self.root.base, commit)
        counts = {word: int(count) for count, word in re.findall(r"(\d+) (file|insertion|deletion)", summary)}
        return Changes(**{f"{word}s": count for word, count in counts.items()})

    def _register(self) -> None:
        for tries_left in reversed(range(_ADD_TRIES)):
            try:
                with self._repository_lock():
                    for leftover in (self.path, self._admin):
                        shutil.rmtree(leftover, ignore_errors=True)
                    self.repository("worktree", "add", "--quiet", "--no-checkout", *self._branch_arguments())
                return
            except GitError as error:
                if "'refs/heads/cj' exists" in str(error):  # a branch named cj leaves no room for any cj/…
                    self.root.branch = self.root.branch.replace("/", "-", 1)
                elif self.abandoned or not tries_left:
                    raise
                time.sleep(0.05)  # the user's own git commands ignore our lock

    def _branch_arguments(self) -> list[str]:
        branch = self.root.branch
        if self.root.path and self.repository.ask("rev-parse", "--verify", "--quiet", f"refs/heads/{branch}"):
            return [str(self.path), branch]
        return ["--no-track", "-B", branch, str(self.path), self.root.commit or self.root.base]

    @contextmanager
    def _repository_lock(self) -> Iterator[None]:
        """Two `worktree add` at once read each other's half-written files."""
        with self._lock_file.open("a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield
