"""Repositories that use git-crypt: its keys, and files that would be committed without it."""

import os
import subprocess
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from coding_jobs.git import NO_FILE, Change, Git

KEYS = "git-crypt/keys"  # in a git directory
_START = b"\0GITCRYPT\0"
_MOST_COMPARED = 2**20


def is_unlocked(git_dir: str | Path) -> bool:
    return Path(git_dir, KEYS).is_dir()


def link_keys(git_dir: Path, admin_dir: Path) -> None:
    """git-crypt looks for them in the folder of each worktree."""
    if admin_dir.parent.parent == git_dir and is_unlocked(git_dir):
        with suppress(FileExistsError, FileNotFoundError):
            (admin_dir / "git-crypt").symlink_to("../../git-crypt")


def _is_encrypted(content: bytes | None) -> bool:
    return (content or b"").startswith(_START)


def _lines(content: bytes) -> set[bytes]:
    return set(content[:_MOST_COMPARED].splitlines()) - {b""}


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

        def is_gone(path: str) -> bool:
            return not os.path.lexists(self._git.cwd / path)

        if not self._is_in_use(old_blobs):
            return set()
        if not (secret := self._secret(old_blobs, is_gone, lambda path: [self._start_of(path, _MOST_COMPARED)])):
            return set()
        filters = self._filters(secret)
        working = {name for name in set(filters.values()) if self._git.ask("config", f"filter.{name}.clean")}
        unfiltered = (path for path in secret if filters.get(path) not in working)
        plain = {path for path in unfiltered if (start := self._start_of(path)) and not _is_encrypted(start)}
        return _with_evidence(plain, old_blobs, filter(is_gone, secret))

    def plain_blobs(self, changes: Sequence[Change]) -> set[str]:
        """The same for the changes of some commits, oldest first."""
        old_blobs = {change.path: change.old_blob for change in reversed(changes)}
        if not self._is_in_use(old_blobs):
            return set()
        deleted = {change.path for change in changes if change.new_mode == NO_FILE}
        written: dict[str, list[str]] = {path: [] for path in old_blobs}
        for change in changes:
            if change.new_mode[:2] == "10":
                written[change.path].append(change.new_blob)
        with self._git.blob_reader() as read:

            def versions(path: str) -> list[bytes]:
                return [content for blob in written[path] if (content := read(blob))]

            secret = self._secret(old_blobs, deleted.__contains__, versions)
            plain = {path for path in secret if not all(map(_is_encrypted, versions(path)))}
        return _with_evidence(plain, old_blobs, deleted.intersection(secret))

    def _is_in_use(self, paths: Collection[str]) -> bool:
        folders = {folder for path in paths for folder in PurePosixPath(path).parents}
        texts = (self._start_of(f"{folder}/.gitattributes", _MOST_COMPARED) for folder in folders)
        return bool(paths) and (is_unlocked(self._git_dir) or any(b"git-crypt" in text for text in texts))

    def _secret(
        self, old_blobs: Mapping[str, str], is_gone: Callable[[str], bool], versions: Callable[[str], list[bytes]]
    ) -> list[str]:
        """A file stays so even if the job has taken its line out of .gitattributes, or has moved it."""
        named = self._filters(old_blobs) | self._filters(old_blobs, as_committed=True)
        with self._git.blob_reader() as read:
            encrypted = [path for path, old in old_blobs.items() if old and _is_encrypted(read(old))]
            gone = [self._plain_lines(read(old_blobs[path]), named.get(path)) for path in filter(is_gone, encrypted)]

        def has_most_of_one(content: bytes) -> bool:
            lines = _lines(content)
            return any(theirs and 2 * len(theirs & lines) >= len(theirs) for theirs in gone)

        moved = [path for path in old_blobs if gone and any(map(has_most_of_one, versions(path)))]
        return sorted({*named, *encrypted, *moved})

    def _plain_lines(self, encrypted: bytes | None, filter_name: str | None) -> set[bytes]:
        """By the user's own git-crypt, outside the worktree."""
        command = self._git.ask("config", f"filter.{filter_name or 'git-crypt'}.smudge")
        if not command:
            return set()
        environment = {**self._git.environment, "GIT_DIR": str(self._git_dir)}
        done = subprocess.run(command, shell=True, input=encrypted, capture_output=True, cwd="/", env=environment)
        return _lines(done.stdout)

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
