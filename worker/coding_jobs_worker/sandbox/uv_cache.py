"""Which entries of the user's uv cache a job gets. uv takes no link to a package's folder, so each file needs one."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

_MOST_FILES_OF_OTHERS = 3000


def _files_in(folder: Path) -> list[str]:
    return [f"{parent}/{name}" for parent, _, names in os.walk(folder) for name in names]


def uv_entries(wheels: Path, pins: Collection[tuple[str, str]]) -> Iterator[str]:
    """The pinned packages, and the newest others, such as build backends. Each is whole before what points at it."""
    pointers = []
    for pointer in (*wheels.glob("pypi/*/*"), *wheels.glob("index/*/*/*")):
        with suppress(OSError):
            if pointer.is_symlink():
                is_pinned = (pointer.parent.name, pointer.name.partition("-")[0]) in pins
                pointers.append((is_pinned, pointer.lstat().st_mtime, pointer))
    room = _MOST_FILES_OF_OTHERS
    for is_pinned, _, pointer in sorted(pointers, reverse=True):
        if room <= 0:
            return
        archive = wheels.parent.joinpath(*pointer.readlink().parts[-2:])
        files = _files_in(archive) if archive.parent.name.startswith("archive-v") else []
        room -= 0 if is_pinned else len(files)
        if files and room >= 0:
            yield from files
            yield from (
                f"{pointer}{ending}" for ending in (".msgpack", ".http") if os.path.exists(f"{pointer}{ending}")
            )
