"""A job's events as server-sent events: recent ones from Redis, older ones from its journal."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from pydantic_core import to_json

from coding_jobs.journal import Entry, read_events
from coding_jobs.models import Job, now
from coding_jobs.states import ENDINGS
from coding_jobs.store import OUTAGES, Store
from coding_jobs.store.feed import Feed

_BATCH = 32
_LOG_PATIENCE = 20


def _frames(events: list[Entry]) -> bytes:
    return b"".join(b"id: %d\nevent: progress\ndata: %s\n\n" % (event["seq"], to_json(event)) for event in events)


async def _older(journal: Path, after: int, before: int, is_sent_late: bool) -> AsyncIterator[bytes]:
    """The events that Redis no longer has. A runner on another machine may still be sending them."""
    give_up = time.monotonic() + _LOG_PATIENCE
    while True:
        entries = read_events(journal, after, before)
        while batch := await asyncio.to_thread(list, islice(entries, _BATCH)):
            yield _frames(batch)
            after, give_up = batch[-1]["seq"], time.monotonic() + _LOG_PATIENCE
        if after + 1 >= before:
            return
        if not is_sent_late or time.monotonic() > give_up:
            text = f"Events {after + 1} to {before - 1} are not here: the log has been deleted, or its machine is away."
            yield _frames([{"seq": before - 1, "at": now(), "kind": "note", "text": text, "data": {}}])
            return
        await asyncio.sleep(0.05)


async def stream_events(
    store: Store, feed: Feed, job: Job, journal: Path, *, after: int, last: int | None, follow: bool, quiet: bool
) -> AsyncIterator[bytes]:
    """Closes with an `end` event that holds the job. A stream that stops short of it is to be resumed."""
    with suppress(*OUTAGES):
        latest, ended = await feed.position(job.id)
        if quiet or last is not None:
            after = max(after, latest - (last or 0))
        while after < latest or (follow and not ended):
            events = await feed.read(job.id, after)
            if not events:
                continue
            if not quiet:
                if events[0]["seq"] > after + 1:
                    async for frames in _older(journal, after, events[0]["seq"], job.travels and not job.ended):
                        yield frames
                yield _frames(events)
            after = events[-1]["seq"]
            ended = ended or events[-1]["data"].get("status") in ENDINGS
        job = await asyncio.to_thread(store.get, job.id)
        yield b"event: end\ndata: %s\n\n" % to_json(job)
