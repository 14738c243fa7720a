"""The hooks and verify commands of a merge or a push, run on the combined result in a scratch worktree."""

import os
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from coding_jobs.git.creation import prepare
from coding_jobs.git.scratch import scratch_copy, scratch_workspace
from coding_jobs.home import Home
from coding_jobs.landing.check_requests import (
    CheckFailed,
    CheckRequest,
    Failure,
    Step,
    carry_out,
    require_sandbox,
    stand_in_for,
)
from coding_jobs.landing.hooks import COMMIT_HOOKS, MESSAGE_FILE, PUSH_HOOK, Hooks, Place
from coding_jobs.models import Check, Job, Root
from coding_jobs.workspace.kinds import declares_dependencies
from coding_jobs.workspace.setup_reads import outdating_setup
from coding_jobs.workspace.workspace import Workspace
from coding_jobs.workspace.worktree import Worktree


class MessageRefused(CheckFailed):
    def __init__(self, failure: Failure, message: str) -> None:
        super().__init__(failure)
        self.message = message


class Scratch:
    """It is checked out when the first hook or check needs it, and then moved from commit to commit."""

    def __init__(self, home: Home, jobs: Sequence[Job], roots: Sequence[Root]) -> None:
        self._home = home
        self._jobs = jobs
        self._roots = list(roots)
        self._workspace: Workspace | None = None
        self._in_use = ExitStack()

    @cached_property
    def _template(self) -> Job:
        """Only once a hook or check needs it, since it reads the settings."""
        roots = [root.model_copy() for root in self._roots]
        for root in (root for root in roots if root.outer_setups and self._jobs[-1].attempts):
            root.needs_outer_setups |= bool(Hooks(root, COMMIT_HOOKS | PUSH_HOOK).commands)
        return stand_in_for(self._home, self._jobs).model_copy(update={"roots": roots})

    def close(self) -> None:
        self._in_use.close()

    def verify(self, commits: list[str], checks: Sequence[Check]) -> None:
        job, steps = self._at(commits, is_for_verify=True), [Step(label="verify", check=check) for check in checks]
        if failure := carry_out(CheckRequest(job=job, steps=steps)).failure:
            raise CheckFailed(failure)

    def has_commit_hooks(self) -> bool:
        return any(Hooks(root, COMMIT_HOOKS).commands for root in self._roots)

    def run_commit_hooks(self, commits: list[str], place: Place, message: str) -> tuple[str | None, str]:
        """For the commit that follows `place`. Returns the tree if the hooks staged more, and the message."""
        if not (hooks := Hooks(self._roots[place.position], COMMIT_HOOKS)).commands:
            return None, message
        job, worktree = self._for_hooks(commits, place)
        with hooks.ordinary_checkout(worktree, place) as git_folder:
            git_folder.write(MESSAGE_FILE, message.encode(errors="replace"))
            if failure := self._run_hooks(job, place, hooks, hooks.commit_variables()):
                is_about_message = failure.step is not None and list(hooks.commands)[failure.step] == "commit-msg"
                raise MessageRefused(failure, message) if is_about_message else CheckFailed(failure)
            message, their_index = git_folder.read(MESSAGE_FILE) or message, git_folder.read("index")
        with tempfile.TemporaryDirectory(dir=self._home.scratch) as folder:
            (index := Path(folder, "index")).write_bytes(os.fsencode(their_index))
            staged = worktree.git.with_index(index).paths("diff-index", "--cached", "-z", "--name-only", "HEAD")
        return (worktree.tree_with(staged) if staged else None), message

    def run_push_hook(self, commits: list[str], place: Place, remote: str, url: str, replaced: str | None) -> None:
        """For a push of `place`, whose branch is at `replaced` on the remote."""
        if (hooks := Hooks(self._roots[place.position], PUSH_HOOK)).commands:
            ref = f"refs/heads/{place.branch}"
            pushed = f"{ref} {place.head} {ref} {replaced or '0' * len(place.head)}"
            # Git LFS's own hook would need the user's logins, so we push its objects ourselves.
            variables = {"REMOTE": remote, "REMOTE_URL": url, "PUSHED": pushed, "GIT_LFS_SKIP_PUSH": "1"}
            job, worktree = self._for_hooks(commits, place)
            with hooks.ordinary_checkout(worktree, place):
                if failure := self._run_hooks(job, place, hooks, variables):
                    raise CheckFailed(failure)

    def _for_hooks(self, commits: list[str], place: Place) -> tuple[Job, Worktree]:
        job = self._at(commits, is_for_verify=False)
        assert self._workspace
        return job, self._workspace.worktree(job.roots[place.position])

    def _run_hooks(self, job: Job, place: Place, hooks: Hooks, variables: dict[str, str]) -> Failure | None:
        root = job.roots[place.position]
        checks = [Check(command=command, folder=root.name or ".") for command in hooks.commands.values()]
        steps = [Step(label="hook", check=check, variables=variables) for check in checks]
        return carry_out(
            CheckRequest(job=job, steps=steps, writable=[f"{root.path}/.git"], readable=hooks.readable())
        ).failure

    def _at(self, commits: list[str], is_for_verify: bool) -> Job:
        job = scratch_copy(self._template, commits)
        require_sandbox(job, ", or skip them with --no-verify" * bool(job.attempts))
        if not (self._workspace and self._move(self._workspace, commits, is_for_verify)):
            self.close()
            self._workspace = self._in_use.enter_context(scratch_workspace(self._home, job, os.environ))
            prepare(self._workspace, warn=lambda warning: print(f"warning: {warning}", file=sys.stderr))
        job.roots = self._workspace.roots
        return job

    def _move(self, workspace: Workspace, commits: list[str], is_for_verify: bool) -> bool:
        """False if it takes a new checkout. Hooks need only the right dependencies, and verify all that setup makes."""
        if is_for_verify and outdating_setup(workspace, commits):
            return False
        for root, commit in zip(workspace.roots, commits, strict=True):
            changed = set(workspace.repository(root).paths("diff-tree", "-r", "-z", "--name-only", root.base, commit))
            if any(module.path in changed for module in root.submodules) or any(map(declares_dependencies, changed)):
                return False
            workspace.worktree(root).set_files(commit)
            root.base = commit
        return True
