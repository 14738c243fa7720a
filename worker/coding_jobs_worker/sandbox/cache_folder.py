"""Writing in the cache of a repository's jobs. They can write there too, even meanwhile, so no link is followed."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


class CacheFolder:
    """What a job has put in the way stays, and the step is left out."""

    def __init__(self, top: Path) -> None:
        self._top = top

    def write(self, name: str, content: bytes) -> None:
        with suppress(OSError), self._folder_of(name) as (folder, last):
            draft = f"{last}.{os.urandom(4).hex()}"
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb") as file:
                file.write(content)
            os.replace(draft, last, src_dir_fd=folder, dst_dir_fd=folder)

    def link(self, name: str, target: str) -> None:
        with suppress(OSError), self._folder_of(name) as (folder, last):
            os.symlink(target, last, dir_fd=folder)

    def unlink(self, name: str, target: str) -> None:
        with suppress(OSError), self._folder_of(name) as (folder, last):
            if os.readlink(last, dir_fd=folder) == target:
                os.unlink(last, dir_fd=folder)

    @contextmanager
    def _folder_of(self, name: str) -> Iterator[tuple[int, str]]:
        *parts, last = name.split("/")
        folder = os.open(self._top, os.O_DIRECTORY)
        try:
            for part in parts:
                with suppress(FileExistsError):
                    os.mkdir(part, dir_fd=folder)
                outer, folder = folder, os.open(part, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
                os.close(outer)
            yield folder, last
        finally:
            os.close(folder)
