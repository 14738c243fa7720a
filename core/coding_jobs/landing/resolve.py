"""Preparing a worktree so that its agent can clear what blocks a merge."""

from coding_jobs.landing.merge import Blocked
from coding_jobs.workspace.combining import merge


def bring_in_target(blocked: Blocked, into: str | None) -> str:
    """Merge the target into the job's branch, conflict markers and all. Returns what to tell the agent."""
    result, conflicts, branches = blocked.result, [], set()
    if not result.workspace.exists:
        result.workspace.prepare(lambda _: None, lambda _: None)
    for root in result.roots:
        repository, tip = result.repository(root), root.commit or root.base
        branch, target = result.target(root, into)
        branches.add(branch)
        if root.base == target:
            continue
        tree, found = merge(repository, target, tip, root.snapshots)
        conflicts += [f"{root.name}/{path}" if root.name else path for path in found]
        root.commit = repository.commit(tree, [tip, target], f"Merge {branch}")
        root.base, root.snapshots = target, []
        result.workspace.worktree(root).set_files(root.commit)
    result.record()
    parts = [f"The latest {' and '.join(sorted(branches))} has been merged into your worktree."]
    if conflicts:
        parts.append(
            "These files conflict. Resolve each so that it keeps what both sides meant, and leave no conflict marker "
            "(the first side is the target's, the second yours):\n" + "\n".join(f"- {path}" for path in conflicts[:200])
        )
    if failure := blocked.failure:
        parts.append(
            f"`{failure.command}` fails on the combination with {failure.how}. Fix the cause.\n\n{failure.tail}"
        )
    return "\n\n".join(parts)
