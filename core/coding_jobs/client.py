"""The Python client."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypedDict, Unpack

from coding_jobs.api import Api
from coding_jobs.errors import CodingJobsError, Unreachable
from coding_jobs.home import Home
from coding_jobs.link import is_run_by_hand
from coding_jobs.models import Event, Job
from coding_jobs.sources import Sources
from coding_jobs.spec import PermissionLevel, Priority, Profile, WorkspaceKind
from coding_jobs.transport import Transport

__all__ = ["Client", "CodingJobsError", "JobHandle", "JobOptions", "ResumeOptions"]


class ResumeOptions(TypedDict, total=False):
    model: str
    effort: str
    permission_level: PermissionLevel
    sandbox: Profile
    ask: bool
    timeout: float | str
    max_cost: float
    max_tokens: int
    verify: str
    fix_rounds: int
    output_schema: dict[str, Any]
    priority: Priority
    on: str
    failover: bool
    env: Sequence[str]
    notify: Sequence[str]
    name: str
    key: str


class JobOptions(ResumeOptions, total=False):
    agent: str
    role: str
    repo: str | os.PathLike[str]
    base: str
    dirty: bool
    branch: str
    target: str
    workspace: WorkspaceKind
    worktree: str
    root: Mapping[str, str | os.PathLike[str]]
    after: Sequence[str]
    session_id: str
    best_of: int


class JobHandle:
    def __init__(self, api: Api, job_id: str) -> None:
        self._api = api
        self.id = job_id

    def __repr__(self) -> str:
        return f"JobHandle({self.id!r})"

    def get(self) -> Job:
        return Job.model_validate(self._api.show(self.id))

    def events(self, follow: bool = True) -> Iterator[Event]:
        """From the first. With `follow`, until the job ends."""
        return map(Event.model_validate, self._api.events(self.id, follow=follow))

    def wait(self, timeout: float | None = None) -> Job:
        """The job once it has ended, however it did. Raises WaitTimeout after `timeout` seconds."""
        return Job.model_validate(self._api.wait_for(self.id, None if timeout is None else time.monotonic() + timeout))

    def steer(self, message: str) -> str:
        """Returns the steer's id. Raises Refused if it is too late."""
        return str(self._api.steer(self.id, message)["id"])

    def answer(self, text: str) -> None:
        self._api.respond(self.id, "answer", text)

    def cancel(self) -> Job:
        """Returns once the job has stopped."""
        return Job.model_validate(self._api.wait(self._api.cancel(self.id)))

    def resume(self, prompt: str | None = None, **options: Unpack[ResumeOptions]) -> JobHandle:
        return JobHandle(self._api, self._api.resume(self.id, {**options, "prompt": prompt})["id"])


def _start_stack() -> None:
    """Starting the services is the CLI's business, and core may only run that as a program."""
    started = subprocess.run([sys.executable, "-P", "-m", "coding_jobs_cli", "up"], capture_output=True, text=True)
    if started.returncode:
        raise Unreachable(started.stderr.strip().removeprefix("error: "))


class Client:
    """Starts the local services if they are needed and not running. Errors are CodingJobsError."""

    def __init__(self, origin: str | None = None) -> None:
        """`origin` names the chat whose feed gets the notices of the jobs started here."""
        home = Home.locate()
        self._api = Api.over(Transport(home, revive=(lambda: None) if is_run_by_hand(home) else _start_stack))
        self._origin = origin

    def start(self, prompt: str, **options: Unpack[JobOptions]) -> JobHandle:
        """With best_of, the first candidate, whose `get().candidates` names them all."""
        given = {
            **options,
            "prompt": prompt,
            "root": [f"{name}={path}" for name, path in options.get("root", {}).items()],
        }
        return JobHandle(self._api, self._api.start(given, Sources(given), origin=self._origin)["id"])

    def job(self, job_id: str) -> JobHandle:
        return JobHandle(self._api, self._api.show(job_id)["id"])
