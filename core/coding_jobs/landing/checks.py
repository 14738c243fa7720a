"""The hooks and verify commands of a merge or a push, run on the combined result in a scratch worktree."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from coding_jobs.confinement.choice import floor_of
from coding_jobs.confinement.probe import sandbox_problem
from coding_jobs.confinement.toolchains import needed_by_hooks
from coding_jobs.errors import Refused
from coding_jobs.git import Git, held_locks
from coding_jobs.git.creation import prepare
from coding_jobs.git.private_dir import GitFolder, Original, installed_hooks
from coding_jobs.git.scratch import scratch_copy, scratch_workspace
from coding_jobs.home import Home
from coding_jobs.models import Check, Job, Root, Sandbox
from coding_jobs.settings import load_settings
from coding_jobs.workspace.kinds import declares_dependencies
from coding_jobs.workspace.workspace import Workspace
from coding_jobs.workspace.worktree import Worktree

_COMMIT_HOOKS = {
    "pre-commit": "{}",
    "prepare-commit-msg": '{} "$MESSAGE_FILE" message',
    "commit-msg": '{} "$MESSAGE_FILE"',
}
_PUSH_HOOK = {"pre-push": 'echo "$PUSHED" | {} "$REMOTE" "$REMOTE_URL"'}


class Place(NamedTuple):
    """Where a hook finds itself."""

    position: int  # of the root
    branch: str
    head: str
    other_refs: Mapping[str, str] = {}


class Hooks(NamedTuple):
    folder: str
    commands: list[str]


class Step(BaseModel):
    label: str
    check: Check
    variables: dict[str, str] = {}


class CheckRequest(BaseModel):
    job: Job
    steps: list[Step]
    writable: list[str] = []
    readable: list[str] = []


class Failure(BaseModel):
    command: str
    how: str
    tail: str


class CheckFailed(Refused):
    def __init__(self, failure: Failure) -> None:
        super().__init__(f"`{failure.command}` fails with {failure.how}")
        self.failure = failure


def hook_folder(repository: Git) -> str | None:
    """core.hooksPath as the user has it. The last value is our own, which turns hooks off."""
    values = (repository.ask("config", "--type=path", "--get-all", "core.hooksPath") or "").splitlines()
    return values[-2] if values[1:] else None


def _confinement(home: Home, jobs: Sequence[Job]) -> Sandbox:
    """The strictest that any of the jobs had or would get now. Having had full permissions counts for nothing here."""
    settings = load_settings(home.config_file)
    floors = {floor_of(job.agent, settings) for job in jobs}
    if "strict" in floors | {job.sandbox for job in jobs}:
        return "strict"
    return "none" if floors == {"none"} else "auto"


class Scratch:
    """It is checked out when the first hook or check needs it, and then moved from commit to commit."""

    def __init__(self, home: Home, jobs: Sequence[Job], roots: Sequence[Root]) -> None:
        self._home = home
        self._jobs = jobs
        self._roots = list(roots)
        self._workspace: Workspace | None = None
        self._in_use = ExitStack()
        self._changed_since_setup: set[str] = set()

    @cached_property
    def _template(self) -> Job:
        """Only once a hook or check needs it, since it reads the settings."""
        jobs, last = self._jobs, self._jobs[-1]
        template = {"id": f"{last.id}-merge", "roots": self._roots, "sandbox": _confinement(self._home, jobs)}
        return last.model_copy(update={**template, "env": sorted({name for job in jobs for name in job.env})})

    def close(self) -> None:
        self._in_use.close()

    def verify(self, commits: list[str], checks: Sequence[Check]) -> None:
        if checks:
            job = self._at(commits)
            if self._changed_since_setup:  # setup may build or generate code, and this is what must be right
                self._set_up_again()
            self._run(CheckRequest(job=job, steps=[Step(label="verify", check=check) for check in checks]))

    def has_commit_hooks(self) -> bool:
        return any(self._installed(position, _COMMIT_HOOKS) for position in range(len(self._roots)))

    def run_commit_hooks(self, commits: list[str], place: Place, message: str) -> tuple[str | None, str]:
        """For the commit that follows `place`. Returns the tree if the hooks staged more, and the message."""
        if not (hooks := self._installed(place.position, _COMMIT_HOOKS)):
            return None, message
        with tempfile.TemporaryDirectory(dir=self._home.scratch) as private:
            (message_file := Path(private, "MSG")).write_text(message)
            worktree = self._run_hooks(commits, place, hooks, Path(private), {"MESSAGE_FILE": str(message_file)})
            index = worktree.git.with_index(Path(private, "index"))
            staged = index.paths("diff-index", "--cached", "-z", "--name-only", "HEAD")
            message = message if message_file.is_symlink() else message_file.read_text(errors="replace")
        return (worktree.tree_with(staged) if staged else None), message

    def run_push_hook(self, commits: list[str], place: Place, remote: str, url: str, replaced: str | None) -> None:
        """For a push of `place`, whose branch is at `replaced` on the remote."""
        if hooks := self._installed(place.position, _PUSH_HOOK):
            ref = f"refs/heads/{place.branch}"
            pushed = f"{ref} {place.head} {ref} {replaced or '0' * len(place.head)}"
            # Git LFS's own hook would need the user's logins, so we push its objects ourselves.
            variables = {"REMOTE": remote, "REMOTE_URL": url, "PUSHED": pushed, "GIT_LFS_SKIP_PUSH": "1"}
            with tempfile.TemporaryDirectory(dir=self._home.scratch) as private:
                self._run_hooks(commits, place, hooks, Path(private), variables)

    def _installed(self, position: int, hooks: Mapping[str, str]) -> Hooks | None:
        root = self._roots[position]
        folder = hook_folder(Git(Path("/"), git_dir=Path(root.git_dir))) or os.path.join(root.git_dir, "hooks")
        commands = [
            form.format(shlex.quote(os.path.join(".", folder, name)))
            for name, form in hooks.items()
            if os.access(Path(root.repo, folder, name), os.X_OK)
        ]
        return Hooks(folder, commands) if commands else None

    def _run_hooks(
        self, commits: list[str], place: Place, hooks: Hooks, private: Path, variables: dict[str, str]
    ) -> Worktree:
        job, root = self._at(commits), self._roots[place.position]
        if any(map(declares_dependencies, self._changed_since_setup)):
            self._set_up_again()
        assert self._workspace
        worktree = self._workspace.worktree(self._workspace.roots[place.position])
        variables = variables | _private_git_dir(private, worktree, place)
        # A relative folder that is ignored, as husky's is, exists only in the user's checkout.
        theirs, here = Path(root.repo, hooks.folder), worktree.path / hooks.folder
        if not here.exists() and here.resolve().is_relative_to(worktree.path):
            shutil.copytree(theirs, here)
        checks = [Check(command=command, folder=root.name or ".") for command in hooks.commands]
        steps = [Step(label="hook", check=check, variables=variables) for check in checks]
        readable = list(map(str, [theirs, *needed_by_hooks(installed_hooks(theirs), os.environ)]))
        self._run(CheckRequest(job=job, steps=steps, writable=[str(private)], readable=readable))
        return worktree

    def _at(self, commits: list[str]) -> Job:
        job = scratch_copy(self._template, commits)
        if job.sandbox != "none" and (problem := sandbox_problem(os.environ["PATH"], strict=job.sandbox == "strict")):
            raise Refused(f"Hooks and checks cannot run without a sandbox: {problem}, or skip them with --no-verify.")
        if not (self._workspace and self._move(self._workspace, commits)):
            self.close()
            self._workspace = self._in_use.enter_context(scratch_workspace(self._home, job, os.environ))
            self._changed_since_setup = set()
            prepare(self._workspace, warn=lambda warning: print(f"warning: {warning}", file=sys.stderr))
        job.roots = self._workspace.roots
        return job

    def _move(self, workspace: Workspace, commits: list[str]) -> bool:
        """False if a submodule changes, which takes a new checkout."""
        for root, commit in zip(workspace.roots, commits, strict=True):
            changed = set(workspace.repository(root).paths("diff-tree", "-r", "-z", "--name-only", root.base, commit))
            if any(module.path in changed for module in root.submodules):
                return False
            workspace.worktree(root).set_files(commit)
            root.base = commit
            self._changed_since_setup |= changed
        return True

    def _set_up_again(self) -> None:
        assert self._workspace
        for root in self._workspace.roots:
            self._workspace.worktree(root).set_up_mark.unlink(missing_ok=True)
        self._changed_since_setup = set()

    def _run(self, request: CheckRequest) -> None:
        """The worker's package has the job's network and caches, and core may only start it as a program."""
        argv = [sys.executable, "-P", "-m", "coding_jobs_worker.checks.on_request"]
        pipe, locks = subprocess.PIPE, held_locks.get()  # if we are killed, the next command waits for it to stop
        with subprocess.Popen(
            argv, stdin=pipe, stdout=pipe, text=True, pass_fds=locks, start_new_session=True
        ) as program:
            assert program.stdin and program.stdout
            try:
                print(request.model_dump_json(), file=program.stdin, flush=True)
                report = program.stdout.read()
            except KeyboardInterrupt:  # its worktree must not be deleted under it
                program.stdin.close()
                program.wait()
                raise
            if program.wait():
                raise Refused("The hooks and checks could not be run, so nothing has landed; the cause is above.")
        if report:
            raise CheckFailed(Failure.model_validate_json(report))


def _private_git_dir(folder: Path, worktree: Worktree, place: Place) -> dict[str, str]:
    """Hooks stash and stage, so they get a repository of their own in which the result is staged on the target."""
    original = Original.read(worktree.git, worktree.git_dir, worktree.admin_dir)
    original.refs.update({**place.other_refs, "HEAD": place.head})
    GitFolder(folder).furnish(original, place.branch)
    return {"GIT_DIR": str(folder), "GIT_WORK_TREE": str(worktree.path), "GIT_INDEX_FILE": str(folder / "index")}
