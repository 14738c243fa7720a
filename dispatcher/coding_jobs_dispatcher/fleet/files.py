"""The logs and sessions that runners send, so that neither is lost with a machine."""

import asyncio
import re
import threading
from pathlib import Path
from typing import Annotated

import fastapi
from fastapi import APIRouter, Request
from starlette.responses import FileResponse

from coding_jobs.disk import remove_folder
from coding_jobs.errors import BadInput, NotFound
from coding_jobs.home import Home
from coding_jobs.journal import drop_torn_line, last_seq
from coding_jobs.models import Job
from coding_jobs.store import Store
from coding_jobs_dispatcher.access import AdminsOnly
from coding_jobs_dispatcher.capacity import require_disk
from coding_jobs_dispatcher.fleet.uploads import BINARY_BODY, keep, received

CopyName = Annotated[str, fastapi.Path(pattern=r"^[0-9a-f]{16}$")]
_ENTRY = re.compile(rb'\{"seq":(\d{1,15}),.*\}\n')
_APPENDING = threading.Lock()


def _log_copy(home: Home, job_id: str) -> Path:
    return home.exchange / "logs" / f"{job_id}.jsonl"


def log_of(home: Home, job: Job) -> Path:
    return _log_copy(home, job.id) if job.travels else home.job_log(job.id)


def delete_files(home: Home, job_id: str) -> None:
    for log in (home.job_log(job_id), _log_copy(home, job_id)):
        log.unlink(missing_ok=True)
    remove_folder(home.exchange / "sessions" / job_id)


def _append(log: Path, entries: Path) -> None:
    """What the log has already is skipped, so sending it again does no harm."""
    log.parent.mkdir(exist_ok=True)
    with _APPENDING, log.open("ab") as sink, entries.open("rb") as lines:
        drop_torn_line(log)
        latest = last_seq(log)
        for line in lines:
            if not (entry := _ENTRY.fullmatch(line)):
                raise BadInput("That is not a job's log; send whole lines of its journal.")
            if int(entry[1]) > latest:
                latest = int(entry[1])
                sink.write(line)


def file_routes(home: Home, store: Store) -> APIRouter:
    router = APIRouter(dependencies=[AdminsOnly])

    async def job_named(job_id: str) -> Job:
        return await asyncio.to_thread(lambda: store.get(store.resolve(job_id)))

    @router.get("/room")
    def check_room() -> None:
        """Fails while transfers are refused. Git does not pass the reason on."""
        require_disk(home)

    @router.post("/jobs/{job_id}/log", openapi_extra=BINARY_BODY)
    async def append_log(job_id: str, request: Request) -> None:
        job = await job_named(job_id)
        async with received(home, request) as entries:
            await asyncio.to_thread(_append, _log_copy(home, job.id), entries)

    @router.put("/jobs/{job_id}/sessions/{name}", openapi_extra=BINARY_BODY)
    async def put_session(job_id: str, name: CopyName, attempt: int, request: Request) -> None:
        """A copy counts once the job's record names it. Names ascend, and those before that one are deleted."""
        folder = home.exchange / "sessions" / (await job_named(job_id)).id
        async with received(home, request) as archive:
            job = await job_named(job_id)
            if attempt != len(job.attempts) or job.ended:
                return  # from a runner that has lost the job
            of_job, _, named = (job.session_copy or "").partition("/sessions/")
            for old in folder.glob("*"):
                if of_job == job.id and old.name < named:
                    old.unlink(missing_ok=True)
            await asyncio.to_thread(keep, archive, folder / name)

    @router.get("/jobs/{job_id}/sessions/{name}")
    async def get_session(job_id: str, name: CopyName) -> FileResponse:
        if not (archive := home.exchange / "sessions" / (await job_named(job_id)).id / name).exists():
            raise NotFound("The dispatcher has no such copy of a session; resume the job to go on with a recap.")
        return FileResponse(archive)

    return router
