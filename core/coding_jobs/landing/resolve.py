"""Preparing a worktree so that its agent can clear what blocks a merge."""

from coding_jobs.errors import Refused
from coding_jobs.git import GITLINK
from coding_jobs.git.creation import prepare
from coding_jobs.landing.guards import content_ids
from coding_jobs.landing.merge import Blocked
from coding_jobs.landing.messages import without_trailers
from coding_jobs.landing.preview import what_would_land
from coding_jobs.landing.results import Result
from coding_jobs.landing.submodule_work import Span, submodule_spans
from coding_jobs.models import RefusedMessage, Root


def _moving_submodules(result: Result, root: Root, before: str, after: str) -> list[Span]:
    spans = {span.worktree.path: span for span in submodule_spans(result, root, before, after)}
    top, populated = result.workspace.worktree(root).path, {each.path for each in result.workspace.populated(root)}
    for change in result.repository(root).changes(before, after) if root.submodules else []:
        if change.old_mode == change.new_mode == GITLINK and top / change.path in populated - spans.keys():
            raise Refused(
                f"The submodule {change.path} lacks the target's commit; run `git submodule update` in {root.repo}."
            )
    return [span for path, span in spans.items() if path in populated and span.before != span.after]


def _bring_in(result: Result, root: Root, branch: str, target: str) -> list[str]:
    """Each step leaves something that the next command can go on from."""
    repository, tip = result.repository(root), root.commit or root.base
    _, tree, conflicts, foreign = what_would_land(repository, root, tip, target)
    if foreign and not root.is_own_branch:
        raise Refused(f"{root.branch} has earlier commits that {branch} lacks; merge those with git first.")
    if foreign:  # kept in the history without their changes, they would be undone wherever they land later
        repository("update-ref", f"refs/coding-jobs/before-resolve/{result.job.id}", tip)
    commit = repository.commit(tree, [target] if foreign else [tip, target], f"Merge {branch}")
    modules = _moving_submodules(result, root, tip, commit)
    root.target, root.conflicted = branch, root.conflicted | content_ids(repository, tree, conflicts)
    result.record()
    worktree = result.workspace.worktree(root)
    worktree.set_up_mark.unlink(missing_ok=True)  # the target may need other dependencies
    for module, before, after in modules:  # or the next checkpoint would set them back
        module.repository("update-ref", f"refs/coding-jobs/before-resolve/{result.job.id}", before)
        module.set_files(after)
    worktree.set_files(commit)
    root.commit, root.base, root.submitted, root.snapshots, root.inherited = commit, target, target, [], []
    result.record()
    return [f"{root.from_top(path)} (yours was `git show {tip[:10]}:{path}`)" for path in conflicts]


def ask_for_message(blocked: Blocked) -> str:
    """Returns what to tell the agent. The next merge takes its answer for the message."""
    result, failure = blocked.result, blocked.failure
    assert failure and blocked.message
    for root in result.roots:
        root.refused_message = RefusedMessage(job_id=result.job.id, commit=root.commit or root.base)
    result.record()
    return (
        "Your work is to land as one commit, and the repository's commit-msg hook refuses this message for it:\n\n"
        f"{without_trailers(blocked.message)}\n\nThe hook says:\n\n{failure.tail}\n\n"
        "Change no file. Answer with nothing but a message for all of the work that the hook will take."
    )


def bring_in_target(blocked: Blocked, into: str | None) -> str:
    """Merge the target into the job's branch, conflict markers and all. Returns what to tell the agent."""
    result, conflicts, branches = blocked.result, [], set()
    prepare(result.workspace, warn=result.warn)
    result.save()  # the checks may have taken long
    for root in result.roots:
        branch, target = result.target(root, into)
        branches.add(branch)
        if root.base != target:
            conflicts += _bring_in(result, root, branch, target)
        root.target = branch
    result.record()
    conflicts += [path for path in blocked.unresolved if not any(each.startswith(f"{path} (") for each in conflicts)]
    parts = [f"The latest {' and '.join(sorted(branches))} has been merged into your worktree."]
    if conflicts:
        parts.append(
            "These files conflict. Resolve each so that it keeps what both sides meant, and leave no conflict marker "
            "(the first side is the target's, the second yours). A binary file has no markers and holds the target's "
            "version, and a file that one side deleted holds the other's:\n"
            + "\n".join(f"- {path}" for path in conflicts[:200])
        )
    if failure := blocked.failure:
        parts.append(
            f"`{failure.command}` fails on the combination with {failure.how}. Fix the cause.\n\n{failure.tail}"
        )
    return "\n\n".join(parts)
