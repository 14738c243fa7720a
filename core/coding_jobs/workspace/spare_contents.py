"""The files of a spare worktree: making them, and turning them into what a job's own checkout and setup would give."""

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from coding_jobs.disk import remove_file_or_folder
from coding_jobs.errors import CodingJobsError, Refused
from coding_jobs.git import GITLINK, OUR_IDENTITY, Git
from coding_jobs.models import Root
from coding_jobs.text import one_line
from coding_jobs.workspace.generated import fingerprint
from coding_jobs.workspace.kinds import is_about_setup
from coding_jobs.workspace.setup_reads import has_read_history, outdating_setup, plain_name
from coding_jobs.workspace.spares import Contents, Ready
from coding_jobs.workspace.workspace import Workspace
from coding_jobs.workspace.worktree import Worktree

_FOLDER = "040000"
_COMMITS_LOOKED_AT = 500


class Unusable(CodingJobsError):
    """Only a new checkout will do."""


def users_commit(repository: Git, root: Root) -> str:
    """The newest commit up to the submitted one that is neither an agent's nor a snapshot of uncommitted files."""
    log = ("log", "--no-show-signature", "--first-parent", f"-{_COMMITS_LOOKED_AT}", "--format=%H %ce")
    for line in repository(*log, root.submitted, "--").splitlines():
        commit, _, committer = line.partition(" ")
        if committer != OUR_IDENTITY["GIT_COMMITTER_EMAIL"]:
            return commit
    raise Unusable("no recent commit is the user's own")


def _git_settings(worktree: Worktree) -> str:
    """Stands for what, beside the commit, decides how files are checked out."""
    settings = worktree.repository.ask("config", "--get-regexp", r"^(core|filter|lfs|index)\.")
    files = [fingerprint(worktree.git_dir / "info" / name) for name in ("attributes", "sparse-checkout")]
    return hashlib.sha256(ascii([settings, files]).encode()).hexdigest()


def _plain(paths: Iterable[str]) -> list[str]:
    return list(map(plain_name, paths))


def _undo_setup(spare: Workspace) -> None:
    """`creation.prepare` checks its submodules out again."""
    for stray in spare.strays():
        remove_file_or_folder(stray)
    for root in spare.roots:
        if not (worktree := spare.worktree(root)).exists:
            raise Refused(f"Setup has replaced the folder {worktree.path}; make it write only inside it.")
        for module in spare.submodules(root):
            module.registration.remove()
        worktree.undo_setup()


