"""Any order of the store's transitions, by honest, stale and repeating callers, against a model of who holds what."""

import os
import subprocess
from dataclasses import dataclass

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from coding_jobs.home import Home
from coding_jobs.models import Advert, Order, Request, now
from coding_jobs.store import Store
from coding_jobs_cli.redis_server import configure_redis
from tests.test_store import ATTEMPT, EVENT, submit

SLOTS = {"a": 1, "b": 2}
NEVER = 10**12
EXAMPLES = int(os.environ.get("STORE_EXAMPLES", 25))
numbers, workers = st.integers(0, 11), st.sampled_from(list(SLOTS))


@dataclass
class Runner:
    job_id: str
    token: str
    seq: int
    last_write: tuple | None = None


def pick(items, number):
    """Counted from the newest."""
    return items[-1 - number % len(items)]


class StoreMachine(RuleBasedStateMachine):
    def __init__(self, store):
        super().__init__()
        self.store, self.redis = store, store.redis
        self.jobs, self.runners = [], []
        self.holders = {}  # job -> the one runner whose writes count
        self.silent, self.cancelled = set(), set()
        self.endings = {}  # job -> the record and the events as they were when it ended
        self.redis.flushall()
        for name, slots in SLOTS.items():
            store.set_slots(name, slots)
            store.heartbeat(name, Advert(machine=name, pid=1, labels=["here"]))

    @initialize()
    def begin_with_two_at_work(self):
        for failover in (False, True):
            self.submit(failover, None)
        self.start_what_can()

    @rule(failover=st.booleans(), after=st.none() | numbers)
    def submit(self, failover, after):
        after = [] if after is None else [pick(self.jobs, after)]
        self.jobs.append(submit(self.store, failover=failover, after=after, lease=600, travels=True, origin="chat"))

    @rule(takes_back=st.booleans())
    def place(self, takes_back):
        self.store.place(claim_seconds=0 if takes_back else NEVER)

    @rule(number=numbers, worker=workers)
    def deliver(self, number, worker):
        self._claim(pick(self.jobs, number), worker)

    @rule()
    def start_what_can(self):
        self.place(False)
        for worker in SLOTS:
            for job_id in [each for each in self.jobs if self.store.is_placed_on(worker, each)]:
                self._claim(job_id, worker)

    def _claim(self, job_id, worker):
        may = job_id not in self.holders and self.store.is_placed_on(worker, job_id)
        attempt, token = ATTEMPT.model_copy(update={"worker": worker}), str(len(self.runners))
        claim = self.store.claim(job_id, attempt, token)
        assert bool(claim) == may
        if claim:
            assert self.store.claim(job_id, attempt, token) == claim
            assert all(each.status == "succeeded" for each in self.store.get_all(claim.job.after))
            assert job_id not in self.cancelled
            self.holders[job_id] = runner = Runner(job_id, token, claim.events[-1]["seq"])
            self.runners.append(runner)

    def _write(self, runner, changes):
        runner.seq += 1
        runner.last_write = (runner.job_id, runner.token, [(runner.seq, EVENT)], changes)
        is_holder, before = self.holders.get(runner.job_id) is runner, self._state(runner.job_id)
        accepted = self.store.record(*runner.last_write)
        if not is_holder:
            assert not accepted
            assert self._state(runner.job_id) == before
            return
        assert accepted
        if "suspension" in changes or "finished_at" in changes:
            self._let_go(runner.job_id)

    def _let_go(self, job_id):
        del self.holders[job_id]
        self.silent.discard(job_id)

    def _state(self, job_id):
        return self.store.get(job_id).model_copy(update={"late_commits": []}), self.store.tail(job_id)

    @rule(number=numbers, what=st.sampled_from(["say", "ask", "suspend", "succeeded", "failed"]))
    def write(self, number, what):
        runner = pick(self.runners, number)
        request = Request(
            id=f"rq_{os.urandom(6).hex()}", job_id=runner.job_id, kind="question", title="", created_at=""
        )
        changes = {
            "say": {"phase": f"said by {runner.token}"},
            "ask": {"status": "waiting", "request": request},
            "suspend": {"status": "queued", "suspension": {"hold": None}},
        }
        self._write(runner, changes.get(what, {"status": what, "finished_at": now()}))

    @rule(number=numbers)
    def repeat_a_write_whose_answer_was_lost(self, number):
        if (runner := pick(self.runners, number)).last_write:
            before = self._state(runner.job_id)
            self.store.record(*runner.last_write)
            assert self._state(runner.job_id) == before

    @rule(number=numbers)
    def answer(self, number):
        if request := self.store.get(pick(self.jobs, number)).request:
            assert self.store.answer(Order(kind="answer", id=f"to {request.id}", request=request))
            assert not self.store.answer(Order(kind="answer", id="too late", request=request))

    @rule(number=numbers)
    def cancel(self, number):
        self.store.cancel(job_id := pick(self.jobs, number))
        self.cancelled.add(job_id)
        assert self.store.get(job_id).ended == (job_id not in self.holders)

    @rule(number=numbers, worker=st.none() | workers)
    def move(self, number, worker):
        assert self.store.move(job_id := pick(self.jobs, number), worker) == (job_id not in self.endings)

    @precondition(lambda self: self.holders)
    @rule(number=numbers)
    def fall_silent(self, number):
        self.silent.add(job_id := pick(list(self.holders), number))
        self.redis.zadd("cj:leases", {job_id: 1}, xx=True)

    @rule(number=numbers)
    def renew(self, number):
        runner = pick(self.runners, number)
        is_renewed = self.store.renew(runner.job_id, runner.token)
        if self.holders.get(runner.job_id) is runner:
            assert is_renewed
            self.silent.discard(runner.job_id)
        else:
            assert not is_renewed or runner.job_id in self.endings

    @rule(number=numbers)
    def give_up(self, number):
        self.store.give_up(job_id := pick(self.jobs, number))
        if job_id in self.silent:
            assert self.store.get(job_id).status == "orphaned"
            self._let_go(job_id)

    @rule(is_lost=st.booleans(), was_interrupted=st.booleans())
    def sweep(self, is_lost, was_interrupted):
        self.redis.hset("cj:sweep", mapping={"at": self.redis.time()[0], "since": 0})
        self.store.sweep_leases(1 if is_lost else NEVER, was_interrupted)
        for job in [] if was_interrupted else self.store.get_all(sorted(self.silent)):
            if job.failover or is_lost:
                assert job.status == (
                    ("cancelled" if job.cancel_requested else "queued") if job.failover else "orphaned"
                )
                self._let_go(job.id)

    @invariant()
    def the_store_agrees_with_the_model_and_with_itself(self):
        jobs, held = self.store.get_all(self.jobs), {name: self.store.held_by(name) for name in SLOTS}
        ready = [each for key in self.redis.keys("cj:ready:*") for each in self.redis.zrange(key, 0, -1)]
        unclaimed, counts = self.redis.zrange("cj:unclaimed", 0, -1), self.store.counts()
        assert all(len(held[name]) <= slots for name, slots in SLOTS.items())
        assert sorted([*held["a"], *held["b"]]) == sorted([*self.holders, *unclaimed])
        assert set(self.redis.zrange("cj:leases", 0, -1)) == set(self.holders)
        assert self.store.out_of_contact() == self.silent
        assert counts == {status: sum(job.status == status for job in jobs) for status in counts}
        unfinished = {job.id for job in jobs if not job.ended}
        for job in jobs:
            is_parked = job.id not in self.holders and bool(job.request or unfinished & set(job.after))
            places = [job.id in self.holders, job.id in unclaimed, ready.count(job.id), is_parked and not job.ended]
            assert sum(places) == (not job.ended), (job.status, places)
            events = self.store.tail(job.id)
            assert [event["seq"] for event in events] == list(range(events[0]["seq"], events[-1]["seq"] + 1))
            if job.ended or job.id in self.endings:
                assert self.endings.setdefault(job.id, (job, events)) == (job, events)
        notices = [notice for _, notice in self.store.notice_page("local", "chat", True, 0, 500)]
        assert sorted(notice.job_id for notice in notices if notice.kind == "ending") == sorted(self.endings)

    def teardown(self):
        """With no more faults, every job ends."""
        for _ in range(2 * len(self.jobs)):
            for number in range(len(self.jobs)):
                self.answer(number)
            self.start_what_can()
            if not self.holders:
                break
            for runner in list(self.holders.values()):
                self._write(runner, {"status": "succeeded", "finished_at": now()})
        assert self.store.unfinished(self.jobs) == []


def test_no_order_of_transitions_loses_a_job_or_gives_it_to_two(tmp_path):
    home = Home.at(tmp_path)
    home.create()
    with subprocess.Popen([*configure_redis(home), "--appendonly", "no"], stdout=subprocess.DEVNULL) as server:
        try:
            (store := Store(home.redis_url())).wait_until_up()
            options = {"derandomize": True, "database": None, "deadline": None, "suppress_health_check": HealthCheck}
            run_state_machine_as_test(
                lambda: StoreMachine(store), settings=settings(max_examples=EXAMPLES, stateful_step_count=40, **options)
            )
        finally:
            server.kill()
