"""The routes under /api/v1/jobs/{id}/diff."""

import asyncio
import base64
import zlib
from typing import Annotated

from fastapi import APIRouter, Path, Query
from pydantic import BaseModel, Field
from starlette.responses import FileResponse

from coding_jobs import errands
from coding_jobs.home import Home
from coding_jobs.models import Changes
from coding_jobs.store import Store
from coding_jobs_dispatcher.access import Who, visible_job
from coding_jobs_dispatcher.web.errand_runner import ErrandRunner
from coding_jobs_dispatcher.web.patches import File, Line
from coding_jobs_dispatcher.web.snapshots import Snapshots

SnapshotId = Annotated[str, Path(pattern=r"^[0-9a-f]{16}$")]
Position = Annotated[int, Query(ge=0)]
_FILES_IN_A_PAGE = 200


class Diff(BaseModel):
    snapshot: str = Field(description="Names these changes in the routes below, for an hour.")
    changes: Changes
    note: str | None = Field(None, description="What else there is to know, as that it conflicts.")


class FilePage(BaseModel):
    files: list[File]
    next: int | None


class LinePage(BaseModel):
    lines: list[Line]


def diff_routes(home: Home, store: Store, runner: ErrandRunner) -> APIRouter:
    router, snapshots = APIRouter(prefix="/jobs/{job_id}/diff"), Snapshots(home)

    def keep(job_id: str, packed: str, note: str | None) -> Diff:
        snapshot = snapshots.add(job_id, zlib.decompress(base64.b64decode(packed)))
        files = snapshots.files(job_id, snapshot)
        counts = {name: sum(getattr(file, name) for file in files) for name in ("insertions", "deletions")}
        return Diff(snapshot=snapshot, changes=Changes(files=len(files), **counts), note=note)

    @router.get("")
    async def take_diff(job_id: str, caller: Who) -> Diff:
        """Has a worker find out what a merge of the job's worktree would change now."""
        job = await asyncio.to_thread(visible_job, store, caller, job_id)
        found = {"packed": ""}
        if job.worktree_path:
            worker = (await runner.workers()).for_reading(job)
            found = await runner.ask(caller, worker, errands.Query(action="diff", ids=[job.id]))
        if not found["packed"]:
            return Diff(snapshot="0" * 16, changes=Changes())
        return await asyncio.to_thread(keep, job.id, found["packed"], found["note"])

    @router.get("/{snapshot}/files")
    def list_changed_files(
        job_id: str, snapshot: SnapshotId, caller: Who, q: str = "", after: Position = 0
    ) -> FilePage:
        """`q` is a part of the path."""
        files = snapshots.files(visible_job(store, caller, job_id).id, snapshot)
        found = [file for file in files[after:] if q.strip().casefold() in file.path.casefold()]
        more = found[_FILES_IN_A_PAGE:]
        return FilePage(files=found[:_FILES_IN_A_PAGE], next=more[0].index if more else None)

    @router.get("/{snapshot}/files/{index}")
    def read_changed_lines(
        job_id: str, snapshot: SnapshotId, index: Annotated[int, Path(ge=0)], caller: Who, page: Position = 0
    ) -> LinePage:
        return LinePage(lines=snapshots.lines(visible_job(store, caller, job_id).id, snapshot, index, page))

    @router.get("/{snapshot}/patch", response_class=FileResponse)
    def download_patch(job_id: str, snapshot: SnapshotId, caller: Who) -> FileResponse:
        job_id = visible_job(store, caller, job_id).id
        return FileResponse(snapshots.path(job_id, snapshot), media_type="text/plain", filename=f"{job_id}.patch")

    return router
