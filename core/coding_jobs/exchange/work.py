"""A travelling job's commits, to and from the dispatcher. The job must have been localized."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from coding_jobs.checkout import checked_out_at
from coding_jobs.errors import Refused
from coding_jobs.exchange.places import is_copy
from coding_jobs.exchange.remote import Remote
from coding_jobs.git import Git, removal
from coding_jobs.git.intents import Intent
from coding_jobs.git.recovery import recover
from coding_jobs.home import Home
from coding_jobs.models import Job, Root, Submodule
from coding_jobs.workspace.submodules import gitlink
from coding_jobs.workspace.workspace import Workspace


def _hidden(kind: str, root: Root) -> str:
    return f"refs/coding-jobs/{kind}/{Path(root.admin_dir).name}"


def last_placed(repository: Git, root: Root) -> str | None:
    """Where we last left this worktree's branch."""
    return repository.resolve(_hidden("placed", root))


def tips(roots: Sequence[Root]) -> list[str]:
    return [root.commit or root.base for root in roots]


def submodule_commits(remote: Remote, root: Root, commit: str) -> Iterator[tuple[Submodule, str]]:
    """Parents first. Each is looked up only after its parent has been yielded, which may fetch that."""
    parents = [("", root.git_dir, commit)]
    for module in root.submodules:
        prefix, git_dir, at = next(parent for parent in reversed(parents) if module.path.startswith(parent[0]))
        if linked := gitlink(remote.repository(git_dir), at, module.path.removeprefix(prefix)):
            yield module, linked
            parents.append((f"{module.path}/", module.git_dir, linked))


def send_work(remote: Remote, roots: Sequence[Root], commits: Sequence[str]) -> None:
    for root, commit in zip(roots, commits, strict=True):
        assert root.source
        for module, linked in submodule_commits(remote, root, commit):
            assert module.source
            remote.send(module.source.id, root.source.names, Path(module.git_dir), linked)
        remote.send(root.source.id, root.source.names, Path(root.git_dir), commit)
        remote.send_lfs_history(root.source.id, Path(root.git_dir), root.submitted, commit)


def fetch_work(remote: Remote, job: Job) -> None:
    """Hidden refs keep what was fetched. The work of an attempt that lost the job is at refs/coding-jobs/late/."""
    for position, root in enumerate(job.roots):
        assert root.source
        kept = {"submitted": root.submitted, "base": root.base, "result": root.commit or root.base}
        refs = {f"{_hidden('fetched', root)}/{name}": commit for name, commit in kept.items()}
        late = enumerate(job.late_commits, 1)
        refs |= {f"refs/coding-jobs/late/{job.id}/{number}": commits[position] for number, commits in late}
        remote.fetch(root.source.id, Path(root.git_dir), refs)
        remote.fetch_lfs_history(root.source.id, Path(root.git_dir), root.submitted, kept["result"])
        for name, commit in kept.items():
            for module, linked in submodule_commits(remote, root, commit):
                assert module.source
                remote.fetch(module.source.id, Path(module.git_dir), {f"{_hidden('fetched', root)}/{name}": linked})


def retire_worktree(home: Home, job: Job, environment: Mapping[str, str] = os.environ) -> None:
    """Removes this machine's worktree of the job. What it held stays at a hidden ref, and among the kept files."""
    workspace = Workspace(home, job, environment)
    recover(workspace, lambda _: None)
    if workspace.is_users_own or not workspace.exists:
        return
    workspace.checkpoint(f"What {job.worktree_id} held when the work went on elsewhere\n")
    for root, commit in zip(workspace.roots, tips(workspace.roots), strict=True):
        for ref in (f"refs/coding-jobs/retired/{commit}", _hidden("placed", root)):
            workspace.repository(root)("update-ref", ref, commit)
    removal.remove(workspace, delete_branches=False)


def place_branch(remote: Remote, job: Job, root: Root) -> list[str]:
    """Points the job's branch at its commit, unless that would undo something that the user did. Returns warnings."""
    repository, branch, commit = remote.repository(root.git_dir), f"refs/heads/{root.branch}", root.commit or root.base
    placed, tip = last_placed(repository, root), repository.resolve(branch)
    is_users = not is_copy(remote.home, root.git_dir)
    if is_users and placed == commit:  # they may have built on it or deleted it since
        return []
    warnings = []
    if tip != commit and not (is_users and tip and tip != placed and repository.is_ancestor(commit, tip)):
        result = f"the result of {job.id} is at {_hidden('fetched', root)}/result"
        if is_users and tip and tip != placed and not repository.is_ancestor(tip, commit):
            raise Refused(f"The branch {root.branch} has other commits here, and {result}; merge that into it.")
        if tip and (checkout := checked_out_at(repository, root.branch)):
            raise Refused(
                f"The branch {root.branch} is checked out in {checkout}, and {result}; `git merge` that there."
            )
        repository("update-ref", "-m", job.id, branch, commit, tip or "")
        if repository.resolve(kept := f"refs/coding-jobs/retired/{tip}") and not repository.is_ancestor(kept, commit):
            warnings.append(
                f"The worktree on this machine held changes that the result of {job.id} lacks; they are kept, and "
                f"`git log -p {commit[:10]}..{kept}` in {root.repo} shows them."
            )
    repository("update-ref", _hidden("placed", root), commit)
    return warnings


def take_in(remote: Remote, job: Job, environment: Mapping[str, str] = os.environ) -> list[str]:
    """Makes this machine's repositories show the job, the latest in its worktree, as its record does.

    Returns the warnings that it has reported.
    """
    fetch_work(remote, job)
    if not job.worktree_path or job.holder == remote.home.machine_id:
        return []
    retire_worktree(remote.home, job, environment)
    with Intent(remote.home, job.worktree_id, "commit").recorded():
        warnings = [warning for root in job.roots for warning in place_branch(remote, job, root)]
    for warning in warnings:
        remote.report(f"warning: {warning}")
    return warnings
