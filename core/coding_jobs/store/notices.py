"""Notices: the lists that users and chats read, and the outbox from which channels get them."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from coding_jobs.models import Notice
from coding_jobs.store.connection import Connection, encode, index_key
from coding_jobs.text import one_line

Outcome = Literal["delivered", "failed", "given_up"]
_SUMMARY_WIDTH = 300
_UNDELIVERED = "undelivered:"


class Delivery(NamedTuple):
    """The next notice for a destination, which is CHANNEL or CHANNEL:CHAT."""

    destination: str
    notice: Notice
    failures: int  # of this destination, in a row
    waiting: int  # notices for it, this one included


def notice_list(owner: str, origin: str | None, unread: bool) -> str:
    return index_key(f"notices:{'unread' if unread else 'all'}:{origin or ''}", owner)


def _notice(fields: dict[str, str]) -> Notice:
    notice = Notice.model_validate_json(fields["notice"])
    notice.summary = one_line(notice.summary, _SUMMARY_WIDTH)
    notice.undelivered = {
        name.removeprefix(_UNDELIVERED): why for name, why in fields.items() if name.startswith(_UNDELIVERED)
    }
    return notice


class NoticeStore(Connection):
    def post_notice(self, notice: Notice) -> None:
        """For a notice that no job's transition makes. The same id twice is stored once."""
        self._run("post_notice", encode(notice))

    def notice_page(
        self, owner: str, origin: str | None, unread: bool, after: int, limit: int, newest_first: bool = False
    ) -> list[tuple[int, Notice]]:
        """Each with its number."""
        read = self.redis.xrevrange if newest_first else self.redis.xrange
        start = after + 1 if not newest_first else after - 1 if after else "+"
        entries = read(notice_list(owner, origin, unread), start, count=limit)
        with self.redis.pipeline(transaction=False) as batch:
            for _, entry in entries:
                batch.hgetall(f"cj:notice:{entry['id']}")
            return [(int(fields["number"]), _notice(fields)) for fields in batch.execute() if fields]

    def mark_read(self, owner: str, notice_ids: Sequence[str]) -> None:
        self._run("mark_read", owner, *notice_ids)

    def destinations_due(self) -> dict[str, float]:
        """The seconds until each destination that has notices waiting is to be tried."""
        (seconds, micros), due = self.redis.pipeline().time().zrange("cj:outbox", 0, -1, withscores=True).execute()
        return {destination: at - seconds - micros / 1e6 for destination, at in due}

    def next_delivery(self, destination: str, skip: int = 0) -> Delivery | None:
        queue = f"cj:outbox:{destination}"
        batch = self.redis.pipeline().zrange(queue, skip, skip).hget("cj:outbox_failures", destination).zcard(queue)
        first, failures, waiting = batch.execute()
        fields = first and self.redis.hgetall(f"cj:notice:{first[0]}")
        return Delivery(destination, _notice(fields), int(failures or 0), waiting) if fields else None

    def settle(self, delivery: Delivery, outcome: Outcome, problem: str = "", pause: float = 0) -> None:
        self._run("settle_delivery", delivery.destination, delivery.notice.id, outcome, problem, pause)

    def failing_deliveries(self) -> list[Delivery]:
        return list(filter(None, map(self.next_delivery, sorted(self.redis.hkeys("cj:outbox_failures")))))

    def count_given_up(self) -> int:
        """Notices that a destination will never get, and that nobody has marked as read since."""
        return int(self.redis.scard("cj:notices:given_up"))

    def wait_for_outbox(self, seconds: float) -> None:
        self.redis.blpop(["cj:outbox_wake"], seconds)

    def wake_courier(self) -> None:
        self.redis.lpush("cj:outbox_wake", 1)
