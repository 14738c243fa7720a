"""A tab's one event stream: the cards of the jobs that change."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress

from pydantic_core import to_json

from coding_jobs.store import OUTAGES
from coding_jobs.store.web_feed import WebFeed
from coding_jobs_dispatcher.access import Caller
from coding_jobs_dispatcher.web.cards import Cards

_PULSE_SECONDS = 5
_MOST_CARDS = 100
_PAUSE, _PAUSE_WHEN_SWAMPED = 0.04, 0.5


def _frame(name: str, data: object = None) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (name.encode(), to_json(data))


async def stream_changes(feed: WebFeed, cards: Cards, caller: Caller, browser: str | None) -> AsyncIterator[bytes]:
    """Ends when Redis goes away or the browser signs out."""
    with suppress(*OUTAGES):
        while True:
            async with feed.changes(caller.scope) as changes:
                yield _frame("stale")
                pulse_at = time.monotonic() + _PULSE_SECONDS
                while (changed := await changes.next(max(pulse_at - time.monotonic(), 0), _MOST_CARDS)) is not None:
                    began = time.monotonic()
                    if browser and not await feed.token_of_browser(browser):
                        return
                    if changed and (seen := await asyncio.to_thread(cards.by_id, caller, list(changed))):
                        yield _frame("cards", seen)
                    if began >= pulse_at:
                        yield _frame("pulse")
                        pulse_at = began + _PULSE_SECONDS
                    # However busy the jobs are, one tab gets no more than a quarter of the dispatcher's time.
                    await asyncio.sleep(max(_PAUSE, 3 * (time.monotonic() - began)))
            await asyncio.sleep(_PAUSE_WHEN_SWAMPED)  # the backlog goes with the subscription
