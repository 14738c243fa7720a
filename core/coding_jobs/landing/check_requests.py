"""Having the worker's package, which core may only start as a program, run commands confined."""

import os
import subprocess
import sys
from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel

from coding_jobs.confinement.choice import floor_of
from coding_jobs.confinement.probe import sandbox_problem
from coding_jobs.errors import Refused
from coding_jobs.git import held_locks
from coding_jobs.home import Home
from coding_jobs.models import Check, Job, Sandbox, Verification
from coding_jobs.settings import load_settings


class Step(BaseModel):
    label: str
    check: Check
    variables: dict[str, str] = {}


class CheckRequest(BaseModel):
    """Each action follows `setup`, if the job's worktree still needs that."""

    job: Job
    action: Literal["steps", "verify", "exec"] = "steps"
    steps: list[Step] = []
    argv: list[str] = []  # for exec
    streams: list[int] = []  # likewise: the descriptors of its input, output and errors
    writable: list[str] = []
    readable: list[str] = []


class Failure(BaseModel):
    command: str
    how: str
    tail: str
    step: int | None = None  # unset if it is setup's


class Report(BaseModel):
    failure: Failure | None = None
    verification: Verification | None = None
    exit_code: int = 0


class CheckFailed(Refused):
    def __init__(self, failure: Failure) -> None:
        super().__init__(f"`{failure.command}` fails with {failure.how}")
        self.failure = failure


def stand_in_for(home: Home, jobs: Sequence[Job]) -> Job:
    """The last of them, under the strictest confinement that any had or would get now. `full` counts for nothing."""
    settings, last = load_settings(home.config_file), jobs[-1]
    floors = {floor_of(job.agent, settings) for job in jobs}
    sandbox: Sandbox = "none" if floors == {"none"} else "auto"
    if "strict" in floors | {job.sandbox for job in jobs}:
        sandbox = "strict"
    env = sorted({name for job in jobs for name in job.env})
    return last.model_copy(
        update={"id": f"{last.id}-check", "sandbox": sandbox, "env": env, "permission_level": "edit"}
    )


def require_sandbox(job: Job, way_out: str = "") -> None:
    if job.sandbox != "none" and (problem := sandbox_problem(os.environ["PATH"], strict=job.sandbox == "strict")):
        raise Refused(f"Hooks and checks cannot run without a sandbox: {problem}{way_out}.")


def carry_out(request: CheckRequest) -> Report:
    argv = [sys.executable, "-P", "-m", "coding_jobs_worker.checks.on_request"]
    pipe, locks = subprocess.PIPE, held_locks.get()  # if we are killed, the next command waits for it to stop
    with subprocess.Popen(
        argv, stdin=pipe, stdout=pipe, text=True, pass_fds=[*locks, *request.streams], start_new_session=True
    ) as program:
        assert program.stdin and program.stdout
        try:
            print(request.model_dump_json(), file=program.stdin, flush=True)
            report = program.stdout.read()
        except KeyboardInterrupt:  # its worktree must not be deleted under it
            program.stdin.close()
            program.wait()
            raise
        if program.wait():
            raise Refused("The commands could not be run, so nothing has changed; the cause is above.")
    return Report.model_validate_json(report)
