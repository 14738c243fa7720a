"""Bringing the commits that an agent has made in its private git directory into the repository."""

import hashlib
import re
import shutil
import signal
import tempfile
from collections.abc import Callable, Collection
from copy import copy
from pathlib import Path

from coding_jobs.git import NO_FILE, Change, Git, GitError
from coding_jobs.git.private_dir import PrivateDir

# These files only describe the objects, and the agent may have written them.
_OBJECTS_ALONE = ("-c", "core.commitGraph=false", "-c", "core.multiPackIndex=false", "-c", "pack.useBitmaps=false")
_STOPPED = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT)
# Is given what the commits change. Returns the paths that no commit may have.
Rule = Callable[[list[Change]], Collection[str]]


class BrokenCommits(GitError):
    """They are incomplete, or git does not accept them."""


def copy_objects(private: PrivateDir, repository: Git, git_dir: Path, tips: Collection[str]) -> None:
    """Through a pack, so that git checks each object and no file of the agent's making is copied in."""
    private.plain_files("objects")
    private.borrow_objects(git_dir)
    reader = copy(repository)
    reader.environment = repository.environment | {"GIT_OBJECT_DIRECTORY": str(private.path / "objects")}
    with tempfile.TemporaryFile(dir=private.folder) as wanted:
        wanted.write("\n".join([*tips, f"^{private.loan.start}", ""]).encode())
        wanted.seek(0)
        packing = reader.spawn(
            *_OBJECTS_ALONE, "pack-objects", "-q", "--revs", "--local", "--stdout", stdin=wanted.fileno()
        )
    assert packing.stdout and packing.stderr
    with packing, repository.spawn("unpack-objects", "-q", "--strict", stdin=packing.stdout.fileno()) as unpacking:
        packing.stdout.close()
        complaint = (unpacking.communicate()[1] + packing.stderr.read()).decode(errors="replace").strip()[-500:]
    if not all(map(repository.has_whole_commit, tips)):
        error = GitError(f"git failed: {complaint}")
        is_ours = error.is_about_room or any(-each.returncode in _STOPPED for each in (packing, unpacking))
        raise error if is_ours else BrokenCommits(complaint)
    _copy_lfs_objects(private, git_dir)


def _copy_lfs_objects(private: PrivateDir, git_dir: Path) -> None:
    for file in private.plain_files("lfs/objects"):
        target = git_dir / "lfs/objects" / file.name[:2] / file.name[2:4] / file.name
        if re.fullmatch("[0-9a-f]{64}", file.name) and not target.exists():
            with file.open("rb") as content:
                if hashlib.file_digest(content, "sha256").hexdigest() == file.name:
                    target.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(file, draft := target.with_suffix(".new"))
                    draft.replace(target)


def without_unfit_files(git: Git, tips: list[str], rule: Rule, scratch: Path) -> list[str]:
    """The same commits, or copies in which the files that a checkpoint would leave out are as HEAD has them."""
    known = ("--not", "HEAD", "--branches", "--tags", "--remotes")
    lines = git("rev-list", "--reverse", "--topo-order", "--parents", *tips, *known).splitlines()
    commits = {commit: parents for commit, *parents in map(str.split, lines)}
    unfit = set(rule([change for commit, parents in commits.items() for change in _own_changes(git, commit, parents)]))
    if not unfit:
        return tips
    at_head = {line.partition("\t")[2]: line for line in git.paths("ls-tree", "-r", "-z", "HEAD")}
    entries = "".join(at_head.get(path, f"{NO_FILE} {'0' * len(tips[0])}\t{path}") + "\0" for path in unfit)
    copies: dict[str, str] = {}
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        index = git.with_index(Path(folder, "index"))
        for commit, parents in commits.items():
            index("read-tree", commit)
            index("update-index", "--replace", "-z", "--index-info", feed=entries)
            header = [f"tree {index('write-tree')}", *(f"parent {copies.get(each, each)}" for each in parents)]
            rest = git("cat-file", "commit", commit).split("\n")[len(header) :]
            copies[commit] = git("hash-object", "-w", "-t", "commit", "--stdin", feed="\n".join([*header, *rest, ""]))
    return [copies.get(tip, tip) for tip in tips]


def _own_changes(git: Git, commit: str, parents: list[str]) -> list[Change]:
    """Of a merge, what none of its parents has."""
    first, *others = (git.changes(each, commit) for each in parents or [git("hash-object", "-t", "tree", "/dev/null")])
    paths = [{change.path for change in changes} for changes in others]
    return [change for change in first if all(change.path in each for each in paths)]


def joined(git: Git, head: str, tips: list[str]) -> str:
    """One commit with all of them in its history."""
    lines = git("merge-base", "--independent", head, *tips).split()
    parents = [commit for commit in dict.fromkeys([head, *tips]) if commit in lines]
    if not parents[1:]:
        return parents[0]
    newest = next(commit for commit in tips if commit in parents)
    return git.repeatable_commit(f"{newest}^{{tree}}", parents, "Join the agent's commits with the earlier ones\n")
