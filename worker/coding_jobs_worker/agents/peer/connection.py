"""Calls to the peer that wait out an outage."""

import asyncio
import time
from collections.abc import Callable

from coding_jobs.api import Api
from coding_jobs.durations import format_duration
from coding_jobs.errors import CodingJobsError, Refused, Unreachable
from coding_jobs.home import Home
from coding_jobs.link import Link
from coding_jobs.plan import Plan
from coding_jobs.transport import Transport
from coding_jobs_worker.progress import Progress
from coding_jobs_worker.threads import in_thread

_RETRY_PAUSE = 0.5


class Connection:
    def __init__(self, home: Home, plan: Plan, progress: Progress) -> None:
        self.name, self.url = progress.job.agent, plan.launch.endpoints[0]
        self.api = Api(Transport(home, revive=lambda: None, link=Link(self.url, plan.launch.login_key)))
        self._progress = progress
        self._silent_since: float | None = None

    async def greet(self) -> str:
        """Returns the token's user. A peer that has never answered is not waited for."""
        setting = f"peer under [agents.{self.name}] in config.toml"
        try:
            return str((await in_thread(self.api.me))["user"])
        except Unreachable, OSError:
            raise Unreachable(f"The peer {self.url} does not answer; check that it runs, and {setting}.") from None
        except Refused:
            raise
        except CodingJobsError, ValueError, LookupError, TypeError:
            raise Refused(f"{self.url} does not answer as a dispatcher would; check {setting}.") from None

    async def call[Value](self, work: Callable[[], Value]) -> Value:
        """`work` must be safe to repeat. Gives up once the peer has been silent for as long as the job may run."""
        while True:
            try:
                value = await in_thread(work)
            except Unreachable:
                self._note_silence()
                await asyncio.sleep(_RETRY_PAUSE)
                continue
            if self._silent_since:
                self._silent_since = None
                self._progress.say("note", f"{self.name} answers again")
            return value

    def _note_silence(self) -> None:
        job = self._progress.job
        if not self._silent_since:
            self._silent_since = time.monotonic()
            self._progress.say("note", f"{self.name} does not answer; the job goes on there, and this one waits")
        elif time.monotonic() - self._silent_since > job.timeout:
            raise Unreachable(
                f"The peer {self.url} has not answered for {format_duration(job.timeout)}; "
                f"once it does, `coding-jobs resume {job.id}` fetches the work."
            ) from None
