"""Seeing which files and folders of a workspace a command reads, with inotify. Elsewhere that stays unknown."""

import asyncio
import posixpath
import sys
from pathlib import Path

lazy from inotify_simple import INotify, flags

from coding_jobs.workspace.setup_reads import SetupReads, plain_name
from coding_jobs.workspace.workspace import Workspace

_HISTORY = ("index", "packed-refs")  # `git config`, as an installer of hooks runs it, opens neither


class ReadWatch:
    """Only the folders of the commit are watched, so an install's own thousands of files cost nothing."""

    def __init__(self, workspace: Workspace, reads: SetupReads) -> None:
        self._workspace = workspace
        self._reads = reads
        self._folders: dict[int, str | None] = {}  # by watch; None is a git directory
        self._inotify: INotify | None = None

    def open(self) -> None:
        try:
            if sys.platform == "linux":
                self._inotify = INotify()
                for folder in self._tracked_folders():
                    self._watch(self._workspace.path / folder, plain_name(folder))
        except OSError:  # the user's limit on watches
            self.close()
        self._reads.is_known &= bool(self._inotify)

    def begin(self) -> None:
        """Right before a command starts. What was read until now, we have read ourselves."""
        if not self._inotify:
            return
        for worktree in self._workspace.populated():
            for git_dir in filter(Path.is_dir, (worktree.private.path, worktree.path / ".git")):
                try:
                    self._watch(git_dir, None)
                except OSError:
                    self._reads.is_known = False
        self._inotify.read(timeout=0)
        while self._inotify.read(timeout=0):
            continue
        asyncio.get_running_loop().add_reader(self._inotify, self._take_events)

    def end(self) -> None:
        if self._inotify and asyncio.get_running_loop().remove_reader(self._inotify):
            while self._take_events():
                continue

    def close(self) -> None:
        if self._inotify:
            self._inotify.close()
        self._inotify = None

    def _tracked_folders(self) -> set[str]:
        workspace, folders = self._workspace, {""}
        for worktree in workspace.populated():
            inner = worktree.git.paths("ls-tree", "-r", "-d", "-z", "--name-only", "HEAD")
            inner += [str(parent) for path in worktree.withheld() for parent in Path(path).parents]
            folders |= {posixpath.normpath(workspace.from_top(worktree, path)) for path in (".", *inner)}
        return {folder for folder in folders - {"."} if (workspace.path / folder).is_dir()}

    def _watch(self, path: Path, name: str | None) -> None:
        assert self._inotify
        self._folders[self._inotify.add_watch(path, flags.OPEN | flags.ACCESS | flags.DONT_FOLLOW)] = name

    def _take_events(self) -> bool:
        assert self._inotify
        reads, events = self._reads, self._inotify.read(timeout=0)
        for event in events:
            if event.mask & flags.Q_OVERFLOW:
                reads.is_known = False
            elif (folder := self._folders.get(event.wd)) is None:
                reads.read_history |= event.name in _HISTORY
            elif event.mask & flags.ISDIR:
                reads.folders |= {folder} if event.mask & flags.ACCESS and not event.name else set()
            elif event.name == ".git":  # an unconfined git, whose real directory others use too
                reads.read_history = True
            elif event.name:
                reads.files.add(posixpath.join(folder, plain_name(event.name)))
        return bool(events)
