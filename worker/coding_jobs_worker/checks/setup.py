"""Making a new checkout able to run its project."""

import asyncio
import shutil
from pathlib import Path

from coding_jobs.git.authorship import Watch
from coding_jobs.models import Check, Job, Root
from coding_jobs.plan import PEER_DRIVER, Plan
from coding_jobs.workspace.workspace import Workspace
from coding_jobs.workspace.worktree import Worktree
from coding_jobs_worker.checks.running import Checks, Red
from coding_jobs_worker.progress import Progress

# For each language, the first lock file that is there decides.
_USUAL_INSTALLS = (
    {"uv.lock": "uv sync --frozen", "poetry.lock": "poetry install --no-interaction"},
    {
        "pnpm-lock.yaml": "pnpm install --frozen-lockfile",
        "yarn.lock": "yarn install --frozen-lockfile",
        "bun.lock": "bun install --frozen-lockfile",
        "package-lock.json": "npm ci",
    },
    {"Cargo.lock": "cargo fetch --locked"},
    {"go.sum": "go mod download"},
    {"Gemfile.lock": "bundle install"},
)


def _usual_installs(checkout: Path) -> list[str]:
    found = (
        next((line for name, line in each.items() if (checkout / name).is_file()), None) for each in _USUAL_INSTALLS
    )
    return [command for command in found if command]


def may_run_checks(job: Job, plan: Plan) -> bool:
    """A peer has its own setup, so one is needed here only to verify its result."""
    return job.permission_level != "safe" and bool(job.checks or plan.launch.driver != PEER_DRIVER)


def still_to_run(job: Job, root: Root, worktree: Worktree) -> list[str]:
    if root.setup == "" or job.sandbox == "unavailable" or worktree.set_up_mark.exists():
        return []
    return [root.setup] if root.setup else _usual_installs(worktree.path)


async def set_up(job: Job, workspace: Workspace, checks: Checks, progress: Progress) -> Red | None:
    """Only a configured command can fail it. One that we guessed from a lock file merely warns."""
    for root in job.roots:
        worktree, folder = workspace.worktree(root), root.name or "."
        if not (commands := still_to_run(job, root, worktree)):
            continue
        progress.phase("setup")
        watch, red = await asyncio.to_thread(Watch, workspace, "setup"), None
        with watch.recorded():
            if root.setup:
                red = await checks.run("setup", job, Check(command=root.setup, folder=folder))
                is_done = not red
            else:
                installs = [Check(command=each, folder=folder) for each in commands]
                is_done = await _try_installs(job, installs, checks, progress)
            await asyncio.to_thread(watch.finish)
        if red:
            return red
        if is_done:
            worktree.set_up_mark.touch()
    return None


async def _try_installs(job: Job, installs: list[Check], checks: Checks, progress: Progress) -> bool:
    problems = []
    for install in installs:
        if not shutil.which(install.command.split()[0], path=checks.environment["PATH"]):
            problems.append(f"`{install.command}` is not installed")
        elif red := await checks.run("setup, as the lock file suggests", job, install):
            problems.append(f"`{install.command}` failed with {red.how}")
    for problem in problems:
        progress.warn(f"The dependencies may be missing: {problem}; set setup in .coding-jobs.toml.")
    return not problems
