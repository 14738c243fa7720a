"""The first part of a checkpoint: the agent's own commits come onto the branch."""

import os
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from coding_jobs.git import GITLINK, LINK, NO_FILE, Change
from coding_jobs.git.agent_commits import BrokenCommits, copy_objects, joined, without_unfit_files
from coding_jobs.git.encrypted import Encryption
from coding_jobs.home import Home
from coding_jobs.text import one_line
from coding_jobs.workspace.combining import squashed_in
from coding_jobs.workspace.staging import MAX_NEW_FILE_BYTES, in_dependency_folders
from coding_jobs.workspace.worktree import Worktree


def take_commits(home: Home, worktree: Worktree, branch: str | None, rewritable_from: str | None) -> list[str]:
    """Returns warnings. `branch` is None in a submodule, which follows the agent to any commit.

    The agent may have rewritten what follows the commit `rewritable_from`, unless something else builds on that.
    """
    private, git = worktree.private, worktree.git
    if not (start := private.loan.start):
        return []
    moved = private.moved_refs()
    has_moved_branch = moved.get(f"refs/heads/{branch}", start) != start
    tips = [moved.pop(name, start) for name in ("HEAD", f"refs/heads/{branch}")]
    tips = [tip for tip in dict.fromkeys(tips) if tip != start]
    warnings = []
    if tips and (problem := _copy(worktree, tips)):
        tips, warnings = [], [f"git does not accept the agent's commits, so only its files are kept: {problem}"]
    warnings += _keep_aside(worktree, moved, tips, home.scratch)
    if tips:
        tips = without_unfit_files(git, tips, partial(_unfit, worktree), home.scratch)
        head = git.resolve("HEAD")
        if (
            head == start
            and has_moved_branch
            and rewritable_from
            and _is_free_to_go(worktree, branch, rewritable_from, tips)
        ):
            git("update-ref", _aside(worktree, start), start)
            head = tips[-1]
        worktree.move_head(joined(git, head, tips) if branch and head else tips[0], branch)
    if private.read("info/sparse-checkout"):
        _bring_back_sparse_files(home, worktree)
    return warnings


def _copy(worktree: Worktree, tips: list[str]) -> str | None:
    """What is wrong with them, if anything is."""
    try:
        copy_objects(worktree.private, worktree.repository, worktree.git_dir, tips)
    except BrokenCommits as error:
        return one_line(str(error), 300) or "they are incomplete"
    return None


def _bring_back_sparse_files(home: Home, worktree: Worktree) -> None:
    """What the agent's `git sparse-checkout` has taken out of the folder is not deleted."""

    def skipped(listing: str | None) -> set[str]:
        return {entry[2:] for entry in (listing or "").split("\0") if entry.startswith("S ")}

    with tempfile.TemporaryDirectory(dir=home.scratch) as folder:
        (index := Path(folder, "index")).write_bytes(os.fsencode(worktree.private.read("index")))
        theirs = skipped(
            worktree.git.with_index(index).try_to("-c", "core.sparseCheckout=false", "ls-files", "-t", "-z")
        )
    present = {entry[2:] for entry in worktree.git.paths("ls-files", "-t", "-z") if entry.startswith("H ")}
    if paths := [path for path in sorted(theirs & present) if not os.path.lexists(worktree.path / path)]:
        worktree.write_from_index(paths)


def _is_free_to_go(worktree: Worktree, branch: str | None, base: str, tips: list[str]) -> bool:
    """Whether `tips` lack commits of HEAD that no other branch has, and that have not landed anywhere."""
    git = worktree.git
    if not (dropped := set(git("rev-list", "HEAD", "--not", *tips, "--").split())) or base in dropped:
        return False
    others = (f"--exclude={branch}", "--branches", "--remotes", "--tags")
    landed = "".join(f"{squash.commit}\n" for squash in squashed_in(git, *others, "--not", base))
    in_use = git("rev-list", "--ignore-missing", "--stdin", *others, feed=f"^{base}\n{landed}")
    return git.is_ancestor(base, tips[-1]) and dropped.isdisjoint(in_use.split())


def _aside(worktree: Worktree, commit: str) -> str:
    return f"refs/coding-jobs/aside/{worktree.admin_dir.name}/{commit[:10]}"


def _keep_aside(worktree: Worktree, refs: dict[str, str], tips: list[str], scratch: Path) -> Iterator[str]:
    """A stash or another branch would else go with the worktree."""
    git = worktree.git
    for commit, name in {commit: name for name, commit in refs.items()}.items():
        place = "in a stash" if name.startswith("refs/stash") else f"on its branch {name.removeprefix('refs/heads/')}"
        if problem := _copy(worktree, [commit]):
            yield f"git does not accept what the agent left {place}: {problem}"
        elif git("rev-list", "-1", commit, "--not", *tips, "--branches", "--tags", "--remotes", "--"):
            plain = Encryption(git, worktree.git_dir).plain_blobs
            (kept,) = without_unfit_files(git, [commit], plain, scratch)
            git("update-ref", ref := _aside(worktree, commit), kept)
            yield f"The agent left work {place}, which is not part of the result; it is kept at {ref}."


def _unfit(worktree: Worktree, changes: list[Change]) -> set[str]:
    """By the rules that a checkpoint has for files."""
    new = [change for change in changes if change.old_mode == NO_FILE]
    paths = {change.path for change in new}
    files = [change for change in new if change.new_mode != GITLINK]
    asked = "".join(f"{change.new_blob}\n" for change in files)
    sizes = worktree.git("cat-file", "--batch-check=%(objectsize)", feed=asked).split() if files else []
    links = {change.path: change.old_mode != LINK for change in changes if change.new_mode == LINK}
    return {
        *Encryption(worktree.git, worktree.git_dir).plain_blobs(changes),
        *(paths & worktree.withheld()),
        *(worktree.generated().untouched() & {change.path for change in changes}),
        *(change.path for change in new if change.new_mode == GITLINK),
        *(change.path for change, size in zip(files, sizes, strict=True) if int(size) > MAX_NEW_FILE_BYTES),
        *in_dependency_folders(worktree.git, paths),
        *worktree.harmful_links(links),
    }
