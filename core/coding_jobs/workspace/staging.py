"""Turning the files of a job's worktree into a git tree, for a checkpoint or a diff."""

import stat
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from coding_jobs.git import LINK, NO_FILE, Git
from coding_jobs.git.left_out import LeftOut
from coding_jobs.git.line_ends import as_checked_out
from coding_jobs.workspace.dependencies import Dependencies

MAX_NEW_FILE_BYTES = 50_000_000
UNENCRYPTED = "git-crypt would not encrypt it"
# In the user's own checkout our sandbox puts empty, read-only files at these names, and a kill leaves them.
_PLACEHOLDERS = frozenset({".mcp.json", ".coding-jobs.toml", "opencode.json", "opencode.jsonc"})
# Is given links, each with whether it is new. Returns those that must not be committed, each with the reason.
LinkRule = Callable[[Mapping[str, bool]], dict[str, str]]


class Survey(NamedTuple):
    head: str | None
    branch: str
    to_store: list[str]
    deleted: list[str]
    staged: list[str]  # already as they should be in the index
    left_out: list[LeftOut]
    ignored: list[str]  # files, and folders as a whole
    placeholders: list[str]

    @property
    def changed(self) -> list[str]:
        return list(dict.fromkeys([*self.to_store, *self.deleted, *self.staged]))


class _Entry(NamedTuple):
    """A tracked path in `git status --porcelain=v2`."""

    path: str
    in_index: str  # git's letter, or a dot
    in_files: str
    head_mode: str
    file_mode: str
    head_blob: str


class _Status(NamedTuple):
    headers: dict[str, str]
    tracked: list[_Entry]
    untracked: list[str]
    ignored: list[str]


def _status(git: Git, with_ignored: bool) -> _Status:
    # Looking into a submodule's files would run git under that folder's configuration, which an agent can write.
    options = ["--branch", "-uall", "--no-renames", "--ignore-submodules=dirty", *["--ignored=matching"] * with_ignored]
    status = _Status({}, [], [], [])
    for record in git.paths("status", "--porcelain=v2", "-z", *options):
        kind, _, rest = record.partition(" ")
        if kind == "#":
            name, _, status.headers[name] = rest.partition(" ")
        elif kind == "1":
            letters, _, head_mode, _, file_mode, head_blob, _, path = rest.split(" ", 7)
            status.tracked.append(_Entry(path, letters[0], letters[1], head_mode, file_mode, head_blob))
        elif kind == "u":
            _, _, _, head_mode, _, file_mode, _, head_blob, _, path = rest.split(" ", 9)
            status.tracked.append(_Entry(path, "U", "U", head_mode, file_mode, head_blob))
        else:
            (status.untracked if kind == "?" else status.ignored).append(rest)
    return status


def in_dependency_folders(git: Git, paths: Iterable[str]) -> dict[str, Path]:
    """Those new files that an install has made, each with its folder."""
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

    return {path: folder for path in paths if (folder := dependency_folder(PurePosixPath(path)))}


def _sort_untracked(git: Git, paths: list[str], found: Survey) -> None:
    left_out: dict[LeftOut, None] = {}
    folders = in_dependency_folders(git, paths)
    for path in paths:
        if folder := folders.get(path):
            left_out[LeftOut(f"{folder}/", "dependencies or cache")] = None
        elif path.endswith("/"):
            left_out[LeftOut(path, "a git repository of its own", may_be_work=True)] = None
        elif _size(git.cwd / path) > MAX_NEW_FILE_BYTES:
            left_out[LeftOut(path, "over 50 MB", may_be_work=True)] = None
        elif _is_placeholder(git.cwd, path):
            found.placeholders.append(path)
        else:
            found.to_store.append(path)
    found.left_out.extend(left_out)


def stage(
    git: Git,
    withheld: Collection[str] = (),
    from_setup: Collection[str] = (),
    harmful: LinkRule = lambda links: {},
    with_ignored: bool = False,
    unencrypted: Callable[[Mapping[str, str]], set[str]] = lambda old_blobs: set(),
) -> Survey:
    """Bring the index up to date with the files. New files in `withheld` stay out, even if they are not ignored."""
    headers, tracked, untracked, ignored = _status(git, with_ignored)
    untracked = [path for path in untracked if path not in withheld and path not in from_setup]
    links = {entry.path: entry.head_mode != LINK for entry in tracked if entry.file_mode == LINK}
    links = links | {path: True for path in untracked if (git.cwd / path).is_symlink()}
    harmful_links = harmful({path: is_new for path, is_new in links.items() if path not in from_setup})
    head = None if headers["branch.oid"] == "(initial)" else headers["branch.oid"]
    left_out = [LeftOut(path, reason) for path, reason in harmful_links.items()]
    found = Survey(head, headers["branch.head"], [], [], [], left_out, ignored, [])

    # Git calls a file modified if storing it again would change it, as with line ends that were committed unconverted.
    modified = [
        each for each in tracked if (each.in_index, each.in_files, each.file_mode) == (".", "M", each.head_mode)
    ]
    untouched = as_checked_out(git, {each.path: each.head_blob for each in modified if each.file_mode.startswith("10")})
    old_blobs = dict.fromkeys(untracked, "") | {
        each.path: each.head_blob for each in tracked if each.path not in untouched
    }
    plain = unencrypted(old_blobs)
    found.left_out.extend(
        LeftOut(path, UNENCRYPTED, may_be_work=True) for path in sorted(plain) if (git.cwd / path).exists()
    )
    below_links, to_unstage = tuple(f"{path}/" for path in harmful_links), []
    for entry in tracked:
        path = entry.path
        is_withheld = path in plain or (path in withheld and entry.head_mode == NO_FILE)
        if is_withheld or path in from_setup or path in harmful_links or path.startswith(below_links):
            to_unstage += [f"{entry.head_mode} {entry.head_blob}\t{path}\0"] * (entry.in_index != ".")
        elif path not in untouched:
            {"D": found.deleted, ".": found.staged}.get(entry.in_files, found.to_store).append(path)
    _sort_untracked(git, [path for path in untracked if path not in harmful_links and path not in plain], found)

    if to_unstage:
        git("update-index", "--replace", "-z", "--index-info", feed="".join(to_unstage))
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
    if path.rpartition("/")[2] not in _PLACEHOLDERS or not (worktree / path).exists():
        return False
    found = (worktree / path).lstat()
    return found.st_size == 0 and not found.st_mode & stat.S_IWUSR
