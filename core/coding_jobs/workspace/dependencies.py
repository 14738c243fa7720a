"""Telling what an install or a build can make again from what somebody wrote."""

import os
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

_FOLDERS = frozenset({"node_modules", "bower_components", "__pycache__", ".pnpm-store", ".gradle", ".tox"})
_VENV_MARKER = "pyvenv.cfg"
_VENV_ENTRIES = (
    *(_VENV_MARKER, "CACHEDIR.TAG", ".gitignore", ".lock", "lib64", "lib/python[0-9]*", "lib/pypy[0-9]*"),
    *("include/python[0-9]*", "bin/python", "bin/python[0-9]*", "bin/[Aa]ctivate*", "bin/deactivate*", "bin/pydoc.bat"),
)
_VENV_FOLDERS = ("bin", "lib", "include", "share", "etc")


def _venv_entries(folder: Path) -> set[Path]:
    """`python -m venv tool` mixes these with whatever else is in `tool`."""
    if not os.path.isfile(folder / _VENV_MARKER):
        return set()
    entries = {path for pattern in _VENV_ENTRIES for path in folder.glob(pattern)}
    if folder.name in (".venv", "venv"):
        return entries | {folder / name for name in _VENV_FOLDERS}
    for record in filter(Path.is_file, folder.glob("lib/*/site-packages/*.dist-info/RECORD")):
        installed = (line.partition(",")[0] for line in record.read_text(errors="replace").splitlines())
        entries |= {Path(os.path.normpath(record.parent.parent / path)) for path in installed if path.startswith("..")}
    return entries


class Dependencies:
    def __init__(self, top: Path) -> None:
        self._top = top
        self._venv_entries = cache(_venv_entries)

    def owner(self, path: Path) -> Path | None:
        """`path` if it is a folder of dependencies or a cache, or the virtual environment that it is an entry of."""
        is_marked = path.name in _FOLDERS or os.path.exists(path / "CACHEDIR.TAG")
        if is_marked and os.path.isdir(path) and not self._venv_entries(path):
            return path
        return next((folder for folder in self._folders_above(path) if path in self._venv_entries(folder)), None)

    def other_files(self, path: Path, with_empty_folders: bool = False) -> Iterator[Path]:
        """The files and links at or below `path` that are none."""
        if path.is_symlink() or path.is_file():
            if self.owner(path) in (None, path):
                yield path
        elif path.is_dir() and not self.owner(path):
            near_venv = any(map(self._venv_entries, (path, *self._folders_above(path))))
            entries = list(os.scandir(path))
            for entry in entries:
                if not near_venv and entry.is_file(follow_symlinks=False):  # asking `owner` takes ten times as long
                    yield path / entry.name
                else:
                    yield from self.other_files(path / entry.name, with_empty_folders)
            if with_empty_folders and not entries:
                yield path

    def _folders_above(self, path: Path) -> Sequence[Path]:
        return path.parents[: len(path.parts) - len(self._top.parts)]
