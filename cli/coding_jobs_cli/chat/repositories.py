"""A sandboxed agent can make a repository of its own and name it to us, who run git outside its sandbox."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from coding_jobs.errors import Refused
from coding_jobs.git import ASK_COMMON_DIR, Git

# None of these keys can make git run a program.
_HARMLESS_GIT_SETTING = re.compile(
    r"core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks|autocrlf|eol"
    r"|hookspath|fsmonitor|untrackedcache|editor|pager|excludesfile|sparsecheckout\w*)"
    r"|remote\..+\.(url|pushurl|fetch|push|tagopt|gh-resolved)|remote\.pushdefault|submodule\.(.+\.(url|active)|active)"
    r"|(branch|user|pull|push|commit|rerere|maintenance|color|alias|rebase|github|gui|gitflow)\..+"
    r"|lfs\.(repositoryformatversion|.+\.(access|locksverify))|extensions\.(objectformat|refstorage)"
)
_INSTEAD = "the user can start this job from a terminal."


def git_dir_of(folder: Path) -> Path | None:
    found = folder.is_dir() and Git(folder).try_to(*ASK_COMMON_DIR)
    return Path(found) if found else None


def vet(folder: Path, trusted: Path | None = None, commits: Sequence[str] = (), is_submodule: bool = False) -> None:
    """`trusted` is a git folder that the agent cannot write. `commits` are those that a job may start from."""
    git = Git(folder)
    both = (folder.is_dir() and git.try_to(*ASK_COMMON_DIR, "--show-toplevel")) or ""  # the usual case, in one process
    is_usual = both.count("\n") == 1
    if not (git_dir := Path(both.partition("\n")[0]) if is_usual else git_dir_of(folder)):
        return
    if not (trusted and git_dir.is_relative_to(trusted)):
        for key in git.paths("config", "--local", "--name-only", "--list", "-z"):
            if not _HARMLESS_GIT_SETTING.fullmatch(key) and not (is_submodule and key == "core.worktree"):
                raise Refused(f"The git setting {key} in {folder} could run a program outside your sandbox; {_INSTEAD}")
    if not (top := both.partition("\n")[2] if is_usual else git.try_to("rev-parse", "--show-toplevel")):
        return
    if is_submodule and Path(top) != folder:
        raise Refused(f"The submodule {folder} keeps its files elsewhere; {_INSTEAD}")
    for path in _nested_checkouts(Path(top), commits):
        if Path(top) not in path.resolve().parents:
            raise Refused(f"The submodule {path} leads out of its repository; {_INSTEAD}")
        vet(path.resolve(), trusted, is_submodule=True)


def _nested_checkouts(top: Path, commits: Sequence[str]) -> set[Path]:
    git = Git(top)
    sources = ["--file=.gitmodules"] * (top / ".gitmodules").exists()
    sources += [f"--blob={commit}:.gitmodules" for commit in ("HEAD", *commits)]
    readers = [git.spawn("config", "-z", source, "--get-regexp", r"\.path$") for source in sources]  # side by side
    paths = git.gitlinks()
    for reader in readers:
        paths += [entry.partition("\n")[2] for entry in os.fsdecode(reader.communicate()[0]).split("\0")]
    return {top / path for path in paths if path and (top / path / ".git").exists()}
