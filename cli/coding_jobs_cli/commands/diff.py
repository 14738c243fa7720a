"""diff."""

import io
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from coding_jobs.api import Json
from coding_jobs.confinement.filters import with_filters_confined
from coding_jobs.errors import Refused
from coding_jobs.git import Git, GitError
from coding_jobs.home import Home
from coding_jobs.snapshot import admin_dir, stage, worktree_git
from coding_jobs.text import printable
from coding_jobs_cli.arguments import AsJson, JobId
from coding_jobs_cli.output import hint, say_json
from coding_jobs_cli.render import coloured
from coding_jobs_cli.stack import connect

_COLOURS = {"+": "green", "-": "red", "@": "cyan", "d": "yellow"}


def _latest_tree(job: Json, repository: Git) -> str:
    """What is really in the worktree, read through a copy of its index. Without a worktree, the branch."""
    git_dir, worktree = Path(job["roots"][0]["git_dir"]), job["worktree_path"]
    if not worktree or not os.path.isdir(worktree):
        tip = repository.ask("rev-parse", "--verify", "--quiet", f"refs/heads/{job['branch']}")
        return str(tip or job["commit"] or job["base"])
    git = worktree_git(git_dir, Path(worktree), os.environ)
    with tempfile.TemporaryDirectory() as folder:
        index = Path(shutil.copy2(admin_dir(git_dir, Path(worktree)) / "index", folder))
        git.environment["GIT_INDEX_FILE"] = str(index)
        with with_filters_confined(git, git_dir, index, Home.locate(), confine=job["sandbox"] != "none") as reader:
            stage(reader)
        return git("write-tree")


def diff(
    job_id: JobId,
    stat: Annotated[bool, typer.Option("--stat", help="Only the files and their numbers of lines.")] = False,
    as_json: AsJson = False,
) -> None:
    job = connect().show(job_id)
    git_dir = Path(job["roots"][0]["git_dir"])
    if not git_dir.is_dir():
        raise Refused(f"The job's repository is no longer at {job['repo']}; move it back there.")
    repository = Git(git_dir, git_dir=git_dir)
    on_terminal = sys.stdout.isatty() and not as_json
    form = ["--stat"] if stat else ["--patch"] if on_terminal else ["--patch", "--binary"]
    with repository.spawn(
        "diff-tree", "-r", "--find-renames", *form, job["base"], _latest_tree(job, repository)
    ) as git:
        assert git.stdout and git.stderr
        if not git.stdout.peek(1):  # type: ignore[attr-defined]
            hint(f"{job['id']} has changed nothing.")
        if as_json:
            say_json({"id": job["id"], "base": job["base"], "diff": git.stdout.read().decode(errors="replace")})
        elif on_terminal:
            for line in io.TextIOWrapper(git.stdout, encoding="utf-8", errors="replace", newline="\n"):
                text = printable(line.rstrip("\r\n").replace("\r", "\ufffd"))
                print(coloured(text, _COLOURS[text[0]]) if text[:1] in _COLOURS else text)
        else:
            shutil.copyfileobj(git.stdout, sys.stdout.buffer)  # byte for byte, so that `git apply` takes it
        if git.wait():
            raise GitError(f"git cannot show the changes: {git.stderr.read().decode(errors='replace').strip()}")
