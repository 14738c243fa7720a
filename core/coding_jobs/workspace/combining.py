"""Merging commits without a checkout."""

import subprocess
from collections.abc import Sequence
from typing import NamedTuple

from coding_jobs.errors import Refused
from coding_jobs.git import Git, GitError
from coding_jobs.models import Job, Root
from coding_jobs.text import one_line
from coding_jobs.workspace.attributes import with_attributes_of

LANDED_TRAILER = "Coding-Jobs-Commit"


class Merge(NamedTuple):
    tree: str  # with conflict markers, if there are conflicts
    conflicts: list[str]


class Conflict(Refused):
    pass


def name_files(paths: Sequence[str]) -> str:
    more = f" and {len(paths) - 5} more" if paths[5:] else ""
    return ", ".join(one_line(path, 120) for path in paths[:5]) + more


def squashed_in(repository: Git, *revisions: str) -> list[str]:
    """A squash leaves no trace in the history, so a trailer says which commit it stands for. Newest first."""
    trailers = f"--format=%(trailers:key={LANDED_TRAILER},valueonly)"
    return [
        word for word in repository("log", "--no-show-signature", trailers, *revisions, "--").split() if word.isalnum()
    ]


def stand_in(repository: Git, ours: str, theirs: str, already_had: Sequence[str]) -> str:
    """`ours`, with a history in which it has what it has had. Those commits' changes then do not come along again."""
    if named := squashed_in(repository, ours, *already_had, "--not", theirs):
        kinds = repository("cat-file", "--batch-check=%(objectname) %(objecttype)", feed="\n".join(named) + "\n")
        already_had = [*already_had, *(line.split()[0] for line in kinds.splitlines() if line.endswith(" commit"))]
    if not already_had:
        return ours
    return repository.commit(f"{ours}^{{tree}}", [ours, *already_had], "A stand-in that sets the merge base")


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
