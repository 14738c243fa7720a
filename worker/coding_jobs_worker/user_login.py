"""A user's own folder for a CLI. Their login is in it while their jobs run here, and is handed back when refreshed.

Their jobs on one machine share the one file, since a refresh token works once and two copies would log each other out.
"""

import asyncio
import fcntl
import json
import os
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import IO

from coding_jobs.agents import CLIS
from coding_jobs.agents.own_login import checked_login, login_path
from coding_jobs.credentials import MAX_SECRET_CHARACTERS, Login, LoginSync, LoginVersion, own_home
from coding_jobs.errors import BadInput, CodingJobsError
from coding_jobs.home import Home
from coding_jobs.models import Job
from coding_jobs.plan import Plan
from coding_jobs.transport import Transport
from coding_jobs_worker.fleet.travel import until_answered

_LOOK_SECONDS = 1


class _SharedLogin:
    def __init__(self, home: Home, job: Job, token: str) -> None:
        self._job, self._token = job, token
        self._transport = Transport(home)
        self._folder = own_home(home, job.owner, job.agent)
        self._file = login_path(CLIS[job.agent], self._folder)
        self._origin = self._folder / "unpacked.json"  # what the dispatcher last had; the CLI cannot see this

    def take_up(self) -> IO[str]:
        """The returned file marks the login as in use."""
        self._file.parent.mkdir(parents=True, exist_ok=True)
        with self._turn():
            self._sync()
            fcntl.flock(in_use := (self._folder / "in-use.lock").open("a"), fcntl.LOCK_SH)
        return in_use

    def hand_back(self) -> None:
        """What does not reach the dispatcher stays here, and goes with the user's next job."""
        with self._turn(), suppress(CodingJobsError):
            if self._refreshed():
                self._sync()

    def put_down(self, in_use: IO[str]) -> None:
        self.hand_back()
        with self._turn(), in_use, suppress(BlockingIOError):
            fcntl.flock(in_use, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not self._refreshed():
                self._file.unlink(missing_ok=True)
                self._origin.unlink(missing_ok=True)

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with (self._folder / "turn.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _on_disk(self) -> Login | None:
        """None also while the CLI is writing it. A link in its place is not followed."""
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        with suppress(OSError, ValueError, RecursionError, BadInput), open(os.open(self._file, flags), "rb") as file:
            return checked_login(self._job.agent, Login(file=json.loads(file.read(2 * MAX_SECRET_CHARACTERS))))
        return None

    def _refreshed(self) -> LoginVersion | None:
        with suppress(OSError, ValueError):
            origin = LoginVersion.model_validate_json(self._origin.read_bytes())
            if (login := self._on_disk()) and login != origin.login:
                return LoginVersion(login=login, version=origin.version)
        return None

    def _sync(self) -> None:
        before, sync = self._on_disk(), LoginSync(attempt_token=self._token, refreshed=self._refreshed())
        answer = self._transport.request("POST", f"/jobs/{self._job.id}/login", sync.model_dump())
        current = LoginVersion.model_validate(answer)
        if current.login != before:
            if self._file.is_symlink() or not self._file.is_file():
                self._file.unlink(missing_ok=True)
            # In place, because a running job may have this very file mounted.
            with open(os.open(self._file, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, 0o600), "w") as file:
                json.dump(current.login.file, file)
        self._origin.write_text(current.model_dump_json())


def _furnish(folder: Path, files: dict[str, str]) -> None:
    """By renaming, which follows no link that an earlier job has left."""
    for name, text in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if path.is_symlink() or not path.exists() or path.read_bytes() != text.encode():
            (draft := folder / os.urandom(4).hex()).write_text(text)
            draft.replace(path)


@asynccontextmanager
async def users_login(
    home: Home, job: Job, plan: Plan, token: str, is_stopped: Callable[[], bool]
) -> AsyncIterator[None]:
    """Does nothing for a job on the operator's credential."""
    _furnish(own_home(home, job.owner, job.agent), plan.launch.own_files)
    if not (plan.launch.is_users_own and plan.launch.credential == "login"):
        yield
        return
    login = _SharedLogin(home, job, token)

    async def watch() -> None:
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            await asyncio.to_thread(login.hand_back)

    in_use = await asyncio.to_thread(until_answered, login.take_up, is_stopped)
    watching = asyncio.ensure_future(watch())
    try:
        yield
    finally:
        watching.cancel()
        await asyncio.to_thread(login.put_down, in_use)
