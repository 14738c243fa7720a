"""Merging commits without a checkout."""

import re
import subprocess
from collections.abc import Sequence
from typing import NamedTuple

from coding_jobs.errors import Refused
from coding_jobs.git import Git, GitError
from coding_jobs.models import Job, Root
from coding_jobs.text import one_line
from coding_jobs.workspace.attributes import with_attributes_of

LANDED_TRAILER, WITHOUT_TRAILER = "Coding-Jobs-Commit", "Coding-Jobs-Without"
_COMMIT_ID = re.compile(r"\b(?:[0-9a-f]{64}|[0-9a-f]{40})\b")


class Merge(NamedTuple):
    tree: str  # with conflict markers, if there are conflicts
    conflicts: list[str]


class Conflict(Refused):
    pass


def name_files(paths: Sequence[str], most: int = 5) -> str:
    more = f" and {len(paths) - most} more" if paths[most:] else ""
    return ", ".join(one_line(path, 120) for path in paths[:most]) + more


class Squash(NamedTuple):
    """A squash leaves no trace in the history, so its trailers say what it stands for."""

    commit: str
    without: list[str]  # commits in that one's history whose changes did not come along


def squashed_in(repository: Git, *revisions: str) -> list[Squash]:
    """Newest first."""
    fields = "|".join(f"%(trailers:key={key},valueonly,separator=%x20)" for key in (LANDED_TRAILER, WITHOUT_TRAILER))
    lines = repository("log", "--no-show-signature", f"--format={fields}", *revisions, "--").split("\n")
    return [
        Squash(commit, _COMMIT_ID.findall(without))
        for commits, _, without in (line.partition("|") for line in lines)
        for commit in _COMMIT_ID.findall(commits)
    ]


def _sharing_work(repository: Git, squashes: list[Squash], ours: str, theirs: str) -> list[str]:
    """The commits of those that have landed some of `theirs`. One that merely started from it has not."""
    asked = "".join(f"{name}\n" for name in (theirs, f"^{ours}", *(squash.commit for squash in squashes)))
    listing = repository("rev-list", "--parents", "--ignore-missing", "--stdin", feed=asked)
    parents = {commit: rest for commit, *rest in map(str.split, listing.splitlines())}

    def history(*commits: str) -> set[str]:
        found, waiting = set(), list(commits)
        while waiting:
            if (commit := waiting.pop()) in parents and commit not in found:
                found.add(commit)
                waiting += parents[commit]
        return found

    unlanded = history(theirs)
    return [commit for commit, without in squashes if unlanded & (history(commit) - history(*without))]


def stand_in(repository: Git, ours: str, theirs: str, already_had: Sequence[str]) -> str:
    """`ours`, with a history in which it has what it has had. Those commits' changes then do not come along again."""
    if squashes := squashed_in(repository, ours, *already_had, "--not", theirs):
        already_had = [*already_had, *_sharing_work(repository, squashes, ours, theirs)]
    return having(repository, ours, already_had)


def having(repository: Git, ours: str, commits: Sequence[str]) -> str:
    if not commits:
        return ours
    return repository.commit(f"{ours}^{{tree}}", [ours, *commits], "A stand-in that sets the merge base")


def merge_each(repository: Git, pairs: Sequence[tuple[str, str]], attributes_from: str) -> list[Merge]:
    """Of each two commits, in one process."""
    options = ("--write-tree", "-z", "--name-only", "--no-messages", "--stdin")
    with (
        with_attributes_of(repository, attributes_from) as merging,
        merging.spawn("merge-tree", *options, stdin=subprocess.PIPE) as git,
    ):
        output, complaint = git.communicate("".join(f"{ours} {theirs}\n" for ours, theirs in pairs).encode())
    if git.returncode == 129:
        raise Refused("Merging needs git 2.39 or later; upgrade it.")
    if git.returncode:
        raise GitError(f"git cannot merge that: {complaint.decode(errors='replace').strip()}")
    records = (record.split("\0") for record in output.decode(errors="replace").split("\0\0")[:-1])
    return [
        Merge(tree, conflicts or ["(a conflict between folders)"] * (is_clean == "0"))
        for is_clean, tree, *conflicts in records
    ]


def merge(repository: Git, ours: str, theirs: str, attributes_from: str, already_had: Sequence[str] = ()) -> Merge:
    """`already_had` are commits in `theirs` whose changes must not come along."""
    return merge_each(repository, [(stand_in(repository, ours, theirs, already_had), theirs)], attributes_from)[0]


def start_from_results(repository: Git, root: Root, dependencies: Sequence[Job]) -> None:
    """Move the root's base to the merge of what those jobs made in the same repository."""
    results = {
        theirs.commit: (job, theirs)
        for job in dependencies
        for theirs in job.roots
        if theirs.git_dir == root.git_dir and theirs.commit
    }
    own_snapshots, root.snapshots = root.snapshots, list(root.snapshots)
    combined = root.base if own_snapshots else None
    for commit, (job, theirs) in results.items():
        root.snapshots += [snapshot for snapshot in theirs.snapshots if snapshot not in root.snapshots]
        root.inherited = sorted({*root.inherited, *theirs.inherited, theirs.submitted})
        root.conflicted |= theirs.conflicted
        if not combined:
            combined = commit
            continue
        tree, conflicts = merge(repository, combined, commit, root.submitted)
        if conflicts:
            raise Conflict(
                f"The result of {job.id} conflicts with what else this job starts from, in {name_files(conflicts)}; "
                "merge those jobs first, or run one after the other."
            )
        combined = repository.commit(tree, [combined, commit], f"Merge the result of {job.id}")
    root.base = combined or root.base
