"""What a person wants to know about each unmerged result."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial

from coding_jobs.errors import CodingJobsError, Refused
from coding_jobs.landing.checks import hook_folder
from coding_jobs.landing.results import Result
from coding_jobs.landing.unresolved import marked, untouched
from coding_jobs.models import Changes, Root
from coding_jobs.workspace.combining import foreign_starts, merge, merge_each, stand_in
from coding_jobs.workspace.kinds import sensitive_kinds
from coding_jobs.workspace.workspace import count_changes


@dataclass
class Finding:
    result: Result
    changes: Changes = field(default_factory=Changes)
    is_edited: bool = False  # since the job's last checkpoint
    is_landed: bool = False
    conflicts: list[str] = field(default_factory=list)  # files, with the target branch
    conflicts_with: list[str] = field(default_factory=list)  # other jobs
    unresolved: list[str] = field(default_factory=list)  # files that --resolve handed over in vain
    touches: list[str] = field(default_factory=list)
    problem: str | None = None
    tips: dict[str, tuple[Root, str, set[str]]] = field(default_factory=dict)  # by repository: commit and files


def inspect(result: Result) -> Finding:
    finding, is_new = Finding(result), False
    try:
        result.workspace.require_settled()
        for root in result.roots:
            repository = result.repository(root)
            tip = result.workspace.latest(root)
            paths = repository.paths(
                "diff-tree", "-r", "-z", "--name-only", root.submitted if result.job.after else root.base, tip
            )
            finding.tips[root.git_dir] = root, tip, set(paths)
            finding.is_edited |= tip != root.commit
            finding.changes += count_changes(repository, root.base, tip)
            finding.touches += [
                kind for kind in sensitive_kinds(paths, hook_folder(repository)) if kind not in finding.touches
            ]
            target = result.target(root, None)[1]
            tree, conflicts = merge(repository, target, tip, target, foreign_starts(repository, root, tip, target))
            if root.conflicted:
                still = {*marked(repository, root, tip), *untouched(repository, root, tip)}
                finding.unresolved += map(root.from_top, sorted(still))
            finding.conflicts += conflicts
            is_new |= tree != repository.resolve(f"{target}^{{tree}}")
        finding.is_landed = not is_new and not finding.conflicts and not finding.unresolved
    except CodingJobsError as error:
        finding.problem = str(error)
    return finding


def _drop_if_landed(result: Result) -> Finding:
    """Takes a result out of `review` if its changes reached the target another way, as with a dependant."""
    finding = inspect(result)
    if finding.is_landed and not finding.is_edited:
        with suppress(Refused):  # a job has started in its worktree
            result.leave_review()
    return finding


def _clashes(first: Finding, others: list[Finding]) -> list[Finding]:
    clashing = set()
    for git_dir, (root, ours, our_files) in first.tips.items():
        repository, pairs = first.result.repository(root), {}
        ours_for = cache(partial(stand_in, repository, ours))  # most of the others have one base
        for position, second in enumerate(others):
            other, theirs, their_files = second.tips.get(git_dir, (root, "", set()))
            # Only results that share a file are worth a trial merge.
            if root.target == other.target and not our_files.isdisjoint(their_files):
                pairs[position] = ours_for(other.base, tuple(other.snapshots)), theirs
        merges = merge_each(repository, list(pairs.values()), root.submitted) if pairs else []
        clashing |= {position for position, merged in zip(pairs, merges, strict=True) if merged.conflicts}
    return [others[position] for position in sorted(clashing)]


def review(results: Sequence[Result]) -> list[Finding]:
    """Without those whose changes are on their target already."""
    with ThreadPoolExecutor(4) as pool:
        findings = [finding for finding in pool.map(_drop_if_landed, results) if not finding.is_landed]
        rivals = [
            [second for second in findings[position:] if first.result.job.id not in second.result.job.candidates]
            for position, first in enumerate(findings, 1)
        ]
        for first, clashing in zip(findings, pool.map(_clashes, findings, rivals), strict=True):
            for second in clashing:
                first.conflicts_with.append(second.result.job.id)
                second.conflicts_with.append(first.result.job.id)
    return findings
