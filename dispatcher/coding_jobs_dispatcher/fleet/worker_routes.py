"""The routes that list, drain and scale workers, move jobs between them, and let a new one join."""

import os

from fastapi import APIRouter
from pydantic import BaseModel, Field

from coding_jobs.errors import NotFound, Refused
from coding_jobs.home import Home
from coding_jobs.models import Job, Order, Worker
from coding_jobs.routing import redirected, why_not
from coding_jobs.settings import MAX_SLOTS
from coding_jobs.spec import WorkerName
from coding_jobs.store import Store
from coding_jobs.validation import Strict, did_you_mean
from coding_jobs.vault import plan_key
from coding_jobs_dispatcher.access import AdminsOnly, Caller, Who, visible_job
from coding_jobs_dispatcher.waiting import nobody_can_run


class Drain(Strict):
    move: bool = Field(False, description="Also move its running jobs to other workers.")
    undo: bool = Field(False, description="Let it take jobs again.")


class Drained(BaseModel):
    worker: Worker
    moving: list[str]
    staying: dict[str, str]  # each job that runs to its end there, with the reason


class Scale(Strict):
    slots: int = Field(ge=0, le=MAX_SLOTS)


class Move(Strict):
    to: WorkerName


class Membership(BaseModel):
    machine: str
    redis_url: str
    is_relayed: bool = Field(
        description="Redis is the dispatcher's private one, and answers at the dispatcher's address."
    )
    plan_key: str


def shown_to(caller: Caller, workers: list[Worker]) -> list[Worker]:
    """A member has no use for a machine's id."""
    return workers if caller.is_admin else [worker.model_copy(update={"machine": ""}) for worker in workers]


def _why_it_stays(job: Job, route: str, others: list[Worker]) -> str | None:
    if not job.travels or (not job.steerable and not job.failover and job.status != "queued"):
        return "It is a command, which would start again from its beginning." if job.travels else "It cannot travel."
    return nobody_can_run(others, route)


def worker_routes(home: Home, store: Store) -> APIRouter:
    router = APIRouter()

    def worker_named(name: str) -> Worker:
        workers = {worker.name: worker for worker in store.workers()}
        if name.lower() not in workers:
            raise NotFound(
                f"There is no worker {name[:64]!r}{did_you_mean(name, workers)}; see `coding-jobs workers list`."
            )
        return workers[name.lower()]

    @router.get("/workers")
    def list_workers(caller: Who) -> list[Worker]:
        return shown_to(caller, store.workers())

    @router.post("/workers/{name}/drain", dependencies=[AdminsOnly])
    def drain_worker(name: str, drain: Drain | None = None) -> Drained:
        """It takes no new job until this is undone, even after a restart."""
        name, drain, moving, staying = worker_named(name).name, drain or Drain(), [], {}
        store.set_draining(name, not drain.undo)
        others = store.workers()
        for job in [] if drain.undo else store.get_all(sorted(store.held_by(name))):
            if (
                reason := _why_it_stays(job, store.route_of(job.id), others)
                if drain.move
                else "It was not asked to move."
            ):
                staying[job.id] = reason
            elif store.move(job.id, None):
                moving.append(job.id)
        return Drained(worker=worker_named(name), moving=moving, staying=staying)

    @router.post("/workers/{name}/scale", dependencies=[AdminsOnly])
    def scale_worker(name: str, scale: Scale) -> Worker:
        """Running jobs go on, also if there are now more of them than slots."""
        store.set_slots(worker_named(name).name, scale.slots)
        return worker_named(name)

    @router.delete("/workers/{name}", dependencies=[AdminsOnly])
    def remove_worker(name: str) -> Worker:
        """For one that is gone for good."""
        if (worker := worker_named(name)).healthy or not store.remove_worker(worker.name):
            raise Refused(f"{worker.name} is still running, or holds jobs; stop it, and resume or wait for those.")
        return worker

    @router.post("/jobs/{job_id}/move")
    def move_job(job_id: str, move: Move, caller: Who) -> Job:
        """A running job is suspended, and goes on there with its files and its session."""
        job, worker = visible_job(store, caller, job_id), worker_named(move.to)
        if not job.travels:
            raise Refused(f"{job.id} was started on a stack of one machine, so it cannot move; see docs/fleet.md.")
        if job.id in store.out_of_contact():
            raise Refused(f"{job.worker} is out of contact; use `coding-jobs resume {job.id} --on {worker.name}`.")
        state = "is out of contact" if not worker.healthy else "is draining" if worker.draining else None
        if not job.ended and (obstacle := state or why_not(worker, redirected(store.route_of(job.id), worker.name))):
            raise Refused(f"{worker.name} {obstacle}; choose another worker.")
        if not store.move(job.id, worker.name):
            raise Refused(f"{job.id} has ended; use `coding-jobs resume {job.id} --on {worker.name}`.")
        return store.get(job.id)

    @router.post("/jobs/{job_id}/checkpoint")
    def ask_for_checkpoint(job_id: str, caller: Who) -> Order:
        """The runner sends the files as they are. An event whose `order` is the returned id says when it has."""
        job = visible_job(store, caller, job_id)
        if not job.travels or job.ended or job.status == "queued" or job.id in store.out_of_contact():
            raise Refused(f"{job.id} is not running on a worker of a fleet; its last checkpoint is all there is.")
        store.ask_runner(job.id, order := Order(kind="checkpoint", id=os.urandom(6).hex(), attempt=len(job.attempts)))
        return order

    @router.get("/fleet", dependencies=[AdminsOnly])
    def join_as_worker() -> Membership:
        is_private = not os.environ.get("CODING_JOBS_REDIS_URL")
        return Membership(
            machine=home.machine_id, redis_url=home.redis_url(), is_relayed=is_private, plan_key=plan_key(home)
        )

    return router
