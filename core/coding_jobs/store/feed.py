"""Blocking reads of a job's events and an origin's notices, for a server that follows many at once."""

import json
from typing import Any

import redis.asyncio

from coding_jobs.states import ENDINGS
from coding_jobs.store.connection import CLIENT_OPTIONS, LONGEST_BLOCK, decode_events
from coding_jobs.store.notices import notice_list
from coding_jobs.tls import UNUSED_CHECKS
from coding_jobs.users import ACTIONS_KEPT, Action, Token


class Feed:
    def __init__(self, url: str) -> None:
        tls: dict[str, Any] = {"ssl_exclude_verify_flags": [UNUSED_CHECKS]} if url.startswith("rediss:") else {}
        self._redis: Any = redis.asyncio.Redis.from_url(url, **CLIENT_OPTIONS | tls)

    async def position(self, job_id: str) -> tuple[int, bool]:
        """The number of the job's latest event, and whether it is the last."""
        seq, status = await self._redis.hmget(f"cj:job:{job_id}", "_seq", "status")
        return int(seq), json.loads(status) in ENDINGS

    async def read(self, job_id: str, after: int) -> list[dict[str, Any]]:
        """The next events that Redis still has; older ones are in the job's journal."""
        streams = await self._redis.xread({f"cj:events:{job_id}": f"{after}-0"}, block=int(LONGEST_BLOCK * 1000))
        return decode_events(streams[0][1]) if streams else []

    async def wait_for_notice(self, owner: str, origin: str, after: int) -> None:
        unread = {notice_list(owner, origin, unread=True): f"{after}-0"}
        while not await self._redis.xread(unread, count=1, block=int(LONGEST_BLOCK * 1000)):
            pass

    async def token(self, token_id: str) -> Token | None:
        stored = await self._redis.hget("cj:tokens", token_id)
        return Token.model_validate_json(stored) if stored else None

    async def note_action(self, action: Action) -> None:
        await self._redis.xadd("cj:actions", {"e": action.model_dump_json()}, maxlen=ACTIONS_KEPT)
