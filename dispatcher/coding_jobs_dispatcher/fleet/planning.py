"""The part of planning that is particular to a job that any worker may take."""

from functools import cache, cached_property

from coding_jobs.agents import CLIS, needs_of
from coding_jobs.confinement.choice import runs_checks
from coding_jobs.credentials import Needs, own_account
from coding_jobs.errors import BadInput, Refused
from coding_jobs.home import Home
from coding_jobs.models import Job, Offer, Worker
from coding_jobs.plan import Brief
from coding_jobs.routing import agent_tag, offer_is_usable
from coding_jobs.settings import Settings
from coding_jobs.spec import JobSpec, Source
from coding_jobs.store import Store
from coding_jobs_dispatcher import members
from coding_jobs_dispatcher.applicant import Applicant
from coding_jobs_dispatcher.fleet.repositories import Repository
from coding_jobs_dispatcher.keyring import Keyring
from coding_jobs_dispatcher.waiting import nobody_can_run


def _can_run(offer: Offer, ours: Needs) -> bool:
    """Under a byo mode of the dispatcher's, a worker needs no login."""
    return offer_is_usable(offer) if ours.is_own else not offer.problem


class Fleet:
    """The workers as they are during one request."""

    def __init__(self, home: Home, store: Store, keyring: Keyring, settings: Settings, applicant: Applicant) -> None:
        self._home = home
        self._store = store
        self._keyring = keyring
        self._settings = settings
        self._applicant = applicant
        self._has = cache(lambda source_id, commit: Repository(home, applicant.owner, source_id).has(commit))
        self._names = cache(lambda source_id: Repository(home, applicant.owner, source_id).names())
        self._needs = cache(self._choose_needs)
        self.obstacle = cache(lambda route: nobody_can_run(self._workers, route))

    @cached_property
    def _workers(self) -> list[Worker]:
        return self._store.workers()

    def default_agent(self) -> str:
        workers = sorted(self._workers, key=lambda worker: not worker.healthy)
        for name, offer in (each for worker in workers for each in worker.agents.items()):
            if _can_run(offer, needs_of(name, self._settings)):
                return name
        raise Refused("No worker offers an agent yet; start one with `coding-jobs worker`, or name the agent.")

    def is_peer(self, agent: str) -> bool:
        if not self._applicant.travels:
            return agent in self._settings.agents and bool(self._settings.agents[agent].peer)
        return any(worker.agents[agent].is_peer for worker in self._workers if agent in worker.agents)

    def must_stay(self, spec: JobSpec, sources: list[Source]) -> bool:
        """Whether a new job needs something that only its submitter's machine has. Refuses code that never came."""
        for source in sources:
            if self._applicant.is_member:
                members.check_source(self._applicant.caller, source, self._names)
            if source.id and spec.workspace != "current" and not self._has(source.id, source.base):
                raise BadInput(f"The dispatcher has not been sent {source.base}; push it first, as the CLI does.")
        return bool(spec.session_id or not all(source.id for source in sources))

    def _choose_needs(self, agent: str, on: str | None) -> Needs | None:
        """The mode of the first worker for which the credential is there, a user's own first. None: nobody says."""
        ours = needs_of(agent, self._settings)
        able = [
            (worker, offer)
            for worker in self._workers
            if (offer := worker.agents.get(agent)) and on in (None, worker.name, *worker.labels)
            if _can_run(offer, ours)
        ]
        alive = [offer for worker, offer in able if worker.healthy and not worker.draining] or [
            offer for _, offer in able
        ]
        choices = [offer.needs.under(ours) for offer in alive] or [ours] * ours.is_own
        refusals = []
        for needs in sorted(choices, key=lambda needs: not needs.is_own):
            try:
                return self._keyring.hand_out(self._applicant.owner, agent, needs).needs
            except Refused as refusal:
                refusals.append(refusal)
        if refusals:
            raise refusals[0]
        return None

    def _settle_credential(self, job: Job, brief: Brief) -> list[str]:
        """Returns the tags that keep the job to workers with that mode."""
        needs, ours = self._needs(job.agent, job.on), needs_of(job.agent, self._settings)
        if not needs:  # it will run in the mode of the worker that takes it, which may be a byo one
            brief.account = f"{job.owner}/{job.agent}@"
            return [f"ready:{job.agent}"]
        brief.account = own_account(job.owner, job.agent) if needs.is_own else f"{job.agent}@"
        brief.imposed = ours if ours.is_own else Needs(mode=needs.mode)
        return [] if ours.is_own else [f"{needs.mode}:{job.agent}"]

    def fit(self, job: Job, brief: Brief, pinned_to: str | None) -> list[str]:
        """Sets what can be known before a worker has the job. Returns the tags that this worker must have."""
        source, is_cli = job.roots[0].source, job.agent in CLIS
        assert source
        if ":" in job.agent:  # it would read as another tag of the route
            raise BadInput(f"{job.agent!r} is not an agent's name; `coding-jobs workers list` shows the agents.")
        offers = [worker.agents[job.agent] for worker in self._workers if job.agent in worker.agents]
        job.steerable = offers[0].steerable if offers else is_cli
        job.sandbox, job.lease = brief.asked_profile or "auto", self._settings.lease
        if job.workspace == "current":
            pinned_to = source.machine
        if pinned_to and job.failover:
            raise BadInput(
                "This job needs the machine that it is started from, so it cannot fail over; leave that out."
            )
        tags = [f"machine:{pinned_to}"] if pinned_to else []
        tags.append(agent_tag(job, bool(job.checks) if self.is_peer(job.agent) else not is_cli or runs_checks(job)))
        tags += self._settle_credential(job, brief)
        tags += ["full"] * (job.permission_level == "full")
        sources = [root.source for root in job.roots] + [each.source for root in job.roots for each in root.submodules]
        return tags + ["lfs"] * any(
            Repository(self._home, job.owner, each.id).has_lfs_objects for each in sources if each
        )
