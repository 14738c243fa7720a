"""Where this machine has a job's repositories: the submitter's own, or bare copies."""

import hashlib
import os
import shutil
from contextlib import AbstractContextManager
from pathlib import Path

from coding_jobs.git import Git
from coding_jobs.home import Home
from coding_jobs.models import Job, RootSource
from coding_jobs.workspace.lease import one_at_a_time
from coding_jobs.workspace.workspace import admin_dir

_LFS_FILTER = {"process": "git-lfs filter-process", "clean": "git-lfs clean -- %f", "smudge": "git-lfs smudge -- %f"}


def repository_id(machine: str, place: str, commit: str) -> str:
    return hashlib.sha256(os.fsencode(f"{machine}:{place}")).hexdigest()[:16] + "-sha256" * (len(commit) == 64)


def mark_of_sender(home: Home, owner: str, source_id: str) -> Path:
    return home.repositories / owner / f"{source_id}.sent"


def is_source(home: Home, job: Job, source: RootSource) -> bool:
    """A member could claim any path on any machine, so theirs counts only where their own client has left a mark."""
    return source.machine == home.machine_id and (
        not job.by_member or mark_of_sender(home, job.owner, source.id).exists()
    )


def localize(job: Job, home: Home, beside: Job | None = None) -> Job:
    """The job with the paths of its repositories as they are on this machine.

    A machine can have two copies of a URL. Of those, the job gets the one that the localized job `beside` uses.
    """
    if not job.travels:
        return job

    def git_dir(source: RootSource) -> str:
        for root in beside.roots if beside else []:
            if root.source and root.source.id == source.id:
                return root.git_dir
        return source.git_dir if is_source(home, job, source) else str(home.repositories / job.owner / source.id)

    roots = [root.model_copy(deep=True) for root in job.roots]
    for root in roots:
        assert root.source
        root.repo = root.git_dir = git_dir(root.source)
        if is_source(home, job, root.source) and os.path.isabs(root.source.repo):
            root.repo = root.source.repo
        if job.workspace != "current":
            root.admin_dir = admin_dir(root.git_dir, job.worktree_id, root.name)
        for module in root.submodules:
            assert module.source
            module.git_dir = git_dir(module.source)
    return job.model_copy(update={"roots": roots})


def is_copy(home: Home, git_dir: str | Path) -> bool:
    return Path(git_dir).is_relative_to(home.repositories)


def create_bare(path: Path, is_sha256: bool, settings: dict[str, str]) -> None:
    """Under another name first, so that a rival or a kill never leaves half a repository."""
    if path.exists():
        return
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    git = Git(path.parent, git_dir=draft)
    git("init", "--quiet", "--bare", "--template=", f"--object-format={'sha256' if is_sha256 else 'sha1'}")
    for name, value in {"core.fsync": "committed", **settings}.items():
        git("config", name, value)
    try:
        draft.rename(path)
    except OSError:
        shutil.rmtree(draft)
        if not path.exists():
            raise


def create_copy(path: Path, is_sha256: bool, origin: str | None = None) -> None:
    # With an address of ours, LFS never asks the server that a repository's own .lfsconfig names.
    settings = {"remote.origin.url": origin} if origin else {"lfs.url": "file:///dev/null"}
    if shutil.which("git-lfs"):
        settings |= {f"filter.lfs.{name}": command for name, command in {**_LFS_FILTER, "required": "true"}.items()}
    create_bare(path, is_sha256, settings)


def fetching_into(home: Home, git_dir: Path) -> AbstractContextManager[None]:
    """One at a time, so that jobs that start together do not each download the whole history."""
    home.create()
    return one_at_a_time(home, "fetch", git_dir)
