"""What would land on a target as it is now. Everything that shows, counts or lands a result asks here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from coding_jobs.errors import CodingJobsError
from coding_jobs.exchange.places import is_copy
from coding_jobs.git import Change, Git, GitError
from coding_jobs.git.creation import lost_commit
from coding_jobs.landing import hook_changes
from coding_jobs.models import Changes, Root
from coding_jobs.workspace.combining import Merge, having, merge, merge_each, name_files, stand_in
from coding_jobs.workspace.workspace import Workspace, count_changes

_MOST_STATES = 20


class WouldLand(NamedTuple):
    before: str  # the commit that it lands on
    after: str  # a tree; with conflict markers, if there are conflicts
    conflicts: list[str]
    foreign: list[str]  # commits that the job or its dependencies started from and `before` lacks; they do not land


def what_would_land(
    repository: Git, root: Root, tip: str, onto: str, attributes_from: str = "", already_had: Sequence[str] = ()
) -> WouldLand:
    """The job's changes and its dependencies', less what has landed before and what `already_had` has."""
    words = repository("rev-list", "--boundary", "--format=%T", tip, "--not", onto, "--").split()
    trees = dict(zip(words[1::3], words[2::3], strict=True))  # of what `onto` lacks, and with a dash where that ends
    foreign = [start for start in dict.fromkeys([root.submitted, *root.inherited, *root.snapshots]) if start in trees]
    if f"-{onto}" in trees and not foreign and not already_had:
        return WouldLand(onto, trees[tip], [], [])
    ours = stand_in(repository, onto, tip, [*foreign, *already_had])
    has_earlier_states = sum(not commit.startswith("-") for commit in trees) > 1

    def merged_into(ours: str) -> Merge:
        if has_earlier_states:
            return _merge_the_rest(repository, ours, tip, attributes_from or onto)
        return merge_each(repository, [(ours, tip)], attributes_from or onto)[0]

    merged = merged_into(ours)
    if merged.conflicts and (hooked := hook_changes.versions(repository, onto, merged.conflicts)):
        unhooked = hook_changes.tree_with(repository, onto, {path: before for path, (before, _) in hooked.items()})
        if not (again := merged_into(repository.commit(unhooked, [ours], "Without what hooks changed"))).conflicts:
            now = hook_changes.entries(repository, again.tree, hooked)
            untouched = {path: after for path, (before, after) in hooked.items() if now.get(path) == before}
            merged = Merge(hook_changes.tree_with(repository, again.tree, untouched), [])
    return WouldLand(onto, *merged, foreign)


def _merge_the_rest(repository: Git, ours: str, tip: str, attributes_from: str) -> Merge:
    """An earlier state may have landed with no trailer, as by a forge's squash. It shows in that it adds nothing."""
    unchanged = Merge(repository("rev-parse", f"{ours}^{{tree}}"), [])
    while True:
        newest = repository("rev-list", "--first-parent", f"--max-count={_MOST_STATES}", tip, "--not", ours, "--")
        earlier = newest.split()[:0:-1]
        *merges, whole = merge_each(repository, [(ours, each) for each in (*earlier, tip)], attributes_from)
        if unchanged not in merges:
            return whole
        ours = having(repository, ours, [earlier[merges.index(unchanged)]])


@dataclass
class Preview:
    """What to show of one root. If nothing can land as things are, these are the job's own changes."""

    root: Root
    repository: Git
    tip: str
    before: str
    after: str
    target: str | None = None  # set if that branch is there
    conflicts: Sequence[str] = ()
    foreign: Sequence[str] = ()

    def size(self) -> Changes:
        return count_changes(self.repository, self.before, self.after)

    @cached_property
    def changes(self) -> list[Change]:
        return self.repository.changes(self.before, self.after)

    def left_behind(self) -> str | None:
        """On a branch that the job has continued, a person may expect the earlier commits to land too."""
        root, repository = self.root, self.repository
        if root.is_own_branch or self.conflicts or root.submitted not in self.foreign:
            return None
        if not repository.changes(self.before, merge(repository, self.before, root.submitted, self.before).tree):
            return None
        return (
            f"Only the job's own changes land, and not what {root.branch} had before; "
            f"`git merge {root.submitted[:10]}` on {self.target} lands that."
        )

    @property
    def caveat(self) -> str | None:
        """Why it is not what a merge would change."""
        if self.conflicts:
            files = name_files(list(map(self.root.from_top, self.conflicts)))
            return f"it conflicts with {self.target} in {files}{likely_cause(self.root, self.foreign)}"
        if self.target:
            return None
        return f"its target {self.root.target} is not here" if self.root.target else "it has no target"


def likely_cause(root: Root, foreign: Sequence[str]) -> str:
    """Of a conflict."""
    started_from = "uncommitted changes" if root.snapshots else "commits"
    return f" (it started from {started_from} that are not there, and may need those to land first)" * bool(foreign)


def tip_of_target(workspace: Workspace, root: Root, branch: str | None) -> str | None:
    folder = "refs/remotes/origin" if is_copy(workspace.home, root.git_dir) else "refs/heads"
    return workspace.repository(root).resolve(f"{folder}/{branch}") if branch else None


def own_changes(workspace: Workspace, root: Root, tip: str) -> Preview:
    """With those of its dependencies, as if nothing had happened to the target since the job was started."""
    repository = workspace.repository(root)
    if root.base != root.submitted and not workspace.is_users_own and repository.has_commit(root.submitted):
        landing = what_would_land(repository, root, tip, root.submitted)
        if not landing.conflicts:
            return Preview(root, repository, tip, landing.before, landing.after)
    return Preview(root, repository, tip, root.base, tip)


def preview(workspace: Workspace, root: Root, tip: str, into: str | None = None) -> Preview:
    repository, branch = workspace.repository(root), into or root.target
    if workspace.is_users_own or not (root.path or root.commit):  # nothing of it is waiting to land
        return Preview(root, repository, tip, root.base, tip, branch or "HEAD")
    try:
        if not (onto := tip_of_target(workspace, root, branch)):
            repository("rev-list", "--no-walk", root.base, tip, "--")  # fails if one is gone
            return own_changes(workspace, root, tip)
        landing = what_would_land(repository, root, tip, onto)
    except GitError:
        require_commits(workspace, root, tip)
        raise
    if landing.conflicts:
        return replace(
            own_changes(workspace, root, tip), target=branch, conflicts=landing.conflicts, foreign=landing.foreign
        )
    return Preview(root, repository, tip, landing.before, landing.after, branch, foreign=landing.foreign)


def require_commits(workspace: Workspace, root: Root, tip: str) -> None:
    if not all(map(workspace.repository(root).has_commit, (tip, root.base))):
        raise lost_commit(workspace, root) from None


def size_of(previews: Sequence[Preview]) -> Changes:
    return sum((each.size() for each in previews), Changes())


def size_at_checkpoint(workspace: Workspace, is_first: bool = False) -> Changes:
    """`is_first`: nothing of it can have landed, and it brings nothing along, so the target need not be asked."""

    def size(root: Root) -> Changes:
        tip = root.tree or root.commit or root.base
        if not is_first:
            try:
                return preview(workspace, root, tip).size()
            except CodingJobsError:
                pass  # what is wrong with the target must not fail a checkpoint
        return count_changes(workspace.repository(root), root.base, tip)

    return sum(map(size, workspace.roots), Changes())
