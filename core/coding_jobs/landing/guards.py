"""What lands only if the user says so."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from coding_jobs.errors import BadInput, Refused
from coding_jobs.git import LINK, NO_FILE, Git
from coding_jobs.git.links import ignored_as_folders
from coding_jobs.landing.hook_changes import entries
from coding_jobs.landing.preview import Preview
from coding_jobs.landing.results import Result
from coding_jobs.models import Job
from coding_jobs.workspace.combining import name_files

_MARKER = re.compile(rb"^(<{7,}|>{7,})(?: .*)?\r?$", re.MULTILINE)
_USUAL_MARKER_LENGTH = 7
_FEWEST_FOR_A_MASS_DELETION = 20


class Unfit(Refused):
    def __init__(self, problem: str, unresolved: list[str]) -> None:
        super().__init__(f"{problem}; resume it, edit its worktree, or take a file as it is there with --accept PATH.")
        self.problem = problem
        self.unresolved = unresolved  # the files with a conflict


class NeedsConfirmation(Refused):
    def __init__(self, doubt: str) -> None:
        super().__init__(f"{doubt}; pass --yes to land it all the same.")
        self.doubt = doubt


def content_ids(repository: Git, commit: str, paths: Collection[str]) -> dict[str, str]:
    return {path: entry.blob for path, entry in entries(repository, commit, paths).items()}


def untouched_conflicts(preview: Preview) -> list[str]:
    """A conflict over a binary or a deleted file has no markers; it only shows in that nobody changed the file."""
    now = content_ids(preview.repository, preview.tip, preview.root.conflicted)
    return [path for path, content in preview.root.conflicted.items() if now.get(path) == content]


def _has_new_markers(old: bytes, new: bytes) -> bool:
    """A longer row of brackets is more often an ornament, so it counts only along with its counterpart."""
    added = Counter(_MARKER.findall(new)) - Counter(_MARKER.findall(old))
    return b"\0" not in new[:8000] and any(
        len(marker) == _USUAL_MARKER_LENGTH or (marker.startswith(b"<") and b">" * len(marker) in added)
        for marker in added
    )


def with_conflict_markers(preview: Preview) -> list[str]:
    """Whoever's merge made them. Those that the target has already, as in a test's data, do not count."""
    search = ("--find-renames", "--pickaxe-regex", "-S^(<<<<<<<|>>>>>>>)", "--diff-filter=d")
    if not (suspects := preview.repository.changes(preview.before, preview.after, *search)):
        return []
    with preview.repository.blob_reader() as read:
        return [
            each.path for each in suspects if _has_new_markers(read(each.old_blob) or b"", read(each.new_blob) or b"")
        ]


def harmful_links(result: Result, preview: Preview) -> list[str]:
    """A checkpoint leaves them out, but the agent or the user may have committed one."""
    repository, root, workspace = preview.repository, preview.root, result.workspace
    if not (links := [each for each in preview.changes if each.new_mode == LINK]):
        return []
    with repository.blob_reader() as read:
        targets = {link.path: os.fsdecode(read(link.new_blob) or b"") for link in links}
    top, new = workspace.worktree(root).path, [link.path for link in links if link.old_mode != LINK]
    private = [path for path, target in targets.items() if workspace.links.leads_to_private_place(top / path, target)]
    return sorted({*private, *(ignored_as_folders(repository, Path(root.repo), new) if new else [])})


def require_fit_to_land(result: Result, preview: Preview, accepted: Collection[str]) -> None:
    def unaccepted(paths: list[str]) -> list[str]:
        """A path can be given as we name it, or from the current folder of the user's checkout."""
        given = {form(path) for path in accepted for form in (os.path.normpath, os.path.abspath)}
        names = {preview.root.from_top(path): os.path.join(preview.root.repo, path) for path in paths}
        return [name for name, in_checkout in names.items() if given.isdisjoint((name, in_checkout))]

    job_id = result.job.id
    marked, untouched = unaccepted(with_conflict_markers(preview)), unaccepted(untouched_conflicts(preview))
    if marked:
        raise Unfit(f"{job_id} still has conflict markers in {name_files(marked)}", sorted({*marked, *untouched}))
    if untouched:
        raise Unfit(f"{job_id} never touched the conflict in {name_files(untouched)}", untouched)
    if links := unaccepted(harmful_links(result, preview)):
        what = "a link to this machine's files or in place of an ignored folder, which a pull would then delete"
        raise Unfit(f"{job_id} has committed {name_files(links)}: {what}", [])


def mass_deletion(preview: Preview) -> str | None:
    repository = preview.repository
    if sum(change.new_mode == NO_FILE for change in preview.changes) < _FEWEST_FOR_A_MASS_DELETION:
        return None
    deleted = len(repository.changes(preview.before, preview.after, "--find-renames", "--diff-filter=D"))
    total = len(repository.paths("ls-tree", "-r", "-z", "--name-only", preview.before))
    is_most = deleted >= _FEWEST_FOR_A_MASS_DELETION and deleted > total / 2
    return f"deletes {deleted:,} of the {total:,} files in {Path(preview.root.repo).name}" if is_most else None


def _has_succeeded(result: Result) -> bool:
    """A follow-up that was stopped before it changed anything takes nothing from the job before it."""
    job = result.job
    while job.status not in ("succeeded", "failed") and job.resumed_from:
        earlier = Job.model_validate(result.api.show(job.resumed_from))
        if [root.commit for root in earlier.roots] != [root.commit for root in job.roots]:
            break
        job = earlier
    return job.status == "succeeded"


def doubts(result: Result, previews: Sequence[Preview]) -> Iterator[str]:
    """Each needs a confirmation."""
    job = result.job
    if not _has_succeeded(result):
        why = f" ({job.reason})" if job.reason not in (None, job.status) else ""
        yield f"{job.id} did not succeed: its status is {job.status}{why}"
    yield from (f"{job.id} {deletion}" for deletion in map(mass_deletion, previews) if deletion)


def require_as_shown(result: Result, commits: Sequence[str]) -> None:
    """`commits` are the ids, or their beginnings, of all that the user has looked at."""
    for commit in commits:
        if not re.fullmatch("[0-9a-fA-F]{7,64}", commit):
            raise BadInput(
                f"--commit takes a commit's id, of 7 digits or more, not {commit!r}; `review --json` has it."
            )
    for root in result.roots if commits else []:
        tip = root.commit or root.base
        if (tip != root.base or not result.roots[1:]) and not tip.startswith(tuple(map(str.lower, commits))):
            raise Refused(
                f"Nothing is merged: {' in '.join(filter(None, [root.name, result.job.id]))} is now at {tip[:10]}, "
                "which is not the commit that was shown; look at its changes again."
            )
