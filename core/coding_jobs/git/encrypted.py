"""Repositories that use git-crypt: its keys, and files that would be committed without it."""

import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath

from coding_jobs.git import Git

KEYS = "git-crypt/keys"  # in a git directory
_START = b"\0GITCRYPT\0"


def link_keys(git_dir: Path, admin_dir: Path) -> None:
    """git-crypt looks for them in the folder of each worktree."""
    if admin_dir.parent.parent == git_dir and (git_dir / KEYS).is_dir():
        with suppress(FileExistsError, FileNotFoundError):
            (admin_dir / "git-crypt").symlink_to("../../git-crypt")


def _is_encrypted(content: bytes | None) -> bool:
    return (content or b"").startswith(_START)


class Encryption:
    """Without its key, as in a locked clone or on another machine, git would store such files as they are."""

    def __init__(self, git: Git, git_dir: Path) -> None:
        self._git = git
        self._git_dir = git_dir

    def plain_files(self, old_blobs: Mapping[str, str]) -> set[str]:
        """Of these files of the worktree, each with its blob in HEAD, those that git would not encrypt and must."""
        if not (secret := self._secret(old_blobs)):
            return set()
        filters = self._filters(secret)
        working = {name for name in set(filters.values()) if self._git.ask("config", f"filter.{name}.clean")}
        unfiltered = (path for path in secret if filters.get(path) not in working)
        return {path for path in unfiltered if (start := self._start_of(path)) and not _is_encrypted(start)}

    def plain_blobs(self, old_blobs: Mapping[str, str], new_blobs: Mapping[str, str]) -> set[str]:
        if not (secret := self._secret(old_blobs)):
            return set()
        with self._git.blob_reader() as read:
            return {path for path in secret if (content := read(new_blobs[path])) and not _is_encrypted(content)}

    def _secret(self, old_blobs: Mapping[str, str]) -> list[str]:
        """A file stays so even if the job has taken its line out of .gitattributes."""
        folders = {folder for path in old_blobs for folder in PurePosixPath(path).parents}
        texts = (self._start_of(f"{folder}/.gitattributes", 2**20) for folder in folders)
        if not old_blobs or not ((self._git_dir / KEYS).is_dir() or any(b"git-crypt" in text for text in texts)):
            return []
        named = self._filters(old_blobs) | self._filters(old_blobs, as_committed=True)
        with self._git.blob_reader() as read:
            return [path for path, old in old_blobs.items() if path in named or (old and _is_encrypted(read(old)))]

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
