"""What the form for a new job needs, beside POST /jobs itself."""

import asyncio
import os
from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel, Field

from coding_jobs.agents import CLIS, agent_names, find_program
from coding_jobs.checkout import is_url
from coding_jobs.errands import Locate
from coding_jobs.errors import Refused
from coding_jobs.models import Job
from coding_jobs.schedules import Place
from coding_jobs.settings import AgentSettings, Settings
from coding_jobs.store import Store
from coding_jobs_dispatcher.access import AdminsOnly, Caller, Who
from coding_jobs_dispatcher.configuration import Configuration
from coding_jobs_dispatcher.web.errand_runner import ErrandRunner, Workers

_RECENT_JOBS, _MOST_REPOSITORIES = 300, 30


class Choices(BaseModel):
    agents: list[str] = Field(description="Those that can take a job now.")
    repositories: list[str] = Field(description="Recent ones that the caller can start from, latest first.")
    agents_used: list[str]
    repositories_used: list[str]
    workers: list[str] = Field(description="Empty on the local stack.")
    labels: list[str]


class Located(BaseModel):
    submitter: dict[str, Any] = Field(description="For the job's spec, in place of its `repo` and `base`.")
    place: Place = Field(description="For a schedule.")
    notes: list[str]


def _is_installed(agent: str, settings: Settings) -> bool:
    configured = settings.agents.get(agent, AgentSettings())
    has_program = agent in CLIS or configured.command
    return bool(configured.peer or (has_program and find_program(agent, settings, os.environ)))


def start_routes(store: Store, configuration: Configuration, runner: ErrandRunner) -> APIRouter:
    router = APIRouter()

    def latest_by_repository(caller: Caller) -> tuple[list[str], dict[str, Job]]:
        """Of the recent jobs, the agents, and the latest job on each repository."""
        outlines = store.outlines([], _RECENT_JOBS, None, caller.scope)
        latest: dict[str, str] = {}
        for outline in outlines:
            latest.setdefault(outline.repo, outline.id)
        jobs = filter(caller.sees_job, store.get_all(list(latest.values())[:_MOST_REPOSITORIES]))
        return sorted({outline.agent for outline in outlines}), {job.repo: job for job in jobs}

    def worker_with(caller: Caller, workers: Workers, repo: str, named: str | None) -> str:
        if named and named not in [worker.name for worker in workers.all]:
            raise Refused(f"No worker {named[:64]!r} is in contact; choose another.")
        job = None if named else latest_by_repository(caller)[1].get(repo)
        source = job.roots[0].source if job and not job.by_member else None
        if not (worker := named or workers.on(source.machine if source else workers.own_machine)):
            raise Refused("No worker is known to have that checkout; choose one, or use `coding-jobs start` there.")
        return worker

    @router.get("/choices")
    def list_choices(caller: Who) -> Choices:
        used, latest = latest_by_repository(caller)
        settings = configuration.last_readable()
        workers = [worker for worker in store.workers() if worker.healthy and configuration.is_fleet]
        agents = [name for worker in workers for name, offer in worker.agents.items() if not offer.problem]
        if not configuration.is_fleet:
            agents = [name for name in agent_names(settings) if _is_installed(name, settings)]
        return Choices(
            agents=list(dict.fromkeys(agents)),
            repositories=[
                repo for repo, job in latest.items() if is_url(repo) or (caller.is_admin and not job.by_member)
            ],
            agents_used=used,
            repositories_used=list(latest),
            workers=[worker.name for worker in workers],
            labels=sorted({label for worker in workers for label in worker.labels}),
        )

    @router.post("/checkouts/locate", dependencies=[AdminsOnly])
    async def locate_checkout(checkout: Locate, caller: Who, worker: str | None = None) -> Located:
        """Has a worker do a client's part for a path. Default: the one where it was last used, or the dispatcher's."""
        worker = await asyncio.to_thread(worker_with, caller, await runner.workers(), checkout.repo, worker)
        return Located(**await runner.ask(caller, worker, checkout))

    return router
