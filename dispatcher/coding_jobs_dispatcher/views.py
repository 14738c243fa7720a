"""What the API answers."""

from pydantic import BaseModel

from coding_jobs.models import Job, Worker
from coding_jobs.states import Status
from coding_jobs.store import Store
from coding_jobs.text import printable

_TAIL_LINES = 20
_TAIL_WIDTH = 500


class JobDetail(Job):
    tail: list[str]


class JobPage(BaseModel):
    jobs: list[Job]
    next: int | None


class StackStatus(BaseModel):
    version: str
    jobs: dict[Status, int]
    workers: list[Worker]
    config_problem: str | None


def explain_waiting(store: Store, jobs: list[Job]) -> None:
    queued = [job for job in jobs if job.status == "queued"]
    if not queued:
        return
    workers = [worker for worker in store.workers() if worker.healthy]
    slots, busy = sum(worker.slots for worker in workers), sum(worker.busy for worker in workers)
    for job in queued:
        ahead = store.jobs_ahead(job.id)
        if not workers:
            job.waiting_for = "No worker is running; `coding-jobs status` shows the services."
        elif ahead is None or busy + ahead < slots:
            job.waiting_for = "It has a slot and is about to start."
        else:
            before = f"{ahead} queued job{'s are' if ahead > 1 else ' is'} ahead of it" if ahead else "it is next"
            job.waiting_for = f"It needs a free slot: {busy} of {slots} are busy (max_concurrent), and {before}."


def detail(store: Store, job: Job) -> JobDetail:
    explain_waiting(store, [job])
    texts = [event["text"] for event in store.tail(job.id, 3 * _TAIL_LINES) if event["text"]][-_TAIL_LINES:]
    lines = [line for text in texts for line in text.split("\n")][-_TAIL_LINES:]
    return JobDetail.model_construct(**dict(job), tail=[printable(line[:_TAIL_WIDTH]) for line in lines])
