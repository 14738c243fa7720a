"""One run: a user submits every task, resumes what a fault has ended and merges some, while the faults go on."""

import base64
import threading
import time
from collections import Counter
from contextlib import suppress
from queue import Empty, SimpleQueue
from random import Random
from typing import NamedTuple

from coding_jobs.errors import Full, Unreachable
from coding_jobs.exchange.remote import Remote
from coding_jobs.exchange.sending import send_sources
from coding_jobs.sources import Sources
from coding_jobs.transport import Transport
from tests.chaos.faults import LEASE, LOST_AFTER, Saboteur, endless_faults
from tests.chaos.judge import Judge
from tests.chaos.merging import Merger
from tests.chaos.work import COMMITTED, Work
from tests.support.disk_faults import DiskFaults
from tests.support.lab import eventually, open_lab
from tests.support.receiver import Receiver

WORKERS, SLOTS = ["a", "b", "c"], 4
_STALL_SECONDS = 150
_MOST_UNFINISHED = 30


class Outcome(NamedTuple):
    figures: dict
    violations: list


class User:
    """Knows of an ending only by its notice. Asks again, with the same key, while the fleet refuses or is away."""

    def __init__(self, laptop, work, receiver, merger):
        self.merger = merger
        self._transport, self._laptop, self._receiver = Transport(laptop.home), laptop, receiver
        self._waiting, self._work = list(work.tasks), work
        self.lines = {}  # task -> its jobs, each a resume of the one before
        self.succeeded, self.fetched = set(), set()
        self._to_fetch = SimpleQueue()
        self.refusals = self._least = 0
        self._is_leaving, self._fetcher = False, threading.Thread(target=self._fetch_forever, daemon=True)
        self.may_start = 0  # tasks, so that the work lasts as long as the faults

    def run(self):
        sources = Sources({"repo": str(self._laptop.repo)})
        send_sources(Remote(self._transport, environment=self._laptop.env), sources, {})
        self._sources = sources.described
        threading.Thread(target=self._work_forever, daemon=True).start()
        self._fetcher.start()

    def stop_fetching(self):
        self._is_leaving = True
        self._fetcher.join()

    def _fetch_forever(self):
        """What a fault keeps from coming back now is fetched at the end."""
        while not self._is_leaving:
            with suppress(Empty):
                task, job_id = self._to_fetch.get(timeout=0.5)
                with suppress(Unreachable):
                    self.fetched |= set() if self._laptop.fetched(job_id)["warnings"] else {job_id}
                self.merger.consider(task, job_id)

    def start_one_more(self):
        """For a fault that has nothing to hit. False once all tasks are done."""
        self._least = len(self.lines) + 1
        return len(self.succeeded) < len(self._work.tasks) or not self.merger.is_idle()

    def _ask(self, path, body):
        submitter = {**body.get("submitter", {}), "machine": self._laptop.home.machine_id, "origin": "chaos"}
        while True:
            with suppress(Full, Unreachable):
                return self._transport.request("POST", path, {**body, "submitter": submitter})["id"]
            self.refusals += 1
            time.sleep(0.3)

    def _work_forever(self):
        read, handled = 0, set()
        while len(self.succeeded) < len(self._work.tasks):
            most = min(max(self.may_start, self._least), len(self.succeeded) + _MOST_UNFINISHED)
            if self._waiting and len(self.lines) < most:
                task = self._waiting.pop(0)
                spec = {**self._work.tasks[task], "key": task, "notify": ["hook"]}
                self.lines[task] = [self._ask("/jobs", {**spec, "submitter": {"sources": self._sources}})]
            else:
                time.sleep(0.1)
            posts = self._receiver.posts[read:]
            read += len(posts)
            for notice in (post.json["data"] for post in posts):
                task, job_id = notice["summary"].split()[0], notice["job_id"]
                if notice["status"] == "succeeded":
                    self.succeeded.add(task)
                    self._to_fetch.put((task, job_id))
                elif job_id not in handled:
                    self.lines[task].append(self._ask(f"/jobs/{job_id}/resume", {"key": job_id, "name": task}))
                handled.add(job_id)


def _listening_receiver(lab):
    """On the hub's loopback, where the dispatcher reaches it."""
    with lab.hub_host.entered():
        receiver = Receiver()
    secret = base64.b64encode(b"made up for this test").decode()
    lab.configure(f'notify.hook = {{ webhook = "{receiver.url}/", secret = "{secret}" }}\n')
    return receiver


def _go_through_faults(user, work, saboteur, faults, wanted, report):
    """Faults are spread by the progress of the work. Returns whether all of that was done."""
    total, upcoming, finished, progressed_at = len(work.tasks), next(faults), 0, time.monotonic()
    begun = 0
    while (
        len(user.succeeded) < total or not (saboteur.is_idle() and user.merger.is_idle()) or len(saboteur.done) < wanted
    ):
        if (now_finished := len(user.succeeded)) > finished:
            if now_finished // 50 > finished // 50:
                report(f"{now_finished} of {total} tasks done, after {len(saboteur.done)} faults")
            finished, progressed_at = now_finished, time.monotonic()
        if time.monotonic() - progressed_at > _STALL_SECONDS or saboteur.dead_services():
            return False
        owed = wanted + saboteur.misses
        is_due = begun < owed and begun <= owed * finished / (0.85 * total) and user.lines
        if is_due and saboteur.try_to_begin(upcoming):
            begun, upcoming, progressed_at = begun + 1, next(faults), time.monotonic()
        user.may_start = total * (begun + 1) / (owed + 1) + SLOTS
        time.sleep(0.1)
    return True


def run_chaos(playground, seed, jobs, faults, report=lambda line: None):
    folder = playground / f"chaos-{seed}"
    folder.mkdir()
    work, began = Work(folder, Random(seed), jobs), time.monotonic()
    settings = f"lease = {LEASE}\nlost_after = {LOST_AFTER}\ncheckpoint_every = 2\n"
    runners = {name: DiskFaults(folder / name, ["Runner._check_out", "Runner._checkpoint"]) for name in WORKERS}
    variables = {name: faults.variables for name, faults in runners.items()}
    with open_lab(playground, WORKERS, SLOTS, settings, "600m", variables) as lab, _listening_receiver(lab) as receiver:
        (laptop := lab.client()).commit(COMMITTED)
        user = User(laptop, work, receiver, Merger(laptop, Random(seed)))
        user.run()
        saboteur = Saboteur(lab, user.start_one_more, runners, user.merger)
        is_done = _go_through_faults(user, work, saboteur, endless_faults(Random(seed), WORKERS), faults, report)
        seconds = time.monotonic() - began
        user.stop_fetching()
        with suppress(AssertionError):  # the judge names what is not merged
            eventually(user.merger.is_idle)
        for name in ("hub", *WORKERS):
            (folder / f"{name}.log").write_bytes(lab.service(name).log.read_bytes())
        if dead := saboteur.dead_services():
            return Outcome({}, [f"{name} has exited: {lab.service(name).log.read_text()[-2000:]}" for name in dead])
        judge = Judge(lab, laptop, work, user, receiver, saboteur.full_disks)
        violations = [*saboteur.errors, *judge.violations(is_done)]
        figures = {
            "seed": seed,
            "tasks": jobs,
            "seconds": round(seconds),
            "faults": len(saboteur.done),
            "faults by kind": dict(Counter(fault.kind for fault in saboteur.done)),
            "faults longer than the lease": sum(fault.seconds >= LEASE for fault in saboteur.done),
            "requests that were refused or unanswered": user.refusals,
            **judge.figures(),
        }
    return Outcome(figures, violations)
