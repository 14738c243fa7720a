"""A branch that results land on, and whether it may move."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from coding_jobs.checkout import checked_out_at
from coding_jobs.errors import Refused
from coding_jobs.git import Git
from coding_jobs.home import Home
from coding_jobs.landing.moves import Move
from coding_jobs.models import Root
from coding_jobs.workspace.combining import name_files
from coding_jobs.workspace.unfinished import how_to_end, unfinished_in, unfinished_on

_MOST_NAMED_FILES = 100


@dataclass
class Target:
    root: Root  # of the first result that lands here
    repository: Git
    branch: str
    before: str
    after: str
    _place: Path | None = None  # where it is checked out, as `require_movable` found it

    def __str__(self) -> str:
        return f"{self.branch} in {self.root.repo}"

    def require_movable(self, home: Home) -> None:
        if self.repository.resolve(f"refs/heads/{self.branch}") != self.before:
            raise Refused(f"{self.branch} has moved meanwhile, so nothing is merged; merge again.")
        if operation := unfinished_on(Path(self.root.git_dir), self.branch):
            raise Refused(f"Nothing is merged: a git {operation} of {self} is unfinished; {how_to_end(operation)}.")
        if not (checkout := self._checkout()):
            return
        if checkout.cwd.resolve().is_relative_to(home.worktrees):  # git would run what an agent wrote there
            raise Refused(
                f"Nothing is merged: {self.branch} is checked out in a job's worktree ({checkout.cwd}); "
                "remove that with `coding-jobs worktree remove`, or choose another branch with --into."
            )
        admin_dir = Path(checkout("rev-parse", "--absolute-git-dir"))
        if operation := unfinished_in(admin_dir):
            raise Refused(
                f"Nothing is merged: a git {operation} is unfinished in {checkout.cwd}; {how_to_end(operation)}."
            )
        if (lock := admin_dir / "index.lock").exists():
            raise Refused(
                f"Nothing is merged: git is at work in {checkout.cwd}; wait for it, or delete a stale {lock}."
            )
        if in_the_way := self._in_the_way(checkout):
            raise Refused(
                f"Nothing is merged: it would overwrite your uncommitted changes to {name_files(in_the_way)} "
                f"in {checkout.cwd}; commit, stash or move them first."
            )

    def as_move(self) -> Move:
        places = {"git_dir": self.root.git_dir, "repo": self.root.repo, "checkout": self._place and str(self._place)}
        return Move(**places, branch=self.branch, before=self.before, after=self.after)

    def _checkout(self) -> Git | None:
        self._place = checked_out_at(self.repository, self.branch)
        if self._place == Path(self.root.git_dir):  # how git lists a submodule's or a separate git dir's checkout
            self._place = Path(self.root.repo)
        return Git(self._place).as_user() if self._place else None

    def _in_the_way(self, checkout: Git) -> list[str]:
        landing = {change.path: change.kind for change in self.repository.changes(self.before, self.after)}
        status = checkout.paths("status", "--porcelain", "-z", "--no-renames", "-uall", "--ignore-submodules=all")
        found = [entry[3:] for entry in status if entry[3:] in landing or "U" in entry[:2] or entry[:2] in ("AA", "DD")]
        found += _edited_unseen(checkout, landing)
        # The status leaves out ignored files, and says nothing of a file where a folder must go, or the reverse.
        leaving = {path.casefold() for path, kind in landing.items() if kind == "D"}
        for path in (path for path, kind in landing.items() if kind == "A"):
            found += [file for file in _obstacles(checkout.cwd, path) if file.casefold() not in leaving]
        return list(dict.fromkeys(found))


def _edited_unseen(checkout: Git, paths: Collection[str]) -> list[str]:
    """Among those that the user has told git not to look at, with --skip-worktree or --assume-unchanged."""
    named = list(paths) if len(paths) <= _MOST_NAMED_FILES else []
    entries = checkout.paths("--literal-pathspecs", "ls-files", "-z", "-v", "--stage", "--", *named) if paths else []
    hidden = (entry.partition("\t") for entry in entries if not entry.startswith("H"))
    return [
        path
        for facts, _, path in hidden
        if path in paths and (checkout.cwd / path).is_file() and checkout("hash-object", "--", path) not in facts
    ]


def _obstacles(top: Path, path: str) -> list[str]:
    """The files and links that stand at `path`, below it, or in place of one of its folders."""

    def is_file(each: Path) -> bool:
        return os.path.islink(each) or os.path.isfile(each)

    for step in (*reversed(Path(path).parents), Path(path)):
        if step.name and is_file(top / step):
            return [str(step)]
    return [str(each.relative_to(top)) for each in (top / path).rglob("*") if is_file(each)]
