"""A merge's commit hooks and verify commands, run on the combined result in a scratch worktree."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel

from coding_jobs.confinement.choice import floor_of
from coding_jobs.confinement.probe import sandbox_problem
from coding_jobs.errors import Refused
from coding_jobs.git import Git
from coding_jobs.home import Home
from coding_jobs.landing.target import Target
from coding_jobs.models import Check, Job, Root, Sandbox
from coding_jobs.settings import load_settings
from coding_jobs.workspace.kinds import declares_dependencies
from coding_jobs.workspace.workspace import Workspace, scratch_copy

_HOOKS = {"pre-commit": "", "prepare-commit-msg": '"$MESSAGE_FILE" message', "commit-msg": '"$MESSAGE_FILE"'}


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
        template = {"id": f"{jobs[-1].id}-merge", "roots": list(roots), "sandbox": _confinement(home, jobs)}
        self._template = jobs[-1].model_copy(update={**template, "env": sorted({n for job in jobs for n in job.env})})
        self._workspace: Workspace | None = None
        self._changed_since_setup: set[str] = set()

    def close(self) -> None:
        if self._workspace:
            self._workspace.discard()

    def verify(self, commits: list[str], checks: Sequence[Check]) -> None:
        if checks:
            job = self._at(commits)
            if self._changed_since_setup:  # setup may build or generate code, and this is what must be right
                self._set_up_again()
            self._run(CheckRequest(job=job, steps=[Step(label="verify", check=check) for check in checks]))

    def run_hooks(self, commits: list[str], position: int, target: Target, message: str) -> tuple[str | None, str]:
        """For the next commit of root `position`. Returns the tree if the hooks staged more, and the message."""
        root = self._template.roots[position]
        repository = Git(self._home.worktrees, git_dir=Path(root.git_dir))
        folder = hook_folder(repository) or os.path.join(root.git_dir, "hooks")
        names = [name for name in _HOOKS if os.access(Path(root.repo, folder, name), os.X_OK)]
        if not names:
            return None, message
        job = self._at(commits)
        if any(map(declares_dependencies, self._changed_since_setup)):
            self._set_up_again()
        assert self._workspace
        worktree = self._workspace.worktree(self._workspace.roots[position])
        with tempfile.TemporaryDirectory(dir=self._home.scratch) as private:
            variables = _private_git_dir(Path(private), worktree.git, target)
            Path(variables["MESSAGE_FILE"]).write_text(message)
            # A relative folder that is ignored, as husky's is, exists only in the user's checkout.
            theirs = Path(root.repo, folder)
            if not (worktree.path / folder).exists() and (worktree.path / folder).resolve().is_relative_to(
                worktree.path
            ):
                shutil.copytree(theirs, worktree.path / folder)
            commands = [f"{shlex.quote(os.path.join('.', folder, name))} {_HOOKS[name]}".strip() for name in names]
            steps = [
                Step(label="hook", check=Check(command=command, folder=root.name or "."), variables=variables)
                for command in commands
            ]
            self._run(CheckRequest(job=job, steps=steps, writable=[private], readable=[str(theirs)]))
            staged = worktree.git.with_index(Path(private, "index")).paths(
                "diff-index", "--cached", "-z", "--name-only", "HEAD"
            )
            message_file = Path(variables["MESSAGE_FILE"])
            message = message if message_file.is_symlink() else message_file.read_text(errors="replace")
        return (worktree.tree_with(staged) if staged else None), message

    def _at(self, commits: list[str]) -> Job:
        job = scratch_copy(self._template, commits)
        if job.sandbox != "none" and (problem := sandbox_problem(os.environ["PATH"], strict=job.sandbox == "strict")):
            raise Refused(f"Hooks and checks cannot run without a sandbox: {problem}, or merge with --no-verify.")
        if not (self._workspace and self._move(self._workspace, commits)):
            self.close()
            self._workspace, self._changed_since_setup = Workspace(self._home, job, os.environ), set()
            self._workspace.prepare(lambda _: None, lambda warning: print(f"warning: {warning}", file=sys.stderr))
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
        argv = [sys.executable, "-P", "-m", "coding_jobs_worker.landing_checks"]
        with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as program:
            assert program.stdin and program.stdout
            print(request.model_dump_json(), file=program.stdin, flush=True)
            report = program.stdout.read()
            if program.wait():
                raise Refused("The hooks and checks could not be run, so nothing is merged; the cause is above.")
        if report:
            raise CheckFailed(Failure.model_validate_json(report))


def _private_git_dir(folder: Path, git: Git, target: Target) -> dict[str, str]:
    """Hooks stash and stage, so they get a repository of their own in which the result is staged on the target."""
    root, parent = target.root, target.after
    private = Git(folder, git_dir=folder)
    private("init", "--quiet", "--template=", f"--object-format={'sha1' if len(parent) == 40 else 'sha256'}")
    (folder / "objects/info/alternates").write_text(f"{root.git_dir}/objects\n")
    private("config", "core.bare", "false")
    private("config", "include.path", f"{root.git_dir}/config")
    private("symbolic-ref", "HEAD", f"refs/heads/{target.branch}")
    private("update-ref", "HEAD", parent)
    shutil.copy2(git("rev-parse", "--path-format=absolute", "--git-path", "index"), folder / "index")
    variables = {
        "GIT_DIR": folder,
        "GIT_WORK_TREE": git.cwd,
        "GIT_INDEX_FILE": folder / "index",
        "MESSAGE_FILE": folder / "MSG",
    }
    return {name: str(path) for name, path in variables.items()}
