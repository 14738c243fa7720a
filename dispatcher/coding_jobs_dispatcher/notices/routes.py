"""The routes under /api/v1/notices."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Body, Header, Query
from pydantic import BaseModel
from pydantic_core import to_json
from sse_starlette import EventSourceResponse

from coding_jobs.home import Home
from coding_jobs.models import Notice
from coding_jobs.store import OUTAGES, Store
from coding_jobs.store.feed import Feed
from coding_jobs.validation import Word
from coding_jobs_dispatcher.access import Caller, Who
from coding_jobs_dispatcher.views import Cursor, PageSize

_BATCH = 100


class NoticePage(BaseModel):
    notices: list[Notice]
    next: int | None


def _granted(store: Store, caller: Caller, page: list[tuple[int, Notice]]) -> list[tuple[int, Notice]]:
    """A token for some repositories gets only the notices of jobs on those."""
    if not caller.repos:
        return page
    seen = {job.id for job in store.get_all([each.job_id for _, each in page if each.job_id]) if caller.sees_job(job)}
    seen |= {each.id for each in store.schedules() if all(map(caller.is_granted, each.repo_names))}
    return [(number, notice) for number, notice in page if (notice.job_id or notice.schedule_id) in seen]


async def _stream(store: Store, feed: Feed, caller: Caller, origin: str, after: int) -> AsyncIterator[bytes]:
    with suppress(*OUTAGES):  # the client resumes
        while True:
            await feed.wait_for_notice(caller.user, origin, after)
            page = await asyncio.to_thread(store.notice_page, caller.user, origin, True, after, _BATCH)
            for number, notice in await asyncio.to_thread(_granted, store, caller, page):
                yield b"id: %d\nevent: notice\ndata: %s\n\n" % (number, to_json(notice))
            after = page[-1][0] if page else after


def notice_routes(home: Home, store: Store) -> APIRouter:
    router = APIRouter(prefix="/notices")
    feed = Feed(home.redis_url())

    @router.get("")
    def list_notices(
        caller: Who,
        origin: Word | None = None,
        unread: bool = False,
        limit: PageSize = 50,
        after: Cursor = None,
        newest_first: bool = False,
    ) -> NoticePage:
        """The caller's own."""
        page = store.notice_page(caller.user, origin, unread, after or 0, limit, newest_first)
        return NoticePage(
            notices=[notice for _, notice in _granted(store, caller, page)],
            next=page[-1][0] if len(page) == limit else None,
        )

    @router.post("/read")
    def mark_read(notice_ids: Annotated[list[Word], Body(max_length=500)], caller: Who) -> None:
        store.mark_read(caller.user, notice_ids)

    @router.get("/feed", response_class=EventSourceResponse)
    def notice_feed(
        caller: Who, origin: Annotated[Word, Query()], last_event_id: Annotated[int, Header(ge=0, le=2**53)] = 0
    ) -> EventSourceResponse:
        """`notice` events: the origin's unread notices, then each new one. It never ends."""
        return EventSourceResponse(_stream(store, feed, caller, origin, last_event_id), sep="\n")

    return router
