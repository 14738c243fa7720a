"""What a client reads from the user's checkout when it submits a job. Its files and index are never written."""

import os
import re
from pathlib import Path
from typing import NamedTuple
lazy import shutil
lazy import tempfile

from coding_jobs.config.packages import REPO_SETTINGS_FILE, has_lock_file, packages_around
from coding_jobs.errors import BadInput
from coding_jobs.git import ASK_COMMON_DIR, Git, GitError
from coding_jobs.text import read_user_file
lazy from coding_jobs.confinement.secrets import looks_like_key_file
lazy from coding_jobs.git.encrypted import Encryption
lazy from coding_jobs.workspace.combining import name_files
lazy from coding_jobs.workspace.loose_files import INCLUDE_FILE, named_to_include
lazy from coding_jobs.workspace.staging import in_dependency_folders, stage

_MOST_NAMED = 30


class Checkout(NamedTuple):
    repo: Path
    git_dir: Path
    own_git_dir: Path
    base: str
    folder: str
    head: str  # the full name of the branch that is checked out, or HEAD
    url: str | None = None  # if it is our copy of a repository elsewhere

    @property
    def is_bare(self) -> bool:
        return self.repo == self.git_dir

    @property
    def name(self) -> str:
        return re.split("[/:]", (self.url or str(self.repo)).rstrip("/"))[-1].removesuffix(".git")

    def branch_tip(self, branch: str) -> str | None:
        folder = "refs/remotes/origin" if self.url else "refs/heads"
        return Git(self.repo, git_dir=self.git_dir).resolve(f"{folder}/{branch}")

    def own_branch_named(self, ref: str) -> str | None:
        """The user's branch that `ref` stands for, as `release` and `origin/release` do. A job's branch is none."""
        full_name = Git(self.repo).try_to("rev-parse", "--symbolic-full-name", "--verify", "--end-of-options", ref)
        found = re.fullmatch(r"refs/(?:heads|remotes/[^/]+)/(?!cj[/-])(.+)", full_name or "")
        return found[1] if found and not self.url and self.branch_tip(found[1]) else None

    def remote_branch_tip(self, branch: str) -> str | None:
        """That of `origin`, or else of the only remote that has such a branch."""
        git = Git(self.repo, git_dir=self.git_dir)
        tips = {
            remote: tip for remote in git("remote").split() if (tip := git.resolve(f"refs/remotes/{remote}/{branch}"))
        }
        if "origin" not in tips and len(set(tips.values())) > 1:
            raise BadInput(
                f"{' and '.join(tips)} each have a {branch}; choose one with `git branch {branch} REMOTE/{branch}`."
            )
        return tips.get("origin") or next(iter(tips.values()), None)

    def packages(self, base: str) -> list[dict[str, object]]:
        """Those around the user's folder that this commit has, nearest first."""
        return [
            {"folder": each, "settings": self.settings_text(each), "has_lock_file": has_lock_file(self.repo / each)}
            for each in packages_around(self.repo, self.folder)
            if Git(self.repo, git_dir=self.git_dir).try_to("cat-file", "-t", f"{base}:{each}") == "tree"
        ]

    def settings_text(self, package: str = "") -> str:
        if self.is_bare:
            stored = Git(self.repo, git_dir=self.git_dir).try_to(
                "cat-file", "blob", f"{self.base}:{REPO_SETTINGS_FILE}"
            )
            return (stored or "").removeprefix("\ufeff")
        return read_user_file(self.repo / package / REPO_SETTINGS_FILE) or ""

    def has_uncommitted_changes(self) -> bool:
        if self.is_bare:
            return False
        with Git(self.repo).spawn("status", "--porcelain", "--untracked-files=normal", "--no-renames") as status:
            lines = os.fsdecode(status.communicate()[0]).splitlines()
        return any(not line.endswith(REPO_SETTINGS_FILE) for line in lines)  # which a job gets as it is

    def snapshot(self) -> tuple[str, list[str]]:
        """A commit of the files as the user sees them, and notes on the new files that it takes and leaves."""
        with tempfile.TemporaryDirectory() as folder:
            git = Git(self.repo).with_index(Path(folder, "index"))
            if (self.own_git_dir / "index").exists():
                shutil.copy2(self.own_git_dir / "index", folder)
            untracked = git.paths("ls-files", "-z", "--others", "--exclude-standard")
            keys = [path for path in untracked if looks_like_key_file(Path(path).name)]
            keys = sorted({*keys} - {*named_to_include(git)} - {*in_dependency_folders(git, keys)}) if keys else []
            found = stage(git, withheld=keys, unencrypted=Encryption(git, self.git_dir).plain_files)
            notes = [f"--dirty leaves out {each}." for each in found.left_out]
            if keys:
                how = f"name a file in {INCLUDE_FILE} to give it to jobs"
                notes.append(f"--dirty leaves out what looks like a secret: {name_files(keys, _MOST_NAMED)}; {how}.")
            if taken := sorted(set(untracked) & set(found.to_store)):
                notes.append(f"--dirty takes these untracked files: {name_files(taken, _MOST_NAMED)}.")
            if not found.changed:
                return self.base, notes
            commit = git.commit(git("write-tree"), [self.base], "Uncommitted changes at the job's start")
        git("update-ref", f"refs/coding-jobs/snapshots/{commit}", commit)  # a queued job has no branch to keep it yet
        return commit, notes


