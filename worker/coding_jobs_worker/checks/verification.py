"""Verifying a job's checkpoint, and what that is worth."""

import asyncio

from coding_jobs.exchange.work import tips
from coding_jobs.git import left_out
from coding_jobs.git.authorship import Watch
from coding_jobs.git.creation import prepare
from coding_jobs.git.scratch import scratch_copy, scratch_workspace
from coding_jobs.home import Home
from coding_jobs.models import Verification
from coding_jobs.plan import COMMAND_DRIVER, Plan
from coding_jobs.text import printable
from coding_jobs.workspace.combining import name_files
from coding_jobs.workspace.kinds import check_settings_among, named_by_checks, tests_among
from coding_jobs.workspace.setup_reads import altered_output, outdating_setup
from coding_jobs.workspace.staging import UNENCRYPTED
from coding_jobs.workspace.workspace import Workspace
from coding_jobs_worker.checks.running import Checks, Red
from coding_jobs_worker.checks.setup import set_up
from coding_jobs_worker.progress import Progress

_MOST_NAMED = 50


class Verifier:
    def __init__(self, home: Home, plan: Plan, progress: Progress, checks: Checks) -> None:
        self._home = home
        self._plan = plan
        self._progress = progress
        self._checks = checks
        self._why_fresh: str | None = None  # why the worktree is not what the commit and setup would give

    async def verify(self, workspace: Workspace, rounds: int) -> Red | None:
        """The workspace must have just had its checkpoint."""
        job, progress = self._progress.job, self._progress
        progress.phase("verify")
        commits, uncommitted = tips(job.roots), list[str]()
        is_there = workspace.exists
        self._why_fresh = await asyncio.to_thread(self._why_not_in_place, workspace, commits) if is_there else None
        if is_there and (workspace.is_users_own or not self._why_fresh):
            red, uncommitted = await self._in_place(workspace)
        else:
            if self._why_fresh:
                progress.say("note", f"verify gets a fresh checkout, since {self._why_fresh}")
            red = await self._in_fresh_checkout("verify", commits, must_set_up=is_there)
        changed = [path for root in job.roots for path in workspace.changed_files(root)]
        added = {path for root in job.roots for path in workspace.changed_files(root, "--diff-filter=A")}
        named, settings = named_by_checks(changed, job.checks), check_settings_among(changed)
        record = Verification(
            passed=not red,
            rounds=rounds,
            commit=job.commit,
            commits=[root.commit for root in job.roots],
            base_was_red=job.verify.base_was_red if job.verify else None,
            changed_tests=self._shown(tests_among(changed)),
            changed_check_files=self._shown(sorted(settings | (named - added))),
            created_check_files=self._shown(sorted((named & added) - settings)),
            uncommitted_files=self._shown(uncommitted),
        )
        progress.say("note", f"verify failed with {red.how}" if red else "verify passed", verify=record)
        if job.left_out:  # what the check has written anew is not the agent's after all
            loose = (await asyncio.to_thread(workspace.look, with_ignored=True)).left_out or []
            progress.say("note", "", **left_out.as_fields(loose, progress.redact))
        if red and record.base_was_red is None:
            bases = [root.base for root in job.roots]
            was_red = not changed or bool(await self._in_fresh_checkout("verify at the base", bases))
            note = f"verify {'fails' if was_red else 'passes'} without the job's changes"
            progress.say("note", note, verify=record.model_copy(update={"base_was_red": was_red}))
        return red

    def _shown(self, paths: list[str]) -> list[str]:
        return [self._progress.redact(printable(path)) for path in paths[:_MOST_NAMED]]

    def _why_not_in_place(self, workspace: Workspace, commits: list[str]) -> str | None:
        if path := outdating_setup(workspace, commits):
            return f"setup depends on {path}"
        if path := altered_output(workspace):
            return f"the worktree has {path}, and not as setup makes it"
        if any(worktree.tried_mark.exists() for worktree in workspace.checkouts()):
            return "`exec` has left files in the worktree"
        plain = (name for name in self._progress.job.left_out if name.endswith(f"({UNENCRYPTED})"))
        return next((f"the commit lacks {name}" for name in plain), None)

    async def _in_place(self, workspace: Workspace) -> tuple[Red | None, list[str]]:
        """Also returns the agent's files that the check could use and the commit lacks."""
        job, watch = self._progress.job, await asyncio.to_thread(Watch, workspace, "verify")
        with watch.recorded():
            red = await self._checks.run_all("verify", job, job.checks)
            undone, uncommitted = await asyncio.to_thread(watch.finish)
        if undone:
            self._progress.say("note", f"undid what verify changed: {name_files(undone)}")
        return red, uncommitted

    async def _in_fresh_checkout(self, label: str, commits: list[str], must_set_up: bool = False) -> Red | None:
        """Never the job's own worktree set back: were we killed then, its checkpoint would undo the work."""
        job = scratch_copy(self._progress.job, commits)
        with scratch_workspace(self._home, job, self._plan.host_environment) as scratch:
            await asyncio.to_thread(prepare, scratch)
            job.roots = scratch.roots
            red = await set_up(job, scratch, self._checks, self._progress, must_set_up)
            self._progress.phase("verify")
            return red or await self._checks.run_all(label, job, job.checks)

    def fix_request(self, red: Red) -> str:
        job = self._progress.job
        known = " It failed before your changes too." if job.verify and job.verify.base_was_red else ""
        if self._why_fresh:
            known += f" It ran in a fresh checkout of your commit after the setup, since {self._why_fresh}."
        text = (
            f"The check `{red.command}` failed on your work with {red.how}.{known} "
            f"Fix the cause, and do not weaken the check or the tests. Its output ends:\n\n{red.tail}"
        )
        if self._plan.launch.driver != COMMAND_DRIVER and not (job.peer and job.peer.is_command):
            return text
        # A command remembers nothing, so it is told its task again; as comments, so that a shell runs none of it.
        return "".join(f"# {line}\n" for line in f"Your task was:\n{job.prompt}\n\n{text}".splitlines())
