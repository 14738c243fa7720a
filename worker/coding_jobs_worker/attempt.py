"""The start of a runner process: claim the job and run it, or finish it for a runner that died."""

import asyncio
import os
from contextlib import suppress
from dataclasses import dataclass

from coding_jobs.agents.environment import host_environment
from coding_jobs.confinement.secrets import our_secrets
from coding_jobs.home import Home
from coding_jobs.models import Attempt, now
from coding_jobs.plan import Plan
from coding_jobs.processes import ProcessId
from coding_jobs.store import OUTAGES, Claim, Store
from coding_jobs.vault import Vault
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
    def load(cls, worker: str) -> "Machine":
        home = Home.locate()
        machine = cls(worker, home, Store(home.redis_url()), Vault(home))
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
        return Attempt(worker=self.worker, runner_pid=me.pid, runner_started=me.started, started_at=now())


def run_attempt(machine: Machine, job_id: str, journal: int) -> None:
    """The caller holds the journal's lock, so no other runner of this job is alive."""
    machine.home.create()
    store = machine.store

    def recorder_for(claim: Claim) -> Recorder:
        return Recorder(store, claim, machine.home.job_log(job_id), journal)

    def runner_for(claim: Claim, recorder: Recorder) -> Runner:
        plan = Plan.model_validate_json(machine.vault.open(claim.sealed_plan))
        return Runner(machine.home, store, claim, plan, recorder)

    if claim := store.claim(job_id, machine.attempt(), os.urandom(16).hex()):
        recorder = recorder_for(claim)
        asyncio.run(runner_for(claim, recorder).run())
    elif claim := store.abandoned_claim(job_id, machine.worker):
        recorder = recorder_for(claim)
        # What the dead runner journaled comes first. It may hold the ending, and else says how far the job got.
        if recorder.flush(_SHIPPING_PATIENCE) and not recorder.has_ended:
            runner_for(claim._replace(job=store.get(job_id)), recorder).recover()
    else:
        return
    recorder.flush(_SHIPPING_PATIENCE)
