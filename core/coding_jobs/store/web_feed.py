"""What the web page's requests wait for, without a thread each."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from coding_jobs.errands import Outcome
from coding_jobs.errors import NotFound
from coding_jobs.store.browsing import pass_key
from coding_jobs.store.connection import LONGEST_BLOCK
from coding_jobs.store.feed import Feed

_LOST = "The worker has stopped, or did not take this up in time; look at the result, then try again."


class Changes:
    def __init__(self, subscription: Any) -> None:
        self._subscription = subscription

    async def next(self, seconds: float, most: int) -> set[str] | None:
        """The jobs that have changed since the last call, after a wait for the first. None if they are too many."""
        changed: set[str] = set()
        while message := await self._subscription.get_message(timeout=0 if changed else seconds):
            changed.add(message["data"])
            if len(changed) > most:
                return None
        return changed


class WebFeed(Feed):
    @asynccontextmanager
    async def changes(self, owner: str | None) -> AsyncIterator[Changes]:
        async with self._redis.pubsub() as subscription:
            await subscription.psubscribe(f"cj:changed:{owner or '*'}")
            await subscription.get_message(timeout=None)  # from the confirmation on, nothing is missed
            yield Changes(subscription)

    async def token_of_browser(self, secret: str) -> str | None:
        token_id: str | None = await self._redis.get(pass_key("browser", secret))
        return token_id

    async def is_allowed_host(self, name: str) -> bool:
        return bool(await self._redis.sismember("cj:web:hosts", name))

    async def errand_news(self, key: str, after: str) -> tuple[list[str], Outcome | None, str]:
        """Waits some seconds for more lines or the outcome. Also returns the next `after`."""
        streams = await self._redis.exists(key) and await self._redis.xread(
            {key: after}, block=int(LONGEST_BLOCK * 1000)
        )
        if not streams:
            if not await self._redis.exists(key):
                raise NotFound(_LOST)
            return [], None, after
        entries = streams[0][1]
        lines = [line for _, fields in entries for line in fields.get("lines", "").splitlines()]
        outcomes = (Outcome.model_validate_json(fields["outcome"]) for _, fields in entries if "outcome" in fields)
        return lines, next(outcomes, None), entries[-1][0]

    async def forget_errand(self, key: str) -> None:
        await self._redis.delete(key)
