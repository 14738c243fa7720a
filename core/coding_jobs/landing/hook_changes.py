"""What commit hooks have changed, so that a job does not conflict with a formatter's version of its own lines."""

import tempfile
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from coding_jobs.git import Change, Git, GitError

_REFS = "refs/coding-jobs/before-hooks"  # each is named after a blob that hooks made, and points at the one they got


class Entry(NamedTuple):
    mode: str
    blob: str


def remember(repository: Git, changes: Sequence[Change]) -> None:
    if pairs := {each.new_blob: each.old_blob for each in changes if each.kind == "M" and each.new_mode[:2] == "10"}:
        with suppress(GitError):  # without them, there may be a conflict more
            updates = "".join(f"update {_REFS}/{after} {before}\n" for after, before in pairs.items())
            repository("update-ref", "--stdin", feed=updates)


def entries(repository: Git, tree: str, paths: Collection[str]) -> dict[str, Entry]:
    listing = (entry.partition("\t") for entry in (repository.paths("ls-tree", "-r", "-z", tree) if paths else []))
    return {path: Entry(*facts.split()[::2]) for facts, _, path in listing if path in paths}


def versions(repository: Git, tree: str, paths: Collection[str]) -> dict[str, tuple[Entry, Entry]]:
    """Before and after, for those of the files that are still just as hooks have left them."""
    listing = repository("for-each-ref", "--format=%(refname:lstrip=-1) %(objectname)", _REFS)
    before = dict(map(str.split, listing.splitlines()))
    found = entries(repository, tree, set(paths) if before else ())
    return {path: (now._replace(blob=before[now.blob]), now) for path, now in found.items() if now.blob in before}


def tree_with(repository: Git, tree: str, files: Mapping[str, Entry]) -> str:
    if not files:
        return tree
    with tempfile.TemporaryDirectory() as folder:
        git = repository.with_index(Path(folder, "index"))
        git("read-tree", tree)
        listing = "".join(f"{mode} {blob}\t{path}\0" for path, (mode, blob) in files.items())
        git("update-index", "-z", "--index-info", feed=listing)
        return git("write-tree")
