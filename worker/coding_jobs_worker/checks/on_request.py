"""A program that runs a merge's hooks and checks, confined, for the command that merges.

It reads one line with the request, prints progress on stderr and the first failure on stdout, and stops when its
stdin closes, which is when that command is gone.
"""

import asyncio
import os
import signal
import sys
from collections.abc import Mapping
from pathlib import Path

from coding_jobs.agents.environment import host_environment
from coding_jobs.disk import remove_folder
from coding_jobs.errors import CodingJobsError
from coding_jobs.home import Home
from coding_jobs.landing.checks import CheckRequest, Failure
from coding_jobs.models import EventKind
from coding_jobs.plan import COMMAND_DRIVER, JOB_VARIABLE, Brief, Fitting, Launch, Plan
from coding_jobs.settings import load_settings
from coding_jobs.text import printable
from coding_jobs.workspace.workspace import Workspace
from coding_jobs_worker.checks.running import Checks, Red
from coding_jobs_worker.checks.setup import set_up
from coding_jobs_worker.ports import reserve_ports
from coding_jobs_worker.process_tree import ProcessTree
from coding_jobs_worker.progress import Progress
from coding_jobs_worker.redaction import Redactor
from coding_jobs_worker.sandbox.registries import read_project
from coding_jobs_worker.verdict import CANCELLED, Stop, Verdict


class _Terminal:
    bytes_written = 0

    def emit(self, kind: EventKind, text: str, data: Mapping[str, object], changes: Mapping[str, object]) -> None:
        if text:
            print(printable(text), file=sys.stderr, flush=True)


async def _run(home: Home, request: CheckRequest) -> Red | None:
    job, loop = request.job, asyncio.get_running_loop()
    stopped: asyncio.Future[Verdict] = loop.create_future()

    def stop() -> None:
        loop.remove_reader(sys.stdin)
        if not stopped.done():
            stopped.set_result(CANCELLED)

    loop.add_reader(sys.stdin, stop)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        loop.add_signal_handler(number, stop)
    host = {**host_environment(os.environ), JOB_VARIABLE: job.id}
    launch, settings = Launch(driver=COMMAND_DRIVER, argv=[], environment={}), load_settings(home.config_file)
    plan = Plan.joined(Brief.from_settings(settings), Fitting.of(job, launch, settings, host))
    passed = {name: os.environ[name] for name in job.env if name in os.environ}
    plan.passed_variables = passed | reserve_ports(home)
    plan.access.readable += request.readable
    progress = Progress(job, _Terminal(), Redactor(passed.values()))
    workspace = Workspace(home, job, host)
    checks = Checks(home, plan, progress, ProcessTree(job.id), read_project(workspace), stopped)
    red = await set_up(job, workspace, checks, progress)
    for step in request.steps:
        red = red or await checks.run(step.label, job, step.check, step.variables, list(map(Path, request.writable)))
    return red


def main() -> None:
    home, request = Home.locate(), CheckRequest.model_validate_json(sys.stdin.readline())
    try:
        if red := asyncio.run(_run(home, request)):
            print(Failure(**red._asdict()).model_dump_json())
    except Stop as stop:
        sys.exit(stop.verdict.error or "The checks were stopped.")
    except CodingJobsError as error:
        sys.exit(str(error))
    finally:
        remove_folder(home.scratch / request.job.id)


if __name__ == "__main__":
    main()
