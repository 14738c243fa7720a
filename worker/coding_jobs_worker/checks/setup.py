"""Making a new checkout able to run its project."""

import asyncio
import os
import shlex
import shutil
from contextlib import closing

from coding_jobs.config.installs import Install, usual_installs
from coding_jobs.disk import remove_folder
from coding_jobs.git.authorship import Watch
from coding_jobs.models import Check, Job, Root
from coding_jobs.plan import PEER_DRIVER, Plan
from coding_jobs.workspace.setup_reads import SetupReads
from coding_jobs.workspace.workspace import Workspace
from coding_jobs.workspace.worktree import Worktree
from coding_jobs_worker.checks.read_watch import ReadWatch
from coding_jobs_worker.checks.running import Checks, Red
from coding_jobs_worker.progress import Progress

# Without a lock file the tools for testing are seldom all listed, so the packages of the user's Python come last.
_ADD_USERS_PACKAGES = "python3 -c " + shlex.quote(
    "import os, site, sys\n"
    "own = '.venv/lib/python%d.%d/site-packages' % sys.version_info[:2]\n"
    "open('.venv/.gitignore', 'w').write('*')\n"
    "if os.path.isdir(own) and not os.path.samefile(sys.prefix, '.venv'):\n"
    "    folders = [site.getusersitepackages()] * bool(site.ENABLE_USER_SITE) + site.getsitepackages()\n"
    "    open(own + '/zz-users-packages.pth', 'w').write('\\n'.join(filter(os.path.isdir, folders)))\n"
)


def may_run_checks(job: Job, plan: Plan) -> bool:
    """A peer has its own setup, so one is needed here only to verify its result."""
    return job.permission_level != "safe" and bool(job.checks or plan.launch.driver != PEER_DRIVER)


def still_to_run(job: Job, root: Root, worktree: Worktree) -> list[Install]:
    def installs(command: str | None, folder: str) -> list[Install]:
        return (
            usual_installs(worktree.path, folder) if command is None else [Install("", command, folder)] * bool(command)
        )

    if job.sandbox == "unavailable" or worktree.set_up_mark.exists():
        return []
    outer = [
        each for setup in root.outer_setups * root.needs_outer_setups for each in installs(setup.command, setup.folder)
    ]
    own = installs(root.setup, root.package if root.setup is None else root.setup_folder)
    return list(dict.fromkeys([*outer, *own]))


async def set_up(
    job: Job, workspace: Workspace, checks: Checks, progress: Progress, must_succeed: bool = False
) -> Red | None:
    """Only a configured command can fail it. One that we guessed merely warns, unless it `must_succeed`."""
    for root in job.roots:
        worktree = workspace.worktree(root)
        if not (installs := still_to_run(job, root, worktree)):
            continue
        progress.phase("setup")
        commits = [workspace.worktree(each).git.resolve("HEAD") or each.base for each in job.roots]
        reads = SetupReads(commits=commits, commands=" ".join(each.command for each in installs if each.is_configured))
        reads.found_old_output = bool((before := worktree.generated()).loose or before.changes)
        watch = await asyncio.to_thread(Watch, workspace, "setup")
        with watch.recorded(), closing(ReadWatch(workspace, reads)) as reading:
            if not all(each.only_fetches for each in installs):
                await asyncio.to_thread(reading.open)
            results = {each: await _install(job, root, worktree, each, checks, reading) for each in installs}
            await asyncio.to_thread(watch.finish)
        failures = list(filter(None, results.values()))
        if fatal := [red for each, red in results.items() if red and (each.is_configured or must_succeed)]:
            return fatal[0]
        for red in failures:
            problem = f"`{red.command}` failed with {red.how}"
            progress.warn(f"The dependencies may be missing: {problem}; set setup in .coding-jobs.toml.")
        if not failures:
            reads.note_outputs(workspace, worktree)
            reads.save(worktree)
    return None


async def _install(
    job: Job, root: Root, worktree: Worktree, install: Install, checks: Checks, reading: ReadWatch
) -> Red | None:
    install = install.for_user(checks.environment)
    check = Check(command=install.command, folder=root.folder_from_top(install.folder))
    if install.is_configured:
        return await checks.run("setup", job, check, reading=reading, installs=True)
    if "/" not in install.program and not shutil.which(install.program, path=checks.environment["PATH"]):
        return Red(install.command, f"exit code 127, since {install.program} is not installed", "")
    venv = worktree.path / install.folder / ".venv"
    had_venv, then = os.path.lexists(venv), _ADD_USERS_PACKAGES * (install.tool == "pip")
    watching = None if install.only_fetches else reading
    red = await checks.run(
        "setup, as the project's files suggest", job, check, reading=watching, then=then, installs=True
    )
    if red and not had_venv and venv.resolve() == venv:  # half made, it would hide the user's own environment
        await asyncio.to_thread(remove_folder, venv)
    return red
