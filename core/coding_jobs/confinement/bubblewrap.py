"""Linux only: a layout as a bubblewrap command."""

import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from coding_jobs.confinement.layout import SYSTEM_FOLDERS, Layout

_IN_SYSTEM = tuple(f"{folder}/" for folder in SYSTEM_FOLDERS)
_UNPRIVILEGED_ID = 1000
_READ, _WRITE, _PRIVATE, _PROTECT, _HIDE, _REPLACE = range(6)
_Mounts = dict[str, tuple[int, list[str]]]


def isolation(search_path: str) -> list[str]:
    """Own namespaces and no capabilities. Root gets an ordinary id, which programs such as Chromium insist on."""
    return [
        shutil.which("bwrap", path=search_path) or "bwrap",
        *("--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-net"),
        *("--die-with-parent", "--new-session", "--cap-drop", "ALL"),
        *("--uid", str(os.getuid() or _UNPRIVILEGED_ID), "--gid", str(os.getgid() or _UNPRIVILEGED_ID)),
    ]


def wrapper(layout: Layout, search_path: str) -> list[str]:
    argv = isolation(search_path)
    for folder in filter(os.path.exists, SYSTEM_FOLDERS):
        argv += ["--symlink", os.readlink(folder), folder] if os.path.islink(folder) else ["--ro-bind", folder, folder]
    argv += ["--dev", "/dev", "--proc", "/proc", "--bind", str(layout.temp), "/tmp"]
    if os.getuid() == 0:  # root owns these files, and can write them without any capability
        argv += ["--ro-bind", "/proc/sys", "/proc/sys", "--ro-bind-try", "/proc/sysrq-trigger", "/proc/sysrq-trigger"]
    mounts = _mounts(layout)
    for path in sorted(mounts, key=lambda path: path.count("/")):
        argv += mounts[path][1]
    # Last, because mount points were made in them. Left writable, they would be memory that no limit counts.
    empty_folders = [path for path, (_, words) in mounts.items() if words[0] == "--tmpfs"]
    for path in [*empty_folders, "/"]:
        argv += ["--remount-ro", path]
    return [*argv, "--chdir", str(layout.cwd)]


def _mounts(layout: Layout) -> _Mounts:
    mounts: _Mounts = {}
    paths = _Paths()

    def add(kind: int, path: str, *words: str) -> None:
        mounts[path] = kind, [word or path for word in words]

    def is_visible(real: str) -> bool:
        folder = real
        while folder:
            if folder in mounts:
                return mounts[folder][0] not in (_PRIVATE, _HIDE, _REPLACE)
            folder = folder.rpartition("/")[0]
        return f"{real}/".startswith(_IN_SYSTEM)

    for real in paths.existing(layout.writable):
        add(_WRITE, real, "--bind", "", "")
    for path, source in layout.private.items():
        add(_PRIVATE, paths.real(str(path)), "--bind", str(source), "")
    for real in paths.existing(layout.protected):
        add(_PROTECT, real, "--ro-bind", "", "")
    # Outer paths first, so that each is judged by what the ones above it have shown or hidden.
    wishes = {(real, _READ) for real in paths.existing(layout.readable)}
    wishes |= {(real, _HIDE) for real in paths.existing([*layout.hidden, *_sockets()])}
    for real, kind in sorted(wishes, key=lambda wish: (wish[0].count("/"), wish[1], wish[0])):
        if is_visible(real) != (kind == _HIDE) or not paths.is_in_reach(real):
            continue
        if kind == _HIDE:
            # /dev/null would be unreadable here, and some programs stop at an unreadable settings file.
            add(_HIDE, real, *(("--tmpfs", "") if os.path.isdir(real) else ("--ro-bind", str(_empty_file(layout)), "")))
        elif real not in mounts and real not in ("/", "/tmp", "/run"):
            add(_READ, real, "--ro-bind", "", "")
    for path, source in layout.replaced.items():
        add(_REPLACE, paths.real(str(path)), "--ro-bind", str(source), "")
    # Mounts go to real paths, so the links by which the user names them are made again where they are out of sight.
    links = {str(path): str(target) for path, target in layout.links.items()}
    for name in map(str, (*layout.readable, *layout.writable, *layout.private, *layout.replaced)):
        if paths.real(name) != name and os.path.exists(name) and paths.is_in_reach(paths.real(name)):
            links |= {str(link): os.readlink(link) for link in _links_to(Path(name))}
    for link, target in links.items():
        if link not in SYSTEM_FOLDERS and link not in mounts and not is_visible(link):
            add(_READ, link, "--symlink", target, "")
    return mounts


class _Paths:
    """A layout has a hundred paths in a few folders, and a job waits while they are looked at."""

    def __init__(self) -> None:
        self.real = cache(self._real)
        self.is_in_reach = cache(self._is_in_reach)

    def existing(self, paths: Iterable[object]) -> list[str]:
        return [self.real(name) for name in dict.fromkeys(map(str, paths)) if os.path.exists(name)]

    def _real(self, path: str) -> str:
        folder, name = os.path.split(path)
        if name in ("", ".", "..") or os.path.islink(path):
            return os.path.realpath(path)
        return os.path.join(self.real(folder), name)

    def _is_in_reach(self, real: str) -> bool:
        """Inside, root cannot enter other users' private folders, and bubblewrap fails at a mount point in one."""
        if os.getuid() or (folder := os.path.dirname(real)) == "/":
            return True
        with suppress(OSError):
            found = os.stat(folder)
            may_enter = stat.S_IXGRP if found.st_gid in (os.getgid(), *os.getgroups()) else stat.S_IXOTH
            return bool(not found.st_uid or found.st_mode & may_enter) and self.is_in_reach(folder)
        return False


def _links_to(path: Path) -> Iterator[Path]:
    """Every symlink that is followed on the way to `path`, which exists."""
    for step in filter(os.path.islink, (path, *path.parents)):
        link = step.parent.resolve() / step.name
        yield link
        yield from _links_to(link.parent / os.readlink(link))


def _empty_file(layout: Layout) -> Path:
    path = layout.temp.with_name("empty")
    path.touch()
    return path


def _sockets() -> list[str]:
    """A read-only mount does not stop a connection to a unix socket, so each one that is listening is covered."""
    with open("/proc/net/unix", errors="surrogateescape") as table:
        paths = {
            line.rstrip("\n").split(maxsplit=7)[-1] for line in table if " 00010000 " in line or " 0002 01 " in line
        }
    return [path for path in paths if path.startswith("/")]
