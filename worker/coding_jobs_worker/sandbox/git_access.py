"""Git for a job's commands: a private directory for each checkout, and the user's settings without their secrets."""

import os
import shlex
import shutil
from collections.abc import Iterator
from contextlib import suppress
from itertools import filterfalse
from pathlib import Path

from coding_jobs.confinement import Layout
from coding_jobs.confinement.secrets import config_home
from coding_jobs.confinement.toolchains import needed_by_hooks
from coding_jobs.disk import remove_folder
from coding_jobs.git import OUR_IDENTITY, Git
from coding_jobs.git.private_dir import Original, installed_hooks
from coding_jobs.git.settings import Entries, GitSettings, as_config_file
from coding_jobs.workspace.workspace import Workspace
from coding_jobs.workspace.worktree import Worktree
from coding_jobs_worker.sandbox.partial_clones import PartialClones

# Without mounts a checkout's .git file leads to the real directory, which is hidden.
_WRAPPER = """#!/bin/sh
while [ "$1" = -C ]; do cd "$2" || exit 128; shift 2; done
top=$(pwd -P)
while [ "$top" ] && [ ! -e "$top/.git" ]; do top=${{top%/*}}; done
[ "$GIT_DIR" ] || [ "$1" = init ] || [ "$1" = clone ] || case $top in
{cases}
esac
exec {git} "$@"
"""
_CASE = '{}) set -- --git-dir={} --work-tree="$top" "$@";;'
_WITHOUT_SECRETS = ("objects", "refs", "reftable", "info", "lfs")


class GitAccess:
    def __init__(self, workspace: Workspace, may_write: bool, takes_commits: bool, writable: list[Path]) -> None:
        """No process of the job may be running. A `.git` among `writable` is a folder that was made for hooks."""
        self._workspace = workspace
        self._may_write = may_write
        self._writable = writable
        self._more_settings: Entries = []
        self._originals: dict[Worktree, Original] = {}
        for root in workspace.roots:
            top = workspace.worktree(root)
            for worktree in filter(lambda each: each.is_checked_out, (top, *workspace.submodules(root))):
                self._originals[worktree] = original = Original.read(worktree.git, worktree.git_dir, worktree.admin_dir)
                if not workspace.is_users_own:
                    excluded = [*worktree.withheld(), *worktree.generated().changes]
                    branch = root.branch if worktree is top else ""
                    worktree.private.lend(original, branch, excluded, takes_commits and may_write)
        self._settings = next((each.settings for each in self._originals.values()), GitSettings([], []))

    def serve_partial_clones(self, folder: Path) -> PartialClones | None:
        server = None
        for number, (each, original) in enumerate(self._originals.items()):
            keys = (key for key, _ in original.settings.of_repository)
            if not self._workspace.is_users_own and any(key.endswith((".promisor", ".partialclone")) for key in keys):
                server = server or PartialClones()
                settings_file = folder / f"git-history-{number}"
                self._more_settings += server.add(each.repository, each.git_dir, each.private.path, settings_file)
        return server

    def users_settings(self) -> bytes:
        """In place of ~/.gitconfig."""
        fallback = [(f"user.{field.lower()}", OUR_IDENTITY[f"GIT_AUTHOR_{field}"]) for field in ("NAME", "EMAIL")]
        return as_config_file([*fallback, *self._settings.of_user, *self._more_settings])

    def arrange(self, layout: Layout, folder: Path, has_mounts: bool) -> None:
        """`folder` is for files of ours that the commands can read."""
        layout.readable += self._named_files()
        for number, (worktree, original) in enumerate(self._originals.items()):
            layout.readable += [*_with_borrowed(worktree.git_dir / "objects"), worktree.git_dir / "lfs/objects"]
            if self._workspace.is_users_own:
                _show_read_only(layout, worktree, folder / f"git-{number}", has_mounts)
                continue
            layout.readable += self._hooks(worktree, original.settings)
            (layout.writable if self._may_write else layout.readable).append(worktree.private.path)
            if has_mounts and not self._has_own_folder(worktree):
                layout.replaced[worktree.path / ".git"] = worktree.private.pointer

    def wrapper(self, search_path: str) -> str:
        """A `git` that does what the mount over .git does elsewhere."""
        git = shlex.quote(shutil.which("git", path=search_path) or "git")
        places = [] if self._workspace.is_users_own else filterfalse(self._has_own_folder, self._originals)
        cases = [_CASE.format(*map(shlex.quote, (str(each.path), str(each.private.path)))) for each in places]
        return _WRAPPER.format(cases="\n".join(cases), git=git)

    def _has_own_folder(self, worktree: Worktree) -> bool:
        return worktree.path / ".git" in self._writable

    def _hooks(self, worktree: Worktree, settings: GitSettings) -> Iterator[Path]:
        """A relative folder of hooks is the worktree's own."""
        environment = self._workspace.environment
        named = settings.get("core.hookspath") or str(worktree.git_dir / "hooks")
        if (folder := Path(environment["HOME"], named[2:]) if named.startswith("~/") else Path(named)).is_absolute():
            yield from needed_by_hooks(installed_hooks(folder), environment)

    def _named_files(self) -> Iterator[Path]:
        environment = self._workspace.environment
        for setting, usual in (("core.excludesfile", "ignore"), ("core.attributesfile", "attributes")):
            named = self._settings.get(setting) or str(config_home(environment) / "git" / usual)
            path = Path(environment["HOME"], named[2:]) if named.startswith("~/") else Path(named)
            yield from [path] if path.is_absolute() and path.is_file() else []


