"""Repositories that use git-crypt: its keys, and files that would be committed without it."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from coding_jobs.git import NO_FILE, Change, Git

KEYS = "git-crypt/keys"  # in a git directory
_START = b"\0GITCRYPT\0"
_ADDED_BYTES = len(_START) + 12


def is_unlocked(git_dir: str | Path) -> bool:
    return Path(git_dir, KEYS).is_dir()


def link_keys(git_dir: Path, admin_dir: Path) -> None:
    """git-crypt looks for them in the folder of each worktree."""
    if admin_dir.parent.parent == git_dir and is_unlocked(git_dir):
        with suppress(FileExistsError, FileNotFoundError):
            (admin_dir / "git-crypt").symlink_to("../../git-crypt")


def _is_encrypted(content: bytes | None) -> bool:
    return (content or b"").startswith(_START)


def _with_evidence(plain: set[str], changed: Iterable[str], deleted: Iterable[str]) -> set[str]:
    """What shows that they are secret must not be committed either, or the next checkpoint would take them."""
    attributes = (path for path in changed if PurePosixPath(path).name == ".gitattributes")
    return {*plain, *deleted, *attributes} if plain else plain


class Encryption:
    """Without its key, as in a locked clone or on another machine, git would store such files as they are."""

    def __init__(self, git: Git, git_dir: Path) -> None:
        self._git = git
        self._git_dir = git_dir

    def plain_files(self, old_blobs: Mapping[str, str]) -> set[str]:
        """Of these files of the worktree, each with its blob in HEAD, those that git would not encrypt and must."""
        if not (secret := self._secret(old_blobs, self._size_of)):
            return set()
        filters = self._filters(secret)
        working = {name for name in set(filters.values()) if self._git.ask("config", f"filter.{name}.clean")}
        unfiltered = (path for path in secret if filters.get(path) not in working)
        plain = {path for path in unfiltered if (start := self._start_of(path)) and not _is_encrypted(start)}
        return _with_evidence(plain, old_blobs, (path for path in secret if self._size_of(path) is None))

    def plain_blobs(self, changes: Sequence[Change]) -> set[str]:
        """The same for the changes of some commits, oldest first."""
        old_blobs = {change.path: change.old_blob for change in reversed(changes)}
        last = {change.path: change for change in changes}

        def size_of(path: str) -> int | None:
            return int(self._git("cat-file", "-s", last[path].new_blob)) if last[path].new_mode[:2] == "10" else None

        if not (secret := set(self._secret(old_blobs, size_of))):
            return set()
        written = [change for change in changes if change.path in secret and change.new_mode[:2] == "10"]
        with self._git.blob_reader() as read:
            plain = {each.path for each in written if (content := read(each.new_blob)) and not _is_encrypted(content)}
        return _with_evidence(plain, old_blobs, (path for path in secret if last[path].new_mode == NO_FILE))

    def _secret(self, old_blobs: Mapping[str, str], size_of: Callable[[str], int | None]) -> list[str]:
        """A file stays so even if the job has taken its line out of .gitattributes, or has moved it."""
        folders = {folder for path in old_blobs for folder in PurePosixPath(path).parents}
        texts = (self._start_of(f"{folder}/.gitattributes", 2**20) for folder in folders)
        if not old_blobs or not (is_unlocked(self._git_dir) or any(b"git-crypt" in text for text in texts)):
            return []
        named = self._filters(old_blobs) | self._filters(old_blobs, as_committed=True)
        with self._git.blob_reader() as read:
            contents = ((path, old and read(old)) for path, old in old_blobs.items())
            sizes = {
                path: len(content) - _ADDED_BYTES for path, content in contents if content and _is_encrypted(content)
            }
        gone = {path: size for path, size in sizes.items() if size_of(path) is None}
        names = {PurePosixPath(path).name for path in gone}
        new = (path for path, old in old_blobs.items() if gone and not old.strip("0"))
        moved = [path for path in new if PurePosixPath(path).name in names or size_of(path) in gone.values()]
        return sorted({*named, *sizes, *moved})

    def _size_of(self, path: str) -> int | None:
        return os.lstat(file).st_size if os.path.lexists(file := self._git.cwd / path) else None

    def _filters(self, paths: Collection[str], as_committed: bool = False) -> dict[str, str]:
        """The paths that have one of git-crypt's, by the index or else by the worktree alone."""
        git = self._git if as_committed else self._git.with_index(self._git_dir / "no-index")
        asked = ("check-attr", *["--cached"] * as_committed, "-z", "--stdin", "filter")
        fields = git(*asked, feed="\0".join(paths) + "\0").split("\0")
        pairs = zip(fields[::3], fields[2::3], strict=False)
        return {path: name for path, name in pairs if name.startswith("git-crypt")}

    def _start_of(self, path: str, size: int = len(_START)) -> bytes:
        file = self._git.cwd / path
        with suppress(OSError):
            if os.path.isfile(file) and not file.is_symlink():
                with file.open("rb") as opened:
                    return opened.read(size)
        return b""
