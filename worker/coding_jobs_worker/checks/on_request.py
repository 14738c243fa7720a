"""A program that runs hooks, checks and other commands confined, for `merge`, `pr`, `verify`, `exec` and `init`.

It reads one line with the request, prints progress on stderr and its report on stdout, and stops when its stdin
closes, which is when that command is gone.
"""

import asyncio
import os
import signal
import sys
from collections.abc import Mapping

from coding_jobs.agents.environment import host_environment
from coding_jobs.disk import remove_folder
from coding_jobs.errors import CodingJobsError
from coding_jobs.home import Home
from coding_jobs.landing.check_requests import CheckRequest, Failure, Report
from coding_jobs.models import EventKind
from coding_jobs.plan import COMMAND_DRIVER, JOB_VARIABLE, Brief, Fitting, Launch, Plan
from coding_jobs.settings import load_settings
from coding_jobs.text import printable
from coding_jobs.workspace.workspace import Workspace
from coding_jobs_worker.checks.running import Checks
from coding_jobs_worker.checks.setup import set_up
from coding_jobs_worker.checks.verification import Verifier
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


async def _run(home: Home, request: CheckRequest) -> Report:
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
    plan.access.writable += request.writable
    progress = Progress(job, _Terminal(), Redactor(passed.values()))
    workspace = Workspace(home, job, host)
    checks = Checks(home, plan, progress, ProcessTree(job.id), read_project(workspace), stopped)
    if workspace.exists and (red := await set_up(job, workspace, checks, progress)):
        return Report(failure=Failure(**red._asdict()))
    if request.action == "exec":
        return Report(exit_code=await checks.run_for_user(job, request.argv, request.streams))
    if request.action == "verify":
        await Verifier(home, plan, progress, checks).verify(workspace, rounds=0)
    for position, step in enumerate(request.steps):
        if red := await checks.run(step.label, job, step.check, step.variables):
            return Report(failure=Failure(**red._asdict(), step=position))
    return Report(verification=job.verify)


def main() -> None:
    home, request = Home.locate(), CheckRequest.model_validate_json(sys.stdin.readline())
    try:
        print(asyncio.run(_run(home, request)).model_dump_json())
    except Stop as stop:
        sys.exit(stop.verdict.error or 1)
    except CodingJobsError as error:
        sys.exit(str(error))
    finally:
        remove_folder(home.scratch / request.job.id)


if __name__ == "__main__":
    main()
