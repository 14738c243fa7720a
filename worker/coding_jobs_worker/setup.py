"""Making a new checkout able to run its project."""

import shutil
from pathlib import Path

from coding_jobs.models import Check, Job
from coding_jobs_worker.checks import Checks, Red
from coding_jobs_worker.progress import Progress

_DONE = "coding-jobs-set-up"  # in git's own folder for the checkout, so that it goes when the checkout does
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


async def set_up(job: Job, checks: Checks, progress: Progress) -> Red | None:
    """Only a configured command can fail it. One that we guessed from a lock file merely warns."""
    for root in job.roots:
        done, folder = Path(root.admin_dir, _DONE), root.name or "."
        if root.setup == "" or job.sandbox == "unavailable" or done.exists():
            continue
        if root.setup:
            progress.phase("setup")
            if red := await checks.run("setup", job, Check(command=root.setup, folder=folder)):
                return red
            done.touch()
            continue
        problems = []
        commands = _usual_installs(Path(root.path or ""))
        for command in commands:
            progress.phase("setup")
            if not shutil.which(command.split()[0], path=checks.environment["PATH"]):
                problems.append(f"`{command}` is not installed")
            elif red := await checks.run(
                "setup, as the lock file suggests", job, Check(command=command, folder=folder)
            ):
                problems.append(f"`{command}` failed with {red.how}")
        for problem in problems:
            progress.warn(f"The dependencies may be missing: {problem}; set setup in .coding-jobs.toml.")
        if commands and not problems:
            done.touch()
    return None
