"""Workers, their slots, and the placement of jobs on them."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from coding_jobs.models import Advert, Worker
from coding_jobs.routing import account_on, redirected, tags_of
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
    def heartbeat(self, worker: str, advert: Advert) -> bool:
        """False if the name is another machine's."""
        tags = " ".join(tags_of(worker, advert))
        return bool(self._run("heartbeat", worker, advert.machine, advert.model_dump_json(), tags, _FRESH_SECONDS))

    def set_slots(self, worker: str, slots: int, unless_set: bool = False) -> None:
        (self.redis.hsetnx if unless_set else self.redis.hset)(f"cj:worker:{worker}", "slots", slots)
        self.redis.lpush("cj:wake", 1)

    def set_draining(self, worker: str, is_draining: bool) -> None:
        if is_draining:
            self.redis.hset(f"cj:worker:{worker}", "draining", 1)
        else:
            self.redis.pipeline().hdel(f"cj:worker:{worker}", "draining").lpush("cj:wake", 1).execute()

    def remove_worker(self, worker: str) -> bool:
        """False while it holds jobs."""
        return bool(self._run("remove_worker", worker))

    def workers(self) -> list[Worker]:
        names, batch = sorted(self.redis.smembers("cj:workers")), self._reads().time()
        for name in names:
            batch.hgetall(f"cj:worker:{name}").scard(f"cj:slots:{name}").hlen(f"cj:loans:{name}")
        (seconds, micros), *found = batch.execute()
        return [
            Worker(
                **json.loads(fields["advert"]),
                name=name,
                slots=fields.get("slots", 0),
                busy=held - lent,
                draining="draining" in fields,
                seen_seconds_ago=(silence := round(seconds + micros / 1e6 - float(fields["seen"]), 1)),
                healthy=silence < _FRESH_SECONDS,
            )
            for name, fields, held, lent in zip(names, found[::3], found[1::3], found[2::3], strict=True)
            if "advert" in fields
        ]

    def place(self, claim_seconds: float = CLAIM_SECONDS, paused_owners: Sequence[str] = ()) -> list[Placement]:
        flat = self._run("place", _FRESH_SECONDS, claim_seconds, *paused_owners)
        return [Placement(flat[at], flat[at + 1], json.loads(flat[at + 2])) for at in range(0, len(flat), 3)]

    def route_of(self, job_id: str, usual: bool = False) -> str:
        """`usual`: whatever move is under way."""
        route, before = self.redis.hmget(f"cj:job:{job_id}", "_route", "_usual_route")
        return str(json.loads(before if usual and before else route or '""'))

    def owners_with_ready_jobs(self) -> set[str]:
        words = (word for route in self.redis.smembers("cj:routes") for word in route.split())
        return {word.removeprefix("owner:") for word in words if word.startswith("owner:")}

    def move(self, job_id: str, worker: str | None) -> bool:
        """Without a worker, to any. A job that was bound to one is from then on bound to the new one."""
        usual = self.route_of(job_id, usual=True)
        route = redirected(usual, worker) if worker else usual
        is_bound = any(word.startswith("on:") for word in usual.split())
        return bool(self._run("move", job_id, route, route if is_bound else usual, worker or ""))

    def wait_for_change(self, seconds: float) -> None:
        """Block until a job or a slot may have come up."""
        self.redis.blpop(["cj:wake"], seconds)

    def held_by(self, worker: str) -> set[str]:
        return set(self.redis.smembers(f"cj:slots:{worker}"))

    def is_placed_on(self, worker: str, job_id: str) -> bool:
        return bool(self.redis.sismember(f"cj:slots:{worker}", job_id))

    def jobs_ahead(self, job_id: str, owner: str) -> int | None:
        """Of the owner's that are ready, whatever their agent. None once the job has a slot."""
        slot, rank = self.redis.hmget(f"cj:job:{job_id}", "_slot", "_rank")
        if slot or not rank:
            return None
        routes = [route for route in self.redis.smembers("cj:routes") if f"owner:{owner}" in route.split()]
        return sum(self.redis.zcount(f"cj:ready:{route}", 0, f"({rank}") for route in routes)

    def slot_is_wanted(self, worker: str) -> bool:
        """Whether a job could start if this worker had a slot to spare."""
        if self.redis.scard(f"cj:slots:{worker}") < int(self.redis.hget(f"cj:worker:{worker}", "slots") or 0):
            return False
        held = set(self.redis.hkeys("cj:holds"))
        routes = [route for route in self.redis.smembers("cj:routes") if account_on(worker, route) not in held]
        return any(self.redis.exists(f"cj:ready:{route}") for route in routes)

    def checkout_holder(self, job_id: str) -> str | None:
        """The other job that is at work in the user's checkout, if this one needs that."""
        route = self.route_of(job_id)
        holders = [self.redis.get(f"cj:{word}") for word in route.split() if word.startswith("checkout:")]
        return next((holder for holder in holders if holder != job_id), None)
