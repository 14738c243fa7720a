"""What a job changed inside submodules. The repository around one records only a commit's id."""

import shlex
from collections.abc import Iterator
from typing import NamedTuple

from coding_jobs.landing.results import Result
from coding_jobs.models import Root
from coding_jobs.workspace.submodules import gitlink
from coding_jobs.workspace.worktree import Worktree


class Span(NamedTuple):
    worktree: Worktree
    before: str
    after: str


def submodule_spans(result: Result, root: Root, before: str, after: str) -> Iterator[Span]:
    """For two commits of the root, the two of each submodule that is on this machine. Parents first."""
    spans = [Span(result.workspace.worktree(root), before, after)]
    for module in result.workspace.submodules(root):
        parent = next(span for span in reversed(spans) if module.path.is_relative_to(span.worktree.path))
        path = str(module.path.relative_to(parent.worktree.path))
        old, new = (gitlink(parent.worktree.repository, commit, path) for commit in (parent.before, parent.after))
        if old and new and all(map(module.repository.has_commit, (old, new))):
            spans.append(Span(module, old, new))
            yield spans[-1]


def name_submodule_commits(result: Result) -> list[str]:
    """Put those that no remote has on a branch. Returns what the user must do about each."""
    advice = []
    for root in result.roots:
        for module, before, after in submodule_spans(result, root, root.submitted, root.commit or root.base):
            if before == after or module.repository("for-each-ref", "--contains", after, "refs/remotes"):
                continue
            branch, path = f"coding-jobs/{after[:10]}", module.path.relative_to(result.workspace.worktree(root).path)
            if not module.repository.resolve(f"refs/heads/{branch}"):
                module.repository("update-ref", f"refs/heads/{branch}", after, "")
            push = shlex.join(["git", "-C", str(module.git_dir), "push", "origin", branch])
            advice.append(
                f"The changes in the submodule {path} exist only on this machine, on its branch {branch}, so nobody "
                f"else can check them out until you run `{push}`; "
                f"after the merge, `git submodule update --init --recursive` in {root.repo} updates your checkout."
            )
    return advice
