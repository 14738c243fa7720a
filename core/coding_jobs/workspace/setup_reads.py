"""What a worktree's `setup` has read, and so which changes make its output stale."""

import os
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from pydantic import BaseModel

from coding_jobs.disk import replace_file
from coding_jobs.git import GITLINK, LINK
from coding_jobs.models import Root
from coding_jobs.workspace.kinds import declares_dependencies, matches_setup_inputs
from coding_jobs.workspace.workspace import Workspace
from coding_jobs.workspace.worktree import Worktree

_WORD = re.compile(r"[\w@+-]+(?:\.[\w@+-]+)*")
_NAMES_NO_FILES = re.compile(r"[.-]lock(\.\w+)?$|go\.sum$|\.(md|rst)$|(^|/)LICEN[CS]E[^/]*$")
# Tools look for these under names of their own.
_SETTINGS = re.compile(r"(^|/)\.[^/]+|\.(json[c5]?|toml|ya?ml|ini|cfg|conf|properties|xml|mk|in)$|[.-]config\.\w+$")
_MOST_SEARCHED = 2000


class SetupReads(BaseModel):
    """Paths are from the top of the workspace."""

    commits: list[str]  # that it ran on, for each root
    commands: str = ""
    is_known: bool = True
    files: set[str] = set()
    folders: set[str] = set()  # that it listed
    read_history: bool = False
    found_old_output: bool = False  # of an earlier run, some of which it may have left
    outputs: dict[str, int] = {}  # the files outside git that it made, with their times

    def note_outputs(self, workspace: Workspace, worktree: Worktree) -> None:
        paths = (workspace.from_top(worktree, path) for path in worktree.generated().loose if plain_name(path) == path)
        self.outputs = {path: _time_of(workspace.path / path) for path in paths}

    def save(self, worktree: Worktree) -> None:
        """Which also marks the worktree as set up."""
        replace_file(worktree.set_up_mark, self.model_dump_json().encode())


def _time_of(path: Path) -> int:
    return path.lstat().st_mtime_ns if os.path.lexists(path) else 0


def plain_name(path: str) -> str:
    """JSON cannot hold a name that is not UTF-8."""
    return path.encode(errors="surrogateescape").decode(errors="backslashreplace")


def _words_read(workspace: Workspace, reads: SetupReads) -> tuple[set[str], set[str]]:
    """In the command and the scripts that setup read, and in its manifests."""
    in_scripts, in_manifests = set(_WORD.findall(reads.commands)), set[str]()
    for root, commit in zip(workspace.roots, reads.commits, strict=True):
        top = root.from_top("")
        paths = [path for path in reads.files if path.startswith(top) and not _NAMES_NO_FILES.search(path)]
        blobs = [f"{commit}:{path.removeprefix(top)}" for path in paths if not re.search(r"\s", path)]
        for name, text in workspace.repository(root).read_blobs(blobs):
            (in_manifests if declares_dependencies(name.partition(":")[2]) else in_scripts).update(_WORD.findall(text))
    return in_scripts, in_manifests


def _looked_for(workspace: Workspace, reads: SetupReads, paths: list[str]) -> Iterator[str]:
    """Of paths that come or go. That a program has asked whether one exists cannot be seen, so its name must do."""
    yield from (path for path in paths if posixpath.dirname(path) in reads.folders)
    if len(reads.files) > _MOST_SEARCHED:
        yield from paths
    in_scripts, in_manifests = _words_read(workspace, reads) if paths else (set(), set())
    with_read_files = set(map(posixpath.dirname, reads.files))
    for path in paths:
        folder, name = posixpath.split(path)
        words = set(_WORD.findall(name))
        is_named = words <= in_scripts or words <= in_manifests or name.partition(".")[0] in in_scripts
        is_below_named = not in_scripts.isdisjoint(_WORD.findall(folder))
        if is_named or is_below_named or (folder in with_read_files and _SETTINGS.search(name)):
            yield path


def _stale_paths(
    workspace: Workspace, own: Root, reads: SetupReads, commits: Sequence[str], loose: Mapping[str, bool]
) -> Iterator[str]:
    edited, others = ([path for path in loose if loose[path] == is_edit] for is_edit in (True, False))
    for root, before, after in zip(workspace.roots, reads.commits, commits, strict=True):
        for change in workspace.repository(root).changes(before, after, "-t"):
            is_edit = change.old_mode == change.new_mode and change.new_mode not in (LINK, GITLINK)
            if not (is_edit and change.new_mode == "040000"):
                (edited if is_edit else others).append(plain_name(root.from_top(change.path)))
    changed = [*edited, *others]
    yield from changed if not reads.is_known or reads.read_history else []
    yield from (path for path in changed if path in reads.files or path in reads.folders)
    yield from (path for path in changed if matches_setup_inputs(path.removeprefix(own.from_top("")), own))
    holding_read = {path[: at.start()] for path in reads.files for at in re.finditer("/", path)} if others else set()
    yield from (path for path in others if path in holding_read)  # a submodule
    yield from _looked_for(workspace, reads, others)


def outdating_setup(workspace: Workspace, commits: Sequence[str], loose: Mapping[str, bool] = {}) -> str | None:
    """A path for which the setup that has run in `workspace` is not that of these commits, if there is one.

    `loose` are files outside git that differ, each with whether it was only edited.
    """
    stale = (
        path for root, reads in _records(workspace) for path in _stale_paths(workspace, root, reads, commits, loose)
    )
    return next(stale, None)


def altered_output(workspace: Workspace) -> str | None:
    """Something of setup's making that is no longer as a fresh checkout would have it."""
    for _, reads in _records(workspace):
        if reads.found_old_output:
            return "what an earlier setup has made"
        for path, written in reads.outputs.items():
            if _time_of(workspace.path / path) != written:
                return path
    return None


def has_read_history(workspace: Workspace) -> bool:
    """Then even a commit with the same files outdates it."""
    return any(reads.read_history or not reads.is_known for _, reads in _records(workspace))


def _records(workspace: Workspace) -> Iterator[tuple[Root, SetupReads]]:
    for root in workspace.roots:
        if (mark := workspace.worktree(root).set_up_mark).exists():
            unknown = SetupReads(commits=[each.base for each in workspace.roots], is_known=False)
            yield root, SetupReads.model_validate_json(text) if (text := mark.read_bytes()) else unknown
