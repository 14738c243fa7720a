"""Files that git does not carry: copied into a new checkout, and kept when one is removed."""

import os
import shutil
from pathlib import Path

from coding_jobs.git import Git
from coding_jobs.workspace.worktree import Worktree, remove_folder

INCLUDE_FILE = ".worktreeinclude"


def _free_place(top: Path, relative: Path | str) -> Path | None:
    """A commit can hold a link where a folder was, and writing through that would leave the checkout."""
    path = top / relative
    if os.path.lexists(path) or not path.parent.resolve().is_relative_to(top):
        return None
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def to_include(users: Git) -> list[str]:
    """The ignored files of the user's checkout that .worktreeinclude names."""
    if not (users.cwd / INCLUDE_FILE).is_file():
        return []
    untracked = ("ls-files", "-z", "--others", "--ignored")
    named = [path for path in users.paths(*untracked, f"--exclude-from={INCLUDE_FILE}") if not path.endswith("/")]
    ignored = set(users.paths(*untracked, "--exclude-standard")) if named else set()
    return [path for path in named if path in ignored]


def copy_included(users_checkout: Path, paths: list[str], worktree: Worktree) -> list[str]:
    copied = [path for path in paths if _free_place(worktree.path, path)]
    if not copied:
        return []
    worktree.withhold([*worktree.withheld(), *copied])
    for path in copied:
        shutil.copy2(users_checkout / path, worktree.path / path, follow_symlinks=False)
    return copied


def keep(files: list[Path], top: Path, keeping: Path) -> None:
    """Move these out of `top`, which may be on another disk."""
    for file in files:
        (kept := keeping / file.relative_to(top)).parent.mkdir(parents=True, exist_ok=True)
        if os.path.lexists(kept):  # from an earlier removal, and its place was taken when it should have gone back
            kept.rename(f"{kept}.{os.urandom(4).hex()}")
        shutil.move(file, kept)


def bring_back(keeping: Path, top: Path) -> None:
    if not keeping.exists():
        return
    are_all_back = True
    for file in [path for path in keeping.rglob("*") if path.is_symlink() or not path.is_dir()]:
        if place := _free_place(top, file.relative_to(keeping)):
            shutil.move(file, place)
        else:
            are_all_back = False
    if are_all_back:
        remove_folder(keeping)
