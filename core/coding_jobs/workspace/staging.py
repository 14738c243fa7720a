"""Turning the files of a job's worktree into a git tree, for a checkpoint or a diff."""

import stat
from collections.abc import Collection
from functools import cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from coding_jobs.git import Git
from coding_jobs.workspace.dependencies import Dependencies

MAX_NEW_FILE_BYTES = 50_000_000
# Claude Code's sandbox and ours put empty, read-only files at these names for a while, and a kill leaves them.
_PLACEHOLDERS = frozenset(
    {".bashrc", ".bash_profile", ".profile", ".zshrc", ".zprofile", ".gitconfig", ".gitmodules"}
    | {".idea", ".vscode", ".mcp.json", ".ripgreprc", ".claude", ".coding-jobs.toml", "opencode.json", "opencode.jsonc"}
)
_FIELDS_BEFORE_PATH = {"1": 8, "u": 10}  # in `git status --porcelain=v2`


class Survey(NamedTuple):
    head: str | None
    branch: str
    to_store: list[str]
    deleted: list[str]
    left_out: list[str]
    placeholders: list[str]


def _survey(git: Git, withheld: Collection[str], from_setup: Collection[str]) -> Survey:
    """What differs from HEAD, and which of it does not belong in a commit."""
    # Looking into a submodule's files would run git under that folder's configuration, which an agent can write.
    listing = git("status", "--porcelain=v2", "-z", "--branch", "-uall", "--no-renames", "--ignore-submodules=dirty")
    headers: dict[str, str] = {}
    changed: list[str] = []
    deleted: list[str] = []
    new = []
    for record in filter(None, listing.split("\0")):
        kind, _, rest = record.partition(" ")
        if kind == "#":
            name, _, headers[name] = rest.partition(" ")
        elif kind == "?":
            new.append(rest)
        else:
            is_gone = kind == "1" and rest[1] == "D"
            if (path := record.split(" ", _FIELDS_BEFORE_PATH[kind])[-1]) not in from_setup:
                (deleted if is_gone else changed).append(path)

    dependencies = Dependencies(git.cwd)

    @cache
    def dependency_folder(entry: PurePosixPath) -> Path | None:
        if not entry.name:
            return None
        if outer := dependency_folder(entry.parent):
            return outer
        owner = dependencies.owner(git.cwd / entry)
        if not owner or ((git.cwd / entry).is_dir() and git("ls-files", "--", f":(literal){entry}")):
            return None
        return owner.relative_to(git.cwd)

    left_out: dict[str, None] = {}
    placeholders = []
    for path in new:
        if path in withheld or path in from_setup:
            continue
        if folder := dependency_folder(PurePosixPath(path)):
            left_out[f"{folder}/ (dependencies or cache)"] = None
        elif path.endswith("/"):
            left_out[f"{path} (a git repository of its own)"] = None
        elif _size(git.cwd / path) > MAX_NEW_FILE_BYTES:
            left_out[f"{path} (over 50 MB)"] = None
        elif _is_placeholder(git.cwd, path):
            placeholders.append(path)
        else:
            changed.append(path)
    head = None if headers["branch.oid"] == "(initial)" else headers["branch.oid"]
    return Survey(head, headers["branch.head"], changed, deleted, list(left_out), placeholders)


def stage(git: Git, withheld: Collection[str] = (), from_setup: Collection[str] = ()) -> Survey:
    """Bring the index up to date with the files. New files in `withheld` stay out, even if they are not ignored."""
    found = _survey(git, withheld, from_setup)
    # Deletions go first and by force, since a file or a link may now stand where their folder was.
    for paths, options in ((found.deleted, ["--force-remove"]), (found.to_store, ["--add", "--remove", "--replace"])):
        if paths:
            git("update-index", *options, "-z", "--stdin", feed="\0".join(paths) + "\0")
    return found


def _size(path: Path) -> int:
    try:
        return path.lstat().st_size
    except FileNotFoundError:  # the agent may still be at work
        return 0


def _is_placeholder(worktree: Path, path: str) -> bool:
    if _PLACEHOLDERS.isdisjoint(PurePosixPath(path).parts) or not (worktree / path).exists():
        return False
    found = (worktree / path).lstat()
    return found.st_size == 0 and not found.st_mode & stat.S_IWUSR
