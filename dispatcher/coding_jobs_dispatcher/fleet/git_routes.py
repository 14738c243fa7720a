"""The routes under /api/v1/repositories: git's own smart HTTP, and LFS objects."""

import asyncio
import os
import signal
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import IO, Annotated, Literal

from fastapi import APIRouter, Body, Depends, Path, Request
from pydantic import BaseModel, Field
from starlette.responses import FileResponse, StreamingResponse

from coding_jobs.errors import BadInput, Forbidden, NotFound
from coding_jobs.exchange import lfs
from coding_jobs.home import Home
from coding_jobs.spec import CommitId, RepositoryId, RepositoryNames
from coding_jobs.users import UserName
from coding_jobs.validation import Strict, Word
from coding_jobs_dispatcher.access import Who
from coding_jobs_dispatcher.capacity import require_disk
from coding_jobs_dispatcher.fleet.repositories import Repository
from coding_jobs_dispatcher.fleet.uploads import BINARY_BODY, keep, received

Service = Literal["git-upload-pack", "git-receive-pack"]
_OBJECT_ID = r"^[0-9a-f]{64}$"
_CHUNK_BYTES = 2**16


class Offering(Strict):
    id: RepositoryId
    names: RepositoryNames
    commit: CommitId
    branch: Word | None = None
    owner: UserName | None = None


class Stock(BaseModel):
    owner: str
    has_commit: bool
    hides_refs: bool = Field(False, description="A push is not shown all that is there, so it should negotiate.")


async def _backend(
    repository: Repository, request: Request, action: str, query: str, body: IO[bytes] | None
) -> StreamingResponse:
    environment = {
        "PATH": os.environ.get("PATH", os.defpath),
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_HTTP_EXPORT_ALL": "1",
        "GIT_PROJECT_ROOT": str(repository.path),
        "PATH_INFO": f"/{action}",
        "QUERY_STRING": query,
        "REQUEST_METHOD": request.method,
        "CONTENT_TYPE": f"application/x-{action}-request",
        "HTTP_CONTENT_ENCODING": request.headers.get("content-encoding", ""),
        "GIT_PROTOCOL": request.headers.get("git-protocol", ""),
    }
    pipe, nothing = asyncio.subprocess.PIPE, asyncio.subprocess.DEVNULL
    git = await asyncio.create_subprocess_exec(
        "git", "http-backend", env=environment, stdin=body or nothing, stdout=pipe, stderr=nothing, process_group=0
    )
    assert git.stdout
    output, headers = git.stdout, {}
    while line := (await output.readline()).decode().strip():
        name, _, headers[name.lower()] = line.partition(": ")

    async def rest() -> AsyncIterator[bytes]:
        try:
            while chunk := await output.read(_CHUNK_BYTES):
                yield chunk
            await git.wait()
        finally:
            if git.returncode is None:  # the client is gone
                with suppress(ProcessLookupError):
                    os.killpg(git.pid, signal.SIGTERM)

    return StreamingResponse(rest(), 400 if "status" in headers else 200, media_type=headers.get("content-type"))


def git_routes(home: Home) -> APIRouter:
    router = APIRouter(prefix="/repositories")

    async def granted(owner: UserName, source_id: RepositoryId, caller: Who) -> Repository:
        repository = Repository(home, owner, source_id)
        if not caller.sees(owner) or (names := repository.names()) is None or not caller.is_granted(names):
            raise NotFound("There is no such repository; a job that is started from it sends it.")
        return repository

    Granted = Annotated[Repository, Depends(granted)]
    ObjectId = Annotated[str, Path(pattern=_OBJECT_ID)]

    @router.post("")
    def offer_commit(offering: Offering, caller: Who) -> Stock:
        """Makes the repository if need be, and says whether the commit has yet to be pushed to it."""
        repository = Repository(home, owner := caller.acting_for(offering.owner), offering.id)
        if not caller.is_granted(repository.names() or offering.names):
            raise Forbidden(f"This token is not for that repository, but for {', '.join(caller.repos)}.")
        if not repository.has(offering.commit):
            require_disk(home)
            repository.create(offering.names)
            return Stock(owner=owner, has_commit=False, hides_refs=repository.fold_refs())
        if offering.branch:
            repository.set_tip(offering.branch, offering.commit)
        return Stock(owner=owner, has_commit=True)

    @router.get("/{owner}/{source_id}/info/refs")
    async def advertise(repository: Granted, service: Service, request: Request) -> StreamingResponse:
        return await _backend(repository, request, "info/refs", f"service={service}", None)

    @router.post("/{owner}/{source_id}/lfs")
    def missing_objects(
        repository: Granted, object_ids: Annotated[list[Annotated[str, Body(pattern=_OBJECT_ID)]], Body()]
    ) -> list[str]:
        return [each for each in object_ids if not lfs.object_file(repository.path, each).exists()]

    @router.post("/{owner}/{source_id}/{service}", openapi_extra=BINARY_BODY)
    async def serve(repository: Granted, service: Service, request: Request) -> StreamingResponse:
        async with received(home, request) as body:
            with body.open("rb") as file:
                return await _backend(repository, request, service, "", file)

    @router.put("/{owner}/{source_id}/lfs/{object_id}", openapi_extra=BINARY_BODY)
    async def put_object(repository: Granted, object_id: ObjectId, request: Request) -> None:
        async with received(home, request) as body:
            if await asyncio.to_thread(lfs.id_of, body) != object_id:
                raise BadInput(f"The LFS object {object_id[:10]} is damaged; check yours with `git lfs fsck`.")
            await asyncio.to_thread(keep, body, lfs.object_file(repository.path, object_id))

    @router.get("/{owner}/{source_id}/lfs/{object_id}")
    async def get_object(repository: Granted, object_id: ObjectId) -> FileResponse:
        if not (file := lfs.object_file(repository.path, object_id)).exists():
            raise NotFound(f"The dispatcher was never sent the LFS object {object_id[:10]}; start the job again.")
        return FileResponse(file)

    return router
