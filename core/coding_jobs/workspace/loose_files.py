"""Files that git does not carry: copied into a new checkout, and kept when one is removed."""

import errno
import filecmp
import os
import shutil
from pathlib import Path

from coding_jobs.disk import remove_folder
from coding_jobs.git import Git
from coding_jobs.workspace.worktree import Worktree

INCLUDE_FILE = ".worktreeinclude"
_MATCHING = ("ls-files", "-z", "--others", "--ignored")


def _free_place(top: Path, relative: Path | str) -> Path | None:
    """A commit can hold a link where a folder was, and writing through that would leave the checkout."""
    path = top / relative
    if os.path.lexists(path) or not path.parent.resolve().is_relative_to(top):
        return None
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def named_to_include(users: Git) -> list[str]:
    """The untracked files of the user's checkout that .worktreeinclude names."""
    if not (users.cwd / INCLUDE_FILE).is_file():
        return []
    return [path for path in users.paths(*_MATCHING, f"--exclude-from={INCLUDE_FILE}") if not path.endswith("/")]


def to_include(users: Git) -> list[str]:
    """Those of them that are ignored."""
    named = named_to_include(users)
    ignored = set(users.paths(*_MATCHING, "--exclude-standard")) if named else set()
    return [path for path in named if path in ignored]


def _copy(file: Path, place: Path, draft: Path) -> None:
    """By way of `draft`, on the disk of `place`, so that no copy that was cut short is taken for the file."""
    draft.unlink(missing_ok=True)
    shutil.copy2(file, draft, follow_symlinks=False)
    draft.rename(place)


def _move(file: Path, place: Path, draft: Path) -> None:
    if file.is_dir() and not file.is_symlink():  # an empty one
        place.mkdir(exist_ok=True)
        return
    try:
        file.rename(place)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        _copy(file, place, draft)
        file.unlink()


def _is_copy(one: Path, other: Path) -> bool:
    """As after a move to another disk that was interrupted at its end."""
    if one.is_symlink() or other.is_symlink():
        return one.is_symlink() and other.is_symlink() and one.readlink() == other.readlink()
    return (one.is_dir() and other.is_dir()) or (other.is_file() and filecmp.cmp(one, other, shallow=False))


def copy_included(users_checkout: Path, paths: list[str], worktree: Worktree, draft: Path) -> list[str]:
    copied = [path for path in paths if _free_place(worktree.path, path)]
    if not copied:
        return []
    worktree.withhold(sorted({*worktree.withheld(), *copied}))
    for path in copied:
        _copy(users_checkout / path, worktree.path / path, draft)
    return copied


def displaced(keeping: Path) -> Path:
    """Older copies, which never go back: under another name, no ignore rule would keep them out of a commit."""
    return keeping.with_suffix(".displaced")


def keep(files: list[Path], top: Path, keeping: Path) -> None:
    """Move these out of `top`, which may be on another disk."""
    for file in files:
        (kept := keeping / file.relative_to(top)).parent.mkdir(parents=True, exist_ok=True)
        # From an earlier removal, and its place was taken when it should have gone back.
        if os.path.lexists(kept) and not _is_copy(file, kept):
            displaced(keeping).mkdir(exist_ok=True)
            kept.rename(displaced(keeping) / f"{kept.name}.{os.urandom(4).hex()}")
        _move(file, kept, keeping.with_suffix(".draft"))


def bring_back(keeping: Path, top: Path, draft: Path) -> None:
    if not keeping.exists():
        return
    are_all_back = True
    for file in [path for path in keeping.rglob("*") if path.is_symlink() or not path.is_dir() or not os.listdir(path)]:
        if place := _free_place(top, relative := file.relative_to(keeping)):
            _move(file, place, draft)
        else:
            are_all_back &= _is_copy(file, top / relative)
    if are_all_back:
        remove_folder(keeping)