def _show_read_only(layout: Layout, worktree: Worktree, copy: Path, has_mounts: bool) -> None:
    """In the user's own checkout, where a stash of the agent's would take their edits away."""
    git_dir = worktree.git_dir
    if not has_mounts:
        layout.show(git_dir)
        layout.protected.append(git_dir)
        return
    remove_folder(copy)
    _mirror(layout, worktree.repository, git_dir, copy)
    layout.replaced[git_dir] = copy
    if worktree.admin_dir != git_dir:
        _mirror(layout, worktree.repository, worktree.admin_dir, copy / worktree.admin_dir.relative_to(git_dir))


def _mirror(layout: Layout, git: Git, real: Path, copy: Path) -> None:
    """A git directory with cleaned settings, and those of its submodules."""
    copy.mkdir(parents=True, exist_ok=True)
    for entry in real.iterdir():
        if entry.name in ("config", "config.worktree"):
            entries = git.paths("config", "--file", str(entry), "--list", "-z")
            kept = GitSettings.parse("".join(f"local\0{each}\0" for each in entries)).of_repository
            pairs = (each.partition("\n")[::2] for each in entries)
            kept += [
                pair for pair in pairs if pair[0].startswith(("core.worktree", "core.repositoryformat", "extensions."))
            ]
            (copy / entry.name).write_bytes(as_config_file([*kept, ("core.checkstat", "minimal")]))
        elif entry.name in _WITHOUT_SECRETS:
            (copy / entry.name).mkdir()
            layout.protected.append(entry)
        elif entry.is_file() and entry.name != "FETCH_HEAD":
            with suppress(FileNotFoundError):
                shutil.copy2(entry, copy)
    for folder, inner, names in os.walk(real / "modules"):
        if "HEAD" in names:
            inner.clear()
            _mirror(layout, git, Path(folder), copy / Path(folder).relative_to(real))


def _with_borrowed(objects: Path, depth: int = 0) -> Iterator[Path]:
    yield objects
    with suppress(FileNotFoundError):
        for line in (objects / "info/alternates").read_text().splitlines() if depth < 5 else []:
            yield from _with_borrowed(Path(os.path.normpath(objects / line)), depth + 1) if line else []
