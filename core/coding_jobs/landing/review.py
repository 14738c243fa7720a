"""What a person wants to know about each unmerged result."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial

from coding_jobs.errors import CodingJobsError, Refused
from coding_jobs.exchange.work import tips
from coding_jobs.git.left_out import named
from coding_jobs.landing.guards import mass_deletion, untouched_conflicts, with_conflict_markers
from coding_jobs.landing.hooks import hook_folder
from coding_jobs.landing.preview import Preview, size_of
from coding_jobs.landing.results import Result
from coding_jobs.models import Changes, Root
from coding_jobs.workspace.combining import merge_each, stand_in
from coding_jobs.workspace.kinds import sensitive_kinds


@dataclass
class Finding:
    result: Result
    changes: Changes = field(default_factory=Changes)
    commits: list[str] = field(default_factory=list)  # that all this is about, one for each root
    is_edited: bool = False  # since the job's last checkpoint
    is_landed: bool = False
    conflicts: list[str] = field(default_factory=list)  # files, with the target branch
    conflicts_with: list[str] = field(default_factory=list)  # other jobs
    unresolved: list[str] = field(default_factory=list)  # files with conflict markers, or handed over in vain
    touches: list[str] = field(default_factory=list)
    deletions: list[str] = field(default_factory=list)  # of most of a repository
    left_out: list[str] = field(default_factory=list)
    problem: str | None = None
    tips: dict[str, tuple[Root, str, set[str]]] = field(default_factory=dict)  # by repository: commit and files


def inspect(result: Result) -> Finding:
    job = result.job
    finding = Finding(result, job.changes, tips(job.roots), left_out=job.left_out)
    try:
        result.require_repositories()
        result.workspace.require_settled()
        finding.commits, loose = result.workspace.look(with_ignored=True)
        previews = result.previews(finding.commits)
        finding.is_edited, finding.changes = finding.commits != tips(job.roots), size_of(previews)
        result.note_edits(finding.is_edited)
        finding.left_out = job.left_out if loose is None else named(loose)
        for preview in previews:
            _add(finding, preview)
            if not preview.target:
                result.target(preview.root, None)  # says why
        has_loose_work = job.has_loose_work if loose is None else any(each.may_be_work for each in loose)
        finding.is_landed = not (finding.changes.files or finding.conflicts or finding.unresolved or has_loose_work)
    except CodingJobsError as error:
        finding.problem = str(error)
    return finding


def _add(finding: Finding, preview: Preview) -> None:
    root, paths = preview.root, [change.path for change in preview.changes]
    finding.tips[root.git_dir] = root, preview.tip, set(paths)
    kinds = sensitive_kinds(paths, hook_folder(preview.repository))
    finding.touches += [kind for kind in kinds if kind not in finding.touches]
    finding.conflicts += preview.conflicts
    finding.unresolved += map(root.from_top, sorted({*with_conflict_markers(preview), *untouched_conflicts(preview)}))
    finding.deletions += filter(None, [mass_deletion(preview)])


def _drop_if_landed(result: Result) -> Finding:
    """Takes a result out of `review` if its changes reached the target another way, as with a dependant."""
    finding = inspect(result)
    if finding.is_landed and not finding.is_edited:
        with suppress(Refused):  # a job has started in its worktree
            result.annotate(in_review=False)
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
