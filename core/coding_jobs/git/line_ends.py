"""Telling the files that nobody has touched from those that git only wants to convert."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from coding_jobs.git import Git

_PIECE_BYTES = 1 << 20


def _pieces(path: Path) -> Iterator[bytes]:
    # An agent that is still at work may have put something else there.
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        while piece := file.read(_PIECE_BYTES):
            yield piece


def as_checked_out(git: Git, blobs: Mapping[str, str]) -> set[str]:
    """The paths whose file is, byte for byte, what a checkout of its blob gives."""
    same, with_crlf = set(), []
    for path, blob in blobs.items():
        with suppress(OSError):
            size, is_crlf_text = (git.cwd / path).lstat().st_size, None
            digest = hashlib.new("sha1" if len(blob) == 40 else "sha256", b"blob %d\0" % size)
            for piece in _pieces(git.cwd / path):
                digest.update(piece)
                is_crlf_text = b"\r\n" in piece and b"\0" not in piece if is_crlf_text is None else is_crlf_text
            if digest.hexdigest() == blob:
                same.add(path)
            elif is_crlf_text:
                with_crlf.append(path)
    return same | _converted(git, {path: blobs[path] for path in with_crlf}) if with_crlf else same


def _converted(git: Git, blobs: Mapping[str, str]) -> set[str]:
    """A blob with mixed line ends is checked out with CRLF alone."""
    same = set()
    with git.blob_reader() as read:
        for path, blob in blobs.items():
            with suppress(OSError):
                content, stored = b"".join(_pieces(git.cwd / path)), read(blob) or b""
                is_alike = b"\r\n" in stored and stored.replace(b"\r\n", b"\n") == content.replace(b"\r\n", b"\n")
                if is_alike and git.output("cat-file", "--filters", f"--path={path}", blob) == content:
                    same.add(path)
    return same
