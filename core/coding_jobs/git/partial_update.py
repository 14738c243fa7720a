"""Undoing a change of a checkout's files that git did not finish, while keeping what a person has edited since."""

import os
import stat
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path

from coding_jobs.git import GITLINK, LINK, NO_FILE, Change, Git

_FILE, _PROGRAM = "100644", "100755"


def _on_disk(path: Path) -> tuple[str, bytes] | None:
    """Its mode and content as git would have them."""
    if path.parent.resolve() != path.parent:  # a link stands where its folder was
        return None
    if path.is_symlink():
        return LINK, os.readlink(os.fsencode(path))
    if path.is_file():
        return _PROGRAM if path.stat().st_mode & stat.S_IXUSR else _FILE, path.read_bytes()
    return None


def _is_left_by_git(git: Git, read: Callable[[str], bytes | None], change: Change, mode: str, content: bytes) -> bool:
    """Whether it is the new version, or the beginning of either. An earlier undoing may have been cut short too."""
    sides = ((change.old_mode, change.old_blob), (change.new_mode, change.new_blob))

    def versions() -> Iterator[tuple[int, bytes]]:
        blobs = [(side, blob) for side, (kind, blob) in enumerate(sides) if kind not in (NO_FILE, GITLINK)]
        yield from ((side, read(blob) or b"") for side, blob in blobs)
        for side, blob in blobs:  # with line ends and filters, which takes a process for each
            yield side, git.output("cat-file", "--filters", f"--path={change.path}", blob)

    for side, version in versions():
        if side == 0 and version == content:
            return mode != change.old_mode and mode == change.new_mode
        if version.startswith(content):
            return True
    return False


def remove_what_git_wrote(git: Git, changes: list[Change]) -> set[str]:
    top, removed = git.cwd.resolve(), set()
    with git.blob_reader() as read:
        for change in changes:
            if (found := _on_disk(top / change.path)) and _is_left_by_git(git, read, change, *found):
                (top / change.path).unlink()
                removed.add(change.path)
    for change in changes:
        if change.old_mode == NO_FILE:
            _remove_empty_folders(top, change.path)
    return removed


def _remove_empty_folders(top: Path, path: str) -> None:
    for folder in (top / each for each in (Path(path), *Path(path).parents[:-1])):
        if folder.resolve() == folder:
            with suppress(OSError):
                folder.rmdir()


def _is_free(top: Path, path: str) -> bool:
    """No file or link stands in the place of one of its folders."""
    folders = [top / each for each in Path(path).parents[:-1]]
    return not any(folder.is_symlink() or folder.is_file() for folder in folders)


def write_missing(git: Git, among: Collection[str] | None = None) -> list[str]:
    """From the index, without writing to that. Returns their paths."""
    deleted = git.paths("ls-files", "-z", "--deleted")
    if missing := [path for path in deleted if (among is None or path in among) and _is_free(git.cwd, path)]:
        git("checkout-index", "-z", "--stdin", feed="\0".join(missing) + "\0")
    return missing


def undo_update(git: Git, before: str, after: str, leaving: Collection[str] = ()) -> None:
    """Files and index go back to `before` wherever the two differ, except at the paths in `leaving`."""
    changes = [change for change in git.changes(before, after) if change.path not in leaving]
    paths, removed = {change.path for change in changes}, remove_what_git_wrote(git, changes)

    def staged_against(commit: str) -> set[str]:
        return paths.intersection(git.paths("diff-index", "--cached", "-z", "--name-only", commit))

    if (staged := staged_against(before)) and (ours := staged - (staged_against(after) - removed)):
        by_name = ("--pathspec-from-file=-", "--pathspec-file-nul")
        git("--literal-pathspecs", "reset", "--quiet", "--no-refresh", *by_name, before, feed="\0".join(ours))
    write_missing(git, paths)
    unseen = [each.path for each in changes if each.path in removed and each.old_mode != NO_FILE]
    if unseen := [path for path in unseen if not os.path.lexists(git.cwd / path) and _is_free(git.cwd, path)]:
        git("checkout-index", "--ignore-skip-worktree-bits", "-z", "--stdin", feed="\0".join(unseen) + "\0")
