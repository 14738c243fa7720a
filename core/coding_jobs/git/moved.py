"""Finding a job's repository again after the user has moved or renamed it."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from coding_jobs.git import ASK_COMMON_DIR, Git
from coding_jobs.home import Home
from coding_jobs.models import Job, Move, Root
from coding_jobs.workspace.workspace import Workspace


def _near(old: Path) -> Iterator[Path]:
    """Where it would be if a folder on its path had been renamed, or put into a neighbour."""
    gone = next(folder for folder in (old, *old.parents) if folder.parent.is_dir())
    rest = old.relative_to(gone)
    with suppress(OSError):
        for neighbour in gone.parent.iterdir():
            yield from (neighbour / rest, neighbour / gone.name / rest)


def _around_us() -> Path | None:
    with suppress(OSError):
        if found := Git(Path.cwd()).try_to(*ASK_COMMON_DIR):
            return Path(found)
    return None


def _knows(git_dir: Path, root: Root) -> bool:
    """A clone has the commits too, but neither of these."""
    name = Path(root.admin_dir).name
    if not os.path.isfile(git_dir / "HEAD"):
        return False
    repository = Git(Path("/"), git_dir=git_dir)
    kept = repository.try_to("rev-parse", "--verify", f"refs/coding-jobs/kept/{name}")
    return (git_dir / "worktrees" / name).is_dir() or bool(kept)


def _find(root: Root) -> Move | None:
    old, here = Path(root.git_dir), _around_us()
    has_left_no_trace = not root.path or root.admin_dir == root.git_dir  # it never started, or had no worktree
    if here and (_knows(here, root) or (has_left_no_trace and Git(Path("/"), git_dir=here).has_commit(root.submitted))):
        found = {here}
    else:
        found = {each.resolve() for each in _near(old) if _knows(each, root)}
    if len(found) != 1:
        return None
    (new,) = found
    top = new.parent if new.name == ".git" else new
    is_still_there = root.repo != root.git_dir and os.path.isdir(root.repo)  # a worktree of the user's own
    return Move(old_git_dir=root.git_dir, git_dir=str(new), repo=root.repo if is_still_there else str(top))


def follow_moves(home: Home, job: Job) -> list[Move]:
    """Changes the job's roots, and connects its worktrees to the new places. The caller puts that on record."""
    lost = [root for root in job.roots if not os.path.isdir(root.git_dir)]
    moves = [move for root in lost if not Path(root.git_dir).is_relative_to(home.data) and (move := _find(root))]
    for move in moves:
        job.roots = [root.after(move) for root in job.roots]
    for worktree in Workspace(home, job, os.environ).checkouts() if moves and job.workspace != "current" else []:
        if worktree.exists and worktree.admin_dir.is_dir() and worktree.names_its_admin_dir():
            with open(os.open(worktree.path / ".git", os.O_WRONLY | os.O_TRUNC | os.O_NOFOLLOW), "wb") as pointer:
                pointer.write(b"gitdir: " + os.fsencode(worktree.admin_dir) + b"\n")
    return moves
