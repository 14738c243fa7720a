"""Workers, their slots, and the placement of jobs on them."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from coding_jobs.models import Worker
from coding_jobs.store.connection import Connection

LOCAL_WORKER = "local"
HEARTBEAT_SECONDS = 5
_FRESH_SECONDS = 4 * HEARTBEAT_SECONDS
CLAIM_SECONDS = 5.0


class Placement(NamedTuple):
    job_id: str
    worker: str
    name: str


class WorkerStore(Connection):
    def heartbeat(self, worker: str, pid: int, tags: Sequence[str]) -> None:
        self._run("heartbeat", worker, pid, " ".join(tags))

    def set_slots(self, worker: str, slots: int) -> None:
        self.redis.hset(f"cj:worker:{worker}", "slots", slots)

    def workers(self) -> list[Worker]:
        clock = self.redis.time()[0]
        found = []
        for name in sorted(self.redis.smembers("cj:workers")):
            pid, slots, seen = self.redis.hmget(f"cj:worker:{name}", "pid", "slots", "seen")
            busy = self.redis.scard(f"cj:slots:{name}") - self.redis.hlen(f"cj:loans:{name}")
            healthy = clock - float(seen) < _FRESH_SECONDS
            found.append(Worker(name=name, pid=pid, slots=slots or 0, busy=busy, healthy=healthy))
        return found

    def place(self, claim_seconds: float = CLAIM_SECONDS) -> list[Placement]:
        flat = self._run("place", _FRESH_SECONDS, claim_seconds)
        return [Placement(flat[at], flat[at + 1], json.loads(flat[at + 2])) for at in range(0, len(flat), 3)]

    def wait_for_change(self, seconds: float) -> None:
        """Block until a job or a slot may have come up."""
        self.redis.blpop(["cj:wake"], seconds)

    def held_by(self, worker: str) -> set[str]:
        return set(self.redis.smembers(f"cj:slots:{worker}"))

    def is_placed_on(self, worker: str, job_id: str) -> bool:
        return bool(self.redis.sismember(f"cj:slots:{worker}", job_id))

    def jobs_ahead(self, job_id: str) -> int | None:
        """Of all that are ready, whatever their agent. None once the job has a slot."""
        slot, rank = self.redis.hmget(f"cj:job:{job_id}", "_slot", "_rank")
        if slot:
            return None
        return sum(self.redis.zcount(f"cj:ready:{route}", 0, f"({rank}") for route in self.redis.smembers("cj:routes"))

    def slot_is_wanted(self, worker: str) -> bool:
        """Whether a job could start if this worker had a slot to spare."""
        if self.redis.scard(f"cj:slots:{worker}") < int(self.redis.hget(f"cj:worker:{worker}", "slots") or 0):
            return False
        held = set(self.redis.hkeys("cj:holds"))
        routes = [route for route in self.redis.smembers("cj:routes") if route.rpartition(" ")[2] not in held]
        return any(self.redis.exists(f"cj:ready:{route}") for route in routes)

    def checkout_holder(self, job_id: str) -> str | None:
        """The other job that is at work in the user's checkout, if this one needs that."""
        route = json.loads(self.redis.hget(f"cj:job:{job_id}", "_route"))
        holders = [self.redis.get(f"cj:{word}") for word in route.split() if word.startswith("checkout:")]
        return next((holder for holder in holders if holder != job_id), None)
