"""Each kind of fault, and a seeded order of them. Faults of different machines overlap."""

import threading
import time
from contextlib import contextmanager, suppress
from typing import NamedTuple

import psutil

from coding_jobs.doorbell import celery_app, queue_of, ring
from coding_jobs.store import OUTAGES, Placement, patiently
from tests.support.network import kill_at_once

LEASE, LOST_AFTER = 6, 12


class Fault(NamedTuple):
    kind: str
    target: str  # "hub", "user" or a worker
    seconds: float
    step: int  # on disk, for the kinds that hit one


def _runners(lab, *names):
    """Those that are running an agent or git just now."""
    found = []
    for process in (each for name in names for each in lab.machine(name).host.processes()):
        with suppress(psutil.Error):
            if process.name() in ("sh", "git"):
                found += [parent] if "coding_jobs_worker.zygote" in (parent := process.parent()).cmdline() else []
    return found


class Saboteur:
    def __init__(self, lab, ask_for_work, runners, merger):
        """`runners` has each worker's `DiskFaults`."""
        self._lab, self._ask_for_work, self._runners, self._merger = lab, ask_for_work, runners, merger
        self.full_disks = []  # each with its machine, and from when to when
        self._celery = celery_app(lab.hub.home)
        self._threads = {}
        self.done, self.errors = [], []
        self.misses = 0  # faults that found nothing to hit

    def try_to_begin(self, fault):
        """False while its target is still under another."""
        if fault.target in self._threads and self._threads[fault.target].is_alive():
            return False
        self._threads[fault.target] = threading.Thread(target=self._inflict, args=[fault], daemon=True)
        self._threads[fault.target].start()
        return True

    def is_idle(self):
        return not any(thread.is_alive() for thread in self._threads.values())

    def dead_services(self):
        """Those that have exited by themselves."""
        return [name for name in ("hub", *self._lab.workers) if (self._lab.service(name).process.poll() or 0) > 0]

    def _inflict(self, fault):
        try:
            began, (_, inflict, _) = time.time(), KINDS[fault.kind]
            hitting = self._at_a_step(fault, inflict) if isinstance(inflict, list) else inflict(self, fault.target)
            with hitting as has_hit:
                time.sleep(fault.seconds)
            self.full_disks += [(fault.target, began, time.time())] if "disk full" in fault.kind else []
            self.done += [] if has_hit is False else [fault]
            self.misses += has_hit is False
        except BaseException as error:
            self.errors.append(f"The fault {fault} went wrong: {error!r}")

    def _await(self, look):
        """Its value, or None if there is nothing left to hit."""
        deadline = time.monotonic() + 2 * LEASE
        while time.monotonic() < deadline:
            with suppress(*OUTAGES):
                if found := look():
                    return found
            if not self._ask_for_work():
                break
            time.sleep(0.3)
        return None

    @contextmanager
    def _at_a_step(self, fault, ways):
        is_user = fault.target == "user"
        faults = self._merger.terminals[fault.step % 2] if is_user else self._runners[fault.target]
        faults.order(ways[fault.step % len(ways)], fault.step if is_user else fault.step // 3)
        self._merger.is_short_of_work |= is_user
        self._await(faults.has_hit)
        self._merger.is_short_of_work &= not is_user
        yield faults.withdraw()

    @contextmanager
    def power_off_hub(self, name):
        """No other fault meets its start, since the private Redis needs a disk with room for that."""
        with self._lab.powered_off(name):
            yield
        self._lab.dispatcher.wait_until(self._lab.is_listening)

    @contextmanager
    def kill_redis(self, _):
        self._lab.redis_process().kill()
        yield

    @contextmanager
    def kill_runner(self, name, with_keeper=False):
        victims = (self._await(lambda: _runners(self._lab, name) or _runners(self._lab, *self._lab.workers)) or [])[:1]
        with suppress(psutil.Error):
            victims += [victims[0].parent()] if victims and with_keeper else []
        kill_at_once(victims)
        yield bool(victims)

    @contextmanager
    def lose_message(self, name):
        """With the worker frozen, the messages wait in its queue."""
        worker = psutil.Process(self._lab.service(name).process.pid)
        worker.suspend()
        has_hit = self._await(lambda: self._lab.store.redis.delete(queue_of(name)))
        worker.resume()
        yield bool(has_hit)

    @contextmanager
    def repeat_messages(self, name):
        job_ids = self._await(lambda: self._lab.store.held_by(name)) or []
        for placement in (Placement(job_id, each, "again") for job_id in job_ids for each in self._lab.workers):
            while not self._try_to_ring(placement):
                time.sleep(0.2)
        yield bool(job_ids)

    def _try_to_ring(self, placement):
        with suppress(Exception):  # Celery wraps an outage in errors of its own
            ring(self._celery, placement)
            return True
        return False

    @contextmanager
    def garble_message(self, name):
        patiently(lambda: self._lab.store.redis.lpush(queue_of(name), "not json"))
        yield

    @contextmanager
    def fill_memory(self, _):
        with self._lab.memory_full():
            yield


def _of_lab(method):
    return lambda saboteur, name: getattr(saboteur._lab, method)(name)


_KILLED = ["killed", "killed with git at its first write", "killed with git halfway"]
_DISK_FULL = ["disk full", "git fails"]
# Each kind -> whom it hits, how, and whether it lasts. A list has ways in which one step on disk goes wrong.
KINDS = {
    "dispatcher killed": ("hub", _of_lab("killed"), True),
    "dispatcher's machine powered off": ("hub", Saboteur.power_off_hub, True),
    "Redis killed": ("hub", Saboteur.kill_redis, False),
    "Redis frozen": ("hub", lambda saboteur, _: saboteur._lab.redis_frozen(), True),
    "Redis memory full": ("hub", Saboteur.fill_memory, True),
    "dispatcher's disk full": ("hub", _of_lab("disk_full"), True),
    "worker killed": ("worker", _of_lab("killed"), True),
    "runner killed": ("worker", Saboteur.kill_runner, False),
    "runner and keeper killed": ("worker", lambda saboteur, name: saboteur.kill_runner(name, True), False),
    "machine cut off": ("worker", _of_lab("cut_off"), True),
    "machine asleep": ("worker", _of_lab("asleep"), True),
    "machine powered off": ("worker", _of_lab("powered_off"), True),
    "worker's disk full": ("worker", _of_lab("disk_full"), True),
    "runner killed at a step on disk": ("worker", _KILLED, False),
    "runner's disk full at a step": ("worker", _DISK_FULL, False),
    "user's command killed": ("user", _KILLED, False),
    "user's command interrupted": ("user", ["Ctrl-C", "Ctrl-C with git halfway"], False),
    "user's disk full at a step": ("user", [*_DISK_FULL, "disk fills under git"], False),
    "message lost": ("worker", Saboteur.lose_message, False),
    "messages repeated": ("worker", Saboteur.repeat_messages, False),
    "message malformed": ("worker", Saboteur.garble_message, False),
}


def endless_faults(random, workers):
    """Rounds of every kind once, each in a new order."""
    while True:
        for kind in random.sample(list(KINDS), len(KINDS)):
            whom, _, lasts = KINDS[kind]
            is_long = random.random() < (0.5 if kind.startswith("machine") else 0.15)
            seconds = random.uniform(LEASE, LOST_AFTER + LEASE) if is_long else random.uniform(0.2, 2)
            target = random.choice(workers) if whom == "worker" else whom
            yield Fault(kind, target, round(seconds, 1) if lasts else 0, random.randrange(60))
