"""A folder that an agent can write to, read and written without following its links."""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from coding_jobs.errors import Refused

MAX_SESSION_BYTES = 512 * 2**20
TOO_LARGE = "The session is over the limit of 512 MB or 20,000 files for another machine; resume it where it ran."
_LONGEST_FIRST_LINE = 4 * 2**20


class Folder:
    """Names are relative to `path`."""

    def __init__(self, path: Path, is_users: bool = False) -> None:
        self.path = path
        self._is_users = is_users  # who may have linked all their sessions to another disk

    def find(self, pattern: str) -> list[str]:
        """The plain files that match and that no link leads to."""
        names = sorted(str(path.relative_to(self.path)) for path in self.path.glob(pattern))
        return list(filter(self.has, names))

    def has(self, name: str) -> bool:
        with self._open(name) as file:
            return bool(file)

    def first_line(self, name: str) -> bytes:
        with self._open(name) as file:
            return file.readline(_LONGEST_FIRST_LINE) if file else b""

    def read(self, name: str) -> bytes:
        """Of a transcript, only whole lines: its CLI may be in the middle of one."""
        with self._open(name) as file:
            size = os.fstat(file.fileno()).st_size if file else 0
            if size > MAX_SESSION_BYTES:
                raise Refused(TOO_LARGE)
            content = file.read(size) if file else b""
        return content[: content.rfind(b"\n") + 1] if name.endswith(".jsonl") else content

    def write(self, name: str, content: bytes) -> None:
        """All or nothing. A link that is in the way is replaced."""
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        last, draft = os.path.basename(name), ".arriving-" + os.urandom(4).hex()
        with self._parent(name, make=True) as parent:
            try:
                with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent), "wb") as file:
                    file.write(content)
                os.replace(draft, last, src_dir_fd=parent, dst_dir_fd=parent)
            except OSError:
                self.remove(os.path.join(os.path.dirname(name), draft))
                raise

    def remove(self, pattern: str) -> None:
        """Whatever matches, links and folders too."""
        folders, last = os.path.split(pattern)
        for folder in list(self.path.glob(folders)) if folders else [self.path]:
            for path in list(folder.glob(last)) if "*" in last else [folder / last]:
                name = str(path.relative_to(self.path))
                with suppress(FileNotFoundError, NotADirectoryError), self._parent(name) as parent:
                    if stat.S_ISDIR(os.lstat(path.name, dir_fd=parent).st_mode):
                        shutil.rmtree(path.name, dir_fd=parent)
                    else:
                        os.unlink(path.name, dir_fd=parent)

    @contextmanager
    def _open(self, name: str) -> Iterator[BinaryIO | None]:
        with ExitStack() as opened:
            file = None
            with suppress(OSError), self._parent(name) as parent:
                flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK  # a pipe would wait for a writer
                opened.callback(os.close, descriptor := os.open(os.path.basename(name), flags, dir_fd=parent))
                if stat.S_ISREG(os.fstat(descriptor).st_mode):
                    file = opened.enter_context(open(descriptor, "rb", closefd=False))
            yield file

    @contextmanager
    def _parent(self, name: str, make: bool = False) -> Iterator[int]:
        """Step by step, so that a folder cannot be swapped for a link between a check and its use."""
        with ExitStack() as opened:
            opened.callback(os.close, here := os.open(self.path, os.O_DIRECTORY))
            for depth, step in enumerate(name.split("/")[:-1]):
                may_be_link = self._is_users and not depth
                if make:
                    with suppress(FileNotFoundError):
                        if not may_be_link and not stat.S_ISDIR(os.lstat(step, dir_fd=here).st_mode):
                            os.unlink(step, dir_fd=here)
                    with suppress(FileExistsError):
                        os.mkdir(step, 0o700, dir_fd=here)
                flags = os.O_DIRECTORY | (0 if may_be_link else os.O_NOFOLLOW)
                opened.callback(os.close, here := os.open(step, flags, dir_fd=here))
            yield here
