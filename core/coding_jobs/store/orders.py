"""What a job is told from outside: steers, answers, and that someone attends it."""

from coding_jobs.models import Order, now
from coding_jobs.store.connection import Connection, encode


class OrderStore(Connection):
    def steer(self, job_id: str, order: Order) -> bool:
        return bool(self._run("steer", job_id, order.id, encode(order)))

    def close_steering(self, job_id: str, token: str, seen: int) -> int:
        return int(self._run("close_steering", job_id, token, seen))

    def answer(self, order: Order) -> bool:
        assert order.request
        return bool(self._run("answer", order.request.job_id, order.request.id, order.id, encode(order), now()))

    def ask_runner(self, job_id: str, order: Order) -> None:
        self.redis.xadd(f"cj:control:{job_id}", {"e": encode(order)})

    def orders(self, job_id: str) -> list[Order]:
        return [Order.model_validate_json(fields["e"]) for _, fields in self.redis.xrange(f"cj:control:{job_id}")]

    def wait_for_orders(self, job_id: str, after: str, seconds: float) -> list[tuple[str, Order]]:
        streams = self.redis.xread({f"cj:control:{job_id}": after}, block=int(seconds * 1000))
        entries = streams[0][1] if streams else []
        return [(position, Order.model_validate_json(fields["e"])) for position, fields in entries]

    def mark_attended(self, job_id: str, seconds: float) -> None:
        self.redis.set(f"cj:attended:{job_id}", 1, px=int(seconds * 1000))

    def is_attended(self, job_id: str) -> bool:
        return bool(self.redis.exists(f"cj:attended:{job_id}"))