class Baseline:
    """Made between a spare's checkout and its setup."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._worktrees = [workspace.worktree(root) for root in workspace.roots]
        self._settings = list(map(_git_settings, self._worktrees))
        self._included = [{path: fingerprint(each.path / path) for path in each.withheld()} for each in self._worktrees]

    def finish(self, is_setup_good: bool, seconds: float) -> Ready:
        """The included files go, since a job gets them as they are by then."""
        if not (is_setup_good and all(map(_take_out, self._worktrees, self._included, strict=True))):
            _undo_setup(self._workspace)
        is_set_up = any(each.set_up_mark.exists() for each in self._worktrees)
        roots = [
            Contents(
                git_settings=settings,
                outputs=_plain(worktree.differences(is_trusted=not is_set_up)),
                included=dict(zip(_plain(included), _plain(included.values()), strict=True)),
            )
            for worktree, settings, included in zip(self._worktrees, self._settings, self._included, strict=True)
        ]
        return Ready(roots=roots, is_set_up=is_set_up, seconds=seconds)


def _take_out(worktree: Worktree, included: dict[str, str]) -> bool:
    """False if setup changed one, since a new copy would undo that."""
    for path, before in included.items():
        file = worktree.path / path
        if file.parent.resolve() != file.parent or fingerprint(file) != before:
            return False
        file.unlink()
        with suppress(OSError):
            os.removedirs(file.parent)
    worktree.withhold([])
    return True


class _Difference(NamedTuple):
    paths: list[str]  # with the folders that come or go
    in_submodules: bool
    modified: list[str]  # the paths again, if all are files that stay what they are


def _difference(repository: Git, before: str, after: str) -> _Difference:
    fields = repository.paths("diff-tree", "-r", "-t", "-z", before, after) if before != after else []
    modes = [facts.removeprefix(":").split()[:2] for facts in fields[::2]]
    paths = [path for path, pair in zip(fields[1::2], modes, strict=True) if pair != [_FOLDER, _FOLDER]]
    in_submodules = ".gitmodules" in paths or any(GITLINK in pair for pair in modes)
    stay = not in_submodules and all(old == new for old, new in modes)
    return _Difference(paths, in_submodules, paths if stay else [])


def _in_the_way(changed: list[str], outputs: list[str]) -> list[str]:
    """The changed paths that are at, above or below something that setup wrote."""
    written = {Path(entry[3:]) for entry in outputs}
    at_or_above = written | {folder for path in written for folder in path.parents}
    return [path for path in changed if Path(path) in at_or_above or not written.isdisjoint(Path(path).parents)]


def _changed_included(workspace: Workspace, root: Root, before: dict[str, str]) -> dict[str, bool]:
    """Each with whether it was only edited."""
    names = workspace.to_include(root)
    now = dict(zip(_plain(names), _plain(fingerprint(Path(root.repo, name)) for name in names), strict=True))
    return {path: path in now and path in before for path, _ in sorted(now.items() ^ before.items())}


def adapt(spare: Workspace, ready: Ready, workspace: Workspace, is_same_environment: bool) -> str | None:
    """Bring the spare's files to the base of `workspace`. Returns why its setup had to be undone, if it had."""
    reasons = [] if is_same_environment or not ready.is_set_up else ["the job's environment"]
    loose: dict[str, bool] = {}
    pairs = list(zip(spare.roots, workspace.roots, strict=True))
    differences = [_difference(spare.repository(theirs), theirs.base, root.base) for theirs, root in pairs]
    for (theirs, root), contents, (paths, in_submodules, _) in zip(pairs, ready.roots, differences, strict=True):
        worktree = spare.worktree(theirs)
        if not worktree.exists or _git_settings(worktree) != contents.git_settings:
            raise Unusable("git's settings have changed, or its folder is gone")
        outputs = _plain(worktree.differences(is_trusted=not ready.is_set_up))
        if outputs != contents.outputs or worktree.git.resolve("HEAD") != theirs.base:
            raise Unusable("its files were changed")
        if any(Path(path).name in (".gitattributes", ".lfsconfig") for path in paths):
            raise Unusable("the files' attributes have changed")
        if in_submodules or (theirs.submodules and theirs.submodules != workspace.find_submodules(root)):
            reasons.append("a submodule")
        if ready.is_set_up:
            included = _changed_included(workspace, root, contents.included)
            changed = [*_plain(paths), *included]
            loose |= {root.from_top(path): is_edit for path, is_edit in included.items()}
            reasons += [*filter(is_about_setup, changed)] or _in_the_way(changed, contents.outputs)
            theirs.setup_inputs = root.setup_inputs
    if ready.is_set_up and not reasons:
        reasons += filter(None, [outdating_setup(spare, [root.base for root in workspace.roots], loose)])
        if any(theirs.base != root.base for theirs, root in pairs) and has_read_history(spare):
            reasons.append("the commit")
    if reasons:
        _undo_setup(spare)
    for (theirs, root), difference in zip(pairs, differences, strict=True):
        if theirs.base != root.base:
            is_trusted = root.base == root.submitted and (bool(reasons) or not ready.is_set_up)
            spare.worktree(theirs).switch_files(root.base, is_trusted, difference.modified)
    return f"{one_line(reasons[0], 120)} has changed" if reasons and ready.is_set_up else None
