"""The file system as a confined process sees it."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

SYSTEM_FOLDERS = ("/usr", "/etc", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store", "/sys")


@dataclass
class Layout:
    """The system's folders and what is listed here.

    Where entries overlap the deepest path wins, and on one path the one that allows least.
    """

    cwd: Path
    temp: Path  # a folder of the job's own, which the process sees as /tmp
    readable: list[Path] = field(default_factory=list)
    writable: list[Path] = field(default_factory=list)
    protected: list[Path] = field(default_factory=list)  # read-only, inside something writable
    hidden: list[Path] = field(default_factory=list)
    replaced: dict[Path, Path] = field(default_factory=dict)  # path -> what is shown there, read-only
    private: dict[Path, Path] = field(default_factory=dict)  # path -> what is shown there, writable
    links: dict[Path, Path] = field(default_factory=dict)  # path -> where it leads, if it is out of sight
    uses_keychain: bool = False

    def show(self, path: Path) -> None:
        self.hidden = [hidden for hidden in self.hidden if hidden != path]
        self.readable.append(path)

    def share(self, folder: Path, protect: Iterable[str], make_missing: bool = False) -> None:
        """Make a CLI's own folder writable, apart from the entries that hold its settings.

        Only what exists can be protected. `make_missing` is for when no rule keeps its file tools from the folder.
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
