"""A request's body as a file."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import Request

from coding_jobs.home import Home
from coding_jobs_dispatcher.capacity import require_disk

BINARY_BODY = {
    "requestBody": {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}
}


@asynccontextmanager
async def received(home: Home, request: Request) -> AsyncIterator[Path]:
    """It is deleted afterwards, unless it has been moved."""
    require_disk(home, int(request.headers.get("content-length", 0)))
    home.exchange.mkdir(exist_ok=True)
    draft = home.exchange / f".upload-{os.urandom(8).hex()}"
    try:
        with draft.open("wb") as file:
            async for chunk in request.stream():
                file.write(chunk)
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def keep(draft: Path, path: Path) -> None:
    """The sender may delete its own copy once we have answered."""
    with draft.open("rb") as file:
        os.fsync(file.fileno())
    path.parent.mkdir(parents=True, exist_ok=True)
    draft.replace(path)