def is_url(text: str) -> bool:
    """With a scheme that git has built in, or as ssh takes it: user@host:path."""
    return bool(re.match(r"(https?|ssh|git|file)://|\w[\w.-]*@\w[\w.-]*:", text))


def inspect_checkout(folder: Path, ref: str | None) -> Checkout:
    """Find the repository around `folder` and resolve `ref` (default: HEAD) to a commit."""
    if not os.path.isdir(folder):
        raise BadInput(f"{folder} is not a folder; give the path of a git repository.")
    git = Git(folder)
    if ref is None:
        # The usual case takes one process. Whatever it cannot answer is asked again piece by piece.
        asked = ("--show-toplevel", "--git-dir", "HEAD^{commit}", "--show-prefix", "--symbolic-full-name", "HEAD")
        lines = (git.try_to(*ASK_COMMON_DIR, *asked) or "").split("\n")
        if len(lines) == 6:
            return Checkout(Path(lines[1]), Path(lines[0]), Path(lines[2]), lines[3], lines[4], lines[5])
    git_dir = _find_git_dir(git)
    top = git.try_to("rev-parse", "--show-toplevel")
    repo = Path(top) if top else git_dir.parent if git_dir.name == ".git" else git_dir
    own_git_dir, head = Path(git("rev-parse", "--absolute-git-dir")), git.ask("symbolic-ref", "-q", "HEAD") or "HEAD"
    return Checkout(repo, git_dir, own_git_dir, _resolve(git, ref, repo), git("rev-parse", "--show-prefix"), head)


def _find_git_dir(git: Git) -> Path:
    try:
        return Path(git(*ASK_COMMON_DIR))
    except GitError as error:
        if "not a git repository" in str(error):
            raise BadInput(f"{git.cwd} is not in a git repository; change into one, or pass --repo PATH.") from None
        raise BadInput(f"git cannot open {git.cwd}: {' '.join(str(error).partition(': ')[2].split())}") from None


def _resolve(git: Git, ref: str | None, repo: Path) -> str:
    # Two steps, because a form such as `:/message` would swallow the suffix.
    named = git.try_to("rev-parse", "--verify", "--end-of-options", ref or "HEAD")
    if commit := named and git.resolve(f"{named}^{{commit}}"):
        return commit
    if ref:
        raise BadInput(f"{ref!r} is not a commit in {repo}; give --base a branch, tag or commit that exists.")
    raise BadInput(f"{repo} has no commits on its current branch; make one first with `git add -A && git commit`.")


def checked_out_at(repository: Git, branch: str) -> Path | None:
    for entry in repository("worktree", "list", "--porcelain", "-z").split("\0\0"):
        lines = entry.split("\0")
        if f"branch refs/heads/{branch}" in lines and not any(line.startswith("prunable") for line in lines):
            return Path(lines[0].removeprefix("worktree "))
    return None
