"""Linux only: a layout as a bubblewrap command."""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from coding_jobs.confinement.layout import SYSTEM_FOLDERS, Layout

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

    def add(kind: int, paths: list[Path], *words: str) -> None:
        for path in paths:
            if os.path.exists(path):
                real = os.path.realpath(path)
                mounts[real] = kind, [word or real for word in words]

    def is_visible(path: Path) -> bool:
        real = folder = str(path)
        while folder != "/":
            if folder in mounts:
                return mounts[folder][0] not in (_PRIVATE, _HIDE, _REPLACE)
            folder = os.path.dirname(folder)
        return f"{real}/".startswith(tuple(f"{folder}/" for folder in SYSTEM_FOLDERS))

    add(_WRITE, layout.writable, "--bind", "", "")
    for path, source in layout.private.items():
        mounts[os.path.realpath(path)] = _PRIVATE, ["--bind", str(source), os.path.realpath(path)]
    add(_PROTECT, layout.protected, "--ro-bind", "", "")
    # Outer paths first, so that each is judged by what the ones above it have shown or hidden.
    wishes = [(path, _READ) for path in layout.readable] + [(path, _HIDE) for path in layout.hidden + _sockets()]
    existing = [(Path(os.path.realpath(path)), kind) for path, kind in wishes if _is_in_reach(path)]
    for path, kind in sorted(existing, key=lambda wish: (len(wish[0].parts), wish[1])):
        if kind == _READ and not is_visible(path) and str(path) not in (*mounts, "/", "/tmp", "/run"):
            add(_READ, [path], "--ro-bind", "", "")
        elif kind == _HIDE and is_visible(path):
            # /dev/null would be unreadable here, and some programs stop at an unreadable settings file.
            add(_HIDE, [path], *(("--tmpfs", "") if path.is_dir() else ("--ro-bind", str(_empty_file(layout)), "")))
    for path, source in layout.replaced.items():
        mounts[os.path.realpath(path)] = _REPLACE, ["--ro-bind", str(source), os.path.realpath(path)]
    mounts |= {
        str(path): (_READ, ["--symlink", str(to), str(path)])
        for path, to in layout.links.items()
        if not is_visible(path)
    }
    # Mounts go to real paths, so the links by which the user names them are made again where they are out of sight.
    for path in (*layout.readable, *layout.writable, *layout.private, *layout.replaced):
        for link in _links_to(path) if _is_in_reach(path) else ():
            is_system = str(link) in SYSTEM_FOLDERS
            if not is_system and str(link) not in mounts and not is_visible(link):
                mounts[str(link)] = _READ, ["--symlink", os.readlink(link), str(link)]
    return mounts


def _links_to(path: Path) -> Iterator[Path]:
    """Every symlink that is followed on the way to `path`, which exists."""
    if os.path.realpath(path) == str(path):
        return
    for step in filter(os.path.islink, (path, *path.parents)):
        link = step.parent.resolve() / step.name
        yield link
        yield from _links_to(link.parent / os.readlink(link))


def _is_in_reach(path: Path) -> bool:
    """Inside, root cannot enter other users' private folders, and bubblewrap fails at a mount point in one."""
    if not os.path.exists(path):
        return False
    if os.getuid():
        return True
    groups, folder = {os.getgid(), *os.getgroups()}, os.path.realpath(path)
    with suppress(OSError):
        while (folder := os.path.dirname(folder)) != "/":
            found = os.stat(folder)
            if found.st_uid and not found.st_mode & (stat.S_IXGRP if found.st_gid in groups else stat.S_IXOTH):
                return False
        return True
    return False


def _empty_file(layout: Layout) -> Path:
    path = layout.temp.with_name("empty")
    path.touch()
    return path


def _sockets() -> list[Path]:
    """A read-only mount does not stop a connection to a unix socket, so each one that is listening is covered."""
    with open("/proc/net/unix", errors="surrogateescape") as table:
        paths = {
            line.rstrip("\n").split(maxsplit=7)[-1] for line in table if " 00010000 " in line or " 0002 01 " in line
        }
    return [Path(path) for path in paths if path.startswith("/")]
