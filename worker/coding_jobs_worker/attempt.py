"""The start of a runner process: claim the job and run it, or finish it for a runner that died."""

import asyncio
import os
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from coding_jobs.agents.environment import host_environment
from coding_jobs.confinement.secrets import our_secrets
from coding_jobs.exchange.places import localize
from coding_jobs.home import Home
from coding_jobs.models import Attempt, now
from coding_jobs.plan import Brief, Plan
from coding_jobs.processes import ProcessId
from coding_jobs.store import OUTAGES, Claim, Store, patiently
from coding_jobs.vault import Vault
from coding_jobs_worker.debris import clear_debris
from coding_jobs_worker.fleet.fitting import Fitted, fit
from coding_jobs_worker.fleet.lease import Lease, clock
from coding_jobs_worker.recorder import Recorder
from coding_jobs_worker.runner import Runner
from coding_jobs_worker.sandbox.package_settings import PackageSettings

_SHIPPING_PATIENCE = 5
_CONNECTIONS_OF_A_RUNNER = 2  # one ships events, and one waits for orders


@dataclass(frozen=True)
class Machine:
    """What all runners of a worker have in common. It is loaded before the fork."""

    worker: str
    home: Home
    store: Store
    vault: Vault

    @classmethod
    def load(cls, worker: str) -> Machine:
        home = Home.locate()
        machine = cls(worker, home, Store(home.redis_url()), Vault(home, for_plans=True))
        machine.warm_up()
        machine.store.redis.connection_pool.disconnect()
        return machine

    def warm_up(self) -> None:
        """The first use of each of these is slow, and again after a fork, so it happens before a job is waiting."""
        self.vault.open(self.vault.seal(""))
        asyncio.run(asyncio.sleep(0))
        our_secrets(self.home)
        PackageSettings(host_environment(os.environ))
        with suppress(*OUTAGES):
            self.store.claim("", self.attempt(), "")
            self.store.open_connections(_CONNECTIONS_OF_A_RUNNER)

    def attempt(self) -> Attempt:
        me = ProcessId.of(os.getpid())
        return Attempt(
            worker=self.worker,
            machine=self.home.machine_id,
            runner_pid=me.pid,
            runner_started=me.started,
            started_at=now(),
        )


def run_attempt(machine: Machine, job_id: str, journal: int) -> None:
    """The caller holds the journal's lock, so no other runner of this job is alive."""
    home, store = machine.home, machine.store
    home.create()

    def runner_for(claim: Claim, recorder: Recorder) -> Runner:
        stored, job = machine.vault.open(claim.sealed_plan), localize(claim.job, home)
        fitted = (
            fit(home, job, Brief.model_validate_json(stored), claim.token)
            if job.travels
            else Fitted(Plan.model_validate_json(stored))
        )
        return Runner(home, store, claim._replace(job=job), fitted, recorder)

    def finish_for_dead_runner(claim: Claim, recorder: Recorder) -> None:
        """What it journaled comes first. That may hold the ending, and else says how far the job got."""
        if recorder.flush(_SHIPPING_PATIENCE) and not recorder.has_ended and not recorder.lost_the_job:
            job = patiently(partial(store.get, job_id))
            if not job.travels:  # one that does must first have its worktree to itself
                clear_debris(home, job)
            runner_for(claim._replace(job=job), recorder).recover()

    # With the same token again, since a claim whose answer was lost would else look like a runner's death.
    attempt, token = machine.attempt(), os.urandom(16).hex()
    asked_at, claim = patiently(lambda: (clock(), store.claim(job_id, attempt, token)))
    if claim:
        if claim.job.travels:  # what an earlier attempt journaled here has been sent, or was refused
            os.ftruncate(journal, 0)
        recorder = Recorder(store, claim, home.job_log(job_id), journal)
        lease = Lease(home, claim, asked_at) if claim.job.lease else None
        if recorder.seq == claim.events[-1]["seq"]:
            asyncio.run(runner_for(claim, recorder).run(lease))
        else:  # the job has run here before, and Redis was set back since
            finish_for_dead_runner(claim, recorder)
    elif claim := patiently(partial(store.abandoned_claim, job_id, machine.worker)):
        recorder = Recorder(store, claim, home.job_log(job_id), journal)
        if claim.job.lease:
            Lease(home, claim, 0)
        finish_for_dead_runner(claim, recorder)
    else:
        return
    recorder.flush(_SHIPPING_PATIENCE)
