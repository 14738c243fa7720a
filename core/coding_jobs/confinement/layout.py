"""The file system as a confined process sees it."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Layout:
    """Where entries overlap the deepest path wins, and on one path the one that allows least."""

    cwd: Path
    temp: Path  # a folder of the job's own, which the process sees as /tmp
    whole_machine: bool = True  # False: only the system's folders and what is listed here
    readable: list[Path] = field(default_factory=list)
    writable: list[Path] = field(default_factory=list)
    protected: list[Path] = field(default_factory=list)  # read-only, inside something writable
    hidden: list[Path] = field(default_factory=list)
    throwaway: list[Path] = field(default_factory=list)  # writable, but the writes vanish with the process
    replaced: dict[Path, Path] = field(default_factory=dict)  # path -> what is shown there, read-only
    private: dict[Path, Path] = field(default_factory=dict)  # path -> what is shown there, writable

    def show(self, path: Path) -> None:
        self.hidden = [hidden for hidden in self.hidden if hidden != path]
        self.readable.append(path)

    def share(self, folder: Path, protect: Iterable[str], make_missing: bool = False) -> None:
        """Make a CLI's own folder writable, apart from the entries that hold its settings.

        Only what exists can be protected. `make_missing` is for when no inner sandbox keeps commands from the folder.
        """
        self.show(folder)
        self.writable.append(folder)
        for path in (folder / name for name in protect):
            self.protected.append(path)
            if make_missing and not os.path.lexists(path):
                _make_empty(path)


def _make_empty(path: Path) -> None:
    with suppress(FileExistsError):  # another job was faster
        if "." not in path.name:
            path.mkdir()
        else:
            with path.open("x") as file:
                file.write("{}\n" if path.suffix == ".json" else "")
