"""A program that removes the spares that are not wanted, and builds the one that is ordered on its stdin, if any.

It is two processes, and each ends everything if the other dies: one does the work, and the other watches the worker.
"""

import asyncio
import os
import select
import socket
import sys
import time
from collections.abc import Mapping
from typing import NoReturn

from coding_jobs.disk import remove_folder
from coding_jobs.errors import CodingJobsError
from coding_jobs.git import creation
from coding_jobs.home import Home
from coding_jobs.models import EventKind
from coding_jobs.plan import JOB_VARIABLE, Plan
from coding_jobs.settings import Settings, load_settings
from coding_jobs.workspace.spare_contents import Baseline, users_commit
from coding_jobs.workspace.spares import Ready, Spare, Spares
from coding_jobs.workspace.workspace import Workspace
from coding_jobs_worker.checks.running import Checks
from coding_jobs_worker.checks.setup import set_up, still_to_run
from coding_jobs_worker.ports import reserve_ports
from coding_jobs_worker.process_tree import ProcessTree
from coding_jobs_worker.progress import Progress
from coding_jobs_worker.redaction import Redactor
from coding_jobs_worker.sandbox.registries import read_project
from coding_jobs_worker.spares.orders import Order
from coding_jobs_worker.spares.priority import lower_session_of
from coding_jobs_worker.verdict import Stop

_LOOK_SECONDS = 0.5
_LARGE_CHECKOUT_SECONDS = 0.2


class _Unheard:
    """What setup prints could hold secrets. A job that gets no setup from a spare runs its own, and shows that."""

    bytes_written = 0

    def emit(self, kind: EventKind, text: str, data: Mapping[str, object], changes: Mapping[str, object]) -> None:
        pass


async def build(home: Home, spare: Spare, plan: Plan, tree: ProcessTree) -> Ready:
    job, began = spare.job.model_copy(deep=True), time.monotonic()
    workspace, progress = Workspace(home, job, plan.host_environment), Progress(job, _Unheard(), Redactor([]))
    await asyncio.to_thread(creation.prepare, workspace, warn=progress.warn)
    job.roots, seconds = workspace.roots, time.monotonic() - began
    if seconds > _LARGE_CHECKOUT_SECONDS:
        # Git reads a file again at every look for as long as it has only seen it in the second of its writing.
        await asyncio.sleep(1.02 - time.time() % 1)
        for root in job.roots:
            await asyncio.to_thread(workspace.worktree(root).git, "update-index", "-q", "--refresh")
    baseline, began, is_good = await asyncio.to_thread(Baseline, workspace), time.monotonic(), True
    # A setup that uses its job's ports or id cannot run ahead of that job.
    if job.permission_level != "safe" and not any("CODING_JOBS_" in (root.setup or "") for root in job.roots):
        plan.passed_variables |= reserve_ports(home)
        project = await asyncio.to_thread(read_project, workspace)
        checks = Checks(home, plan, progress, tree, project, asyncio.get_running_loop().create_future())
        await set_up(job, workspace, checks, progress)
        is_good = not any(still_to_run(job, root, workspace.worktree(root)) for root in job.roots)
    return await asyncio.to_thread(baseline.finish, is_good, seconds + time.monotonic() - began)


def _work(home: Home, spare: Spare, plan: Plan, watcher: socket.socket) -> NoReturn:
    tree = ProcessTree(spare.id)

    def leave() -> NoReturn:
        tree.kill()
        os._exit(0)

    async def build_while_watched() -> Ready:
        asyncio.get_running_loop().add_reader(watcher, leave)
        return await build(home, spare, plan, tree)

    try:
        Spares(home).describe(spare, asyncio.run(build_while_watched()))
    except (Exception, Stop) as error:
        print(f"No spare worktree of {spare.job.repo}: {error!r}", file=sys.stderr, flush=True)
    finally:
        leave()


def _build_and_watch(home: Home, order: Order, spare: Spare, settings: Settings) -> bool:
    spares, plan = Spares(home), order.plan
    plan.host_environment[JOB_VARIABLE] = spare.id
    workspace = Workspace(home, spare.job, plan.host_environment)
    for root in spare.job.roots:
        root.base = root.submitted = users_commit(workspace.repository(root), root)
    with spares.begin(spare):
        tree, (ours, theirs) = ProcessTree(spare.id), socket.socketpair()
        if (child := os.fork()) == 0:
            ours.close()
            _work(home, spare, plan, theirs)
        theirs.close()
        while not select.select([ours, sys.stdin], [], [], _LOOK_SECONDS)[0] and not spares.is_disk_low(settings):
            for process in tree.look():
                lower_session_of(process.pid)
        tree.kill()
        os.waitpid(child, 0)
        tree.kill()
        remove_folder(home.scratch / spare.id)
        if spares.offer(spare):
            return True
        spares.remove(spare)
    return False


def _remove_unwanted(spares: Spares, settings: Settings, making_room_in: tuple[str, ...]) -> None:
    for spare in spares.unwanted(settings, making_room_in):
        with spares.holding(spare) as is_ours:
            if is_ours:
                ProcessTree(spare.id).kill(by_marker=True)  # both processes of its builder may have been killed
                spares.remove(spare)


def main() -> bool:
    home, line = Home.locate(), sys.stdin.readline().strip()
    settings, order = load_settings(home.config_file), Order.model_validate_json(line) if line else None
    spare = order.new_spare() if order else None
    _remove_unwanted(Spares(home), settings, spare.group if spare else ())
    return not (order and spare) or _build_and_watch(home, order, spare, settings)


if __name__ == "__main__":
    try:
        sys.exit(not main())
    except CodingJobsError as error:
        sys.exit(f"No spare worktree: {error}")
