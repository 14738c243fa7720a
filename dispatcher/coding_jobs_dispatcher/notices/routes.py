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
from coding_jobs_dispatcher.views import Cursor, PageSize

_BATCH = 100


class NoticePage(BaseModel):
    notices: list[Notice]
    next: int | None


async def _stream(store: Store, feed: Feed, origin: str, after: int) -> AsyncIterator[bytes]:
    with suppress(*OUTAGES):  # the client resumes
        while True:
            await feed.wait_for_notice(origin, after)
            for number, notice in await asyncio.to_thread(store.notice_page, origin, True, after, _BATCH):
                yield b"id: %d\nevent: notice\ndata: %s\n\n" % (number, to_json(notice))
                after = number


def notice_routes(home: Home, store: Store) -> APIRouter:
    router = APIRouter(prefix="/notices")
    feed = Feed(home.redis_url())

    @router.get("")
    def list_notices(
        origin: Word | None = None, unread: bool = False, limit: PageSize = 50, after: Cursor = None
    ) -> NoticePage:
        """Oldest first."""
        page = store.notice_page(origin, unread, after or 0, limit)
        return NoticePage(notices=[notice for _, notice in page], next=page[-1][0] if len(page) == limit else None)

    @router.post("/read")
    def mark_read(notice_ids: Annotated[list[str], Body(max_length=500)]) -> None:
        store.mark_read(notice_ids)

    @router.get("/feed", response_class=EventSourceResponse)
    def notice_feed(
        origin: Annotated[Word, Query()], last_event_id: Annotated[int, Header(ge=0, le=2**53)] = 0
    ) -> EventSourceResponse:
        """`notice` events: the origin's unread notices, then each new one. It never ends."""
        return EventSourceResponse(_stream(store, feed, origin, last_event_id), sep="\n")

    return router
