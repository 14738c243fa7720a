"""What the web page asks of the store beyond the lists: search, figures by day, and signed-in browsers."""

import hashlib
import json
import secrets
from collections.abc import Sequence
from datetime import UTC, date, datetime, time, timedelta
from typing import Any, Literal, NamedTuple, get_args

from coding_jobs.models import Usage
from coding_jobs.states import Status
from coding_jobs.store.connection import Connection, decode_events, index_key
from coding_jobs.store.holds import stored_usage, usage_name
from coding_jobs.store.notices import notice_list

Pass = Literal["link", "browser"]
PASS_SECONDS: dict[Pass, int] = {"link": 600, "browser": 30 * 86400}
_MOST_HOSTS = 1000


class Outline(NamedTuple):
    """As much of a job as a search looks at."""

    number: int
    id: str
    agent: str
    repo: str
    text: str


def pass_key(kind: Pass, secret: str) -> str:
    return f"cj:web:{kind}:{hashlib.sha256(secret.encode(errors='replace')).hexdigest()}"


class BrowsingStore(Connection):
    def outlines(self, statuses: Sequence[Status], limit: int, before: int | None, owner: str | None) -> list[Outline]:
        """Newest first."""
        indexes = [index_key(name, owner) for name in [f"jobs:{status}" for status in set(statuses)] or ["jobs"]]
        return [Outline(*row) for row in json.loads(self._run("outlines", limit, f"({before or '+inf'}", *indexes))]

    def jobs_by_day(self, days: Sequence[date], owner: str | None) -> list[dict[Status, int]]:
        """For days in a row, the present states of the jobs that were queued on each."""
        midnights = [datetime.combine(day, time()).astimezone(UTC) for day in [*days, days[-1] + timedelta(1)]]
        moments = [f"{midnight:%FT%T}" for midnight in midnights]
        counts = self._run("jobs_by_day", index_key("jobs", owner), " ".join(get_args(Status)), *moments)
        return [dict(zip(get_args(Status), row, strict=True)) for row in counts]

    def events_between(self, job_id: str, after: int, before: int) -> list[dict[str, Any]]:
        """Those that Redis still has."""
        return decode_events(self.redis.xrange(f"cj:events:{job_id}", after + 1, before - 1) if before else [])

    def latest_seq(self, job_id: str) -> int:
        return int(self.redis.hget(f"cj:job:{job_id}", "_seq") or 0)

    def usage_by_day(self, days: Sequence[date], owner: str | None) -> list[Usage]:
        with self.redis.pipeline(transaction=False) as batch:
            for day in days:
                batch.hgetall(index_key(usage_name(day), owner))
            return list(map(stored_usage, batch.execute()))

    def count_in_review(self, owner: str | None) -> int:
        return int(self.redis.zcard(index_key("worktrees:in_review", owner)))

    def is_in_review(self, worktree_id: str) -> bool:
        return self.redis.zscore("cj:worktrees:in_review", worktree_id) is not None

    def count_unread(self, owner: str) -> int:
        return int(self.redis.xlen(notice_list(owner, None, unread=True)))

    def count_submitted(self) -> int:
        return int(self.redis.get("cj:count") or 0)

    def oldest_queued_seconds(self) -> float:
        oldest = self.redis.zrange("cj:jobs:queued", 0, 0)
        created = oldest and self.redis.hget(f"cj:job:{oldest[0]}", "created_at")
        return (datetime.now(UTC) - datetime.fromisoformat(json.loads(created))).total_seconds() if created else 0

    def issue_pass(self, kind: Pass, token_id: str) -> str:
        """A secret that stands for the token for a while. Only its hash is stored."""
        secret = secrets.token_urlsafe(32)
        self.redis.set(pass_key(kind, secret), token_id, ex=PASS_SECONDS[kind])
        return secret

    def is_valid_pass(self, kind: Pass, secret: str) -> bool:
        return bool(self.redis.exists(pass_key(kind, secret)))

    def use_up_pass(self, kind: Pass, secret: str) -> str | None:
        """The id of the token that it stood for."""
        key = pass_key(kind, secret)
        token_id: str | None = self.redis.pipeline().get(key).delete(key).execute()[0]
        return token_id

    def allow_host(self, name: str) -> None:
        if self.redis.scard("cj:web:hosts") < _MOST_HOSTS:
            self.redis.sadd("cj:web:hosts", name)

    def set_flower_port(self, port: int) -> None:
        self.redis.set("cj:web:flower", port)

    def flower_port(self) -> int | None:
        return int(port) if (port := self.redis.get("cj:web:flower")) else None
