"""Verifying a job's checkpoint, and what that is worth."""

import asyncio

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

    async def verify(self, workspace: Workspace, rounds: int) -> Red | None:
        """The workspace must have just had its checkpoint."""
        job, progress = self._progress.job, self._progress
        progress.phase("verify")
        watch = await asyncio.to_thread(Watch, workspace, "verify")
        with watch.recorded():
            red = await self._checks.run_all("verify", job, job.checks)
            undone, uncommitted = await asyncio.to_thread(watch.finish)
        if undone:
            progress.say("note", f"undid what verify changed: {name_files(undone)}")
        changed = [path for root in job.roots for path in workspace.changed_files(root)]
        added = {path for root in job.roots for path in workspace.changed_files(root, "--diff-filter=A")}
        named, settings = named_by_checks(changed, job.checks), check_settings_among(changed)
        record = Verification(
            passed=not red,
            rounds=rounds,
            commit=job.commit,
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
            was_red = await self._is_base_red() if changed else True
            note = f"verify {'fails' if was_red else 'passes'} without the job's changes"
            progress.say("note", note, verify=record.model_copy(update={"base_was_red": was_red}))
        return red

    def _shown(self, paths: list[str]) -> list[str]:
        return [self._progress.redact(printable(path)) for path in paths[:_MOST_NAMED]]

    async def _is_base_red(self) -> bool:
        """In a checkout of its own: were we killed with the job's own set back, its checkpoint would undo the work."""
        job = scratch_copy(self._progress.job, [root.base for root in self._progress.job.roots])
        with scratch_workspace(self._home, job, self._plan.host_environment) as scratch:
            await asyncio.to_thread(prepare, scratch)
            job.roots = scratch.roots
            red = await set_up(job, scratch, self._checks, self._progress)
            self._progress.phase("verify")
            return bool(red or await self._checks.run_all("verify at the base", job, job.checks))

    def fix_request(self, red: Red) -> str:
        job = self._progress.job
        known = " It failed before your changes too." if job.verify and job.verify.base_was_red else ""
        text = (
            f"The check `{red.command}` failed on your work with {red.how}.{known} "
            f"Fix the cause, and do not weaken the check or the tests. Its output ends:\n\n{red.tail}"
        )
        if self._plan.launch.driver != COMMAND_DRIVER and not (job.peer and job.peer.is_command):
            return text
        # A command remembers nothing, so it is told its task again; as comments, so that a shell runs none of it.
        return "".join(f"# {line}\n" for line in f"Your task was:\n{job.prompt}\n\n{text}".splitlines())
