"""What the API answers."""

from pydantic import BaseModel

from coding_jobs.models import Job, Usage, Worker
from coding_jobs.states import Status
from coding_jobs.store import Store
from coding_jobs.text import printable
from coding_jobs_dispatcher.live_control import Receipt, receipts

_TAIL_LINES = 20
_TAIL_WIDTH = 500


class JobDetail(Job):
    tail: list[str]
    steers: list[Receipt]


class JobPage(BaseModel):
    jobs: list[Job]
    next: int | None


class StackStatus(BaseModel):
    version: str
    jobs: dict[Status, int]
    workers: list[Worker]
    today: Usage
    holds: list[str]
    config_problem: str | None


def detail(store: Store, job: Job) -> JobDetail:
    texts = [event["text"] for event in store.tail(job.id, 3 * _TAIL_LINES) if event["text"]][-_TAIL_LINES:]
    lines = [line for text in texts for line in text.split("\n")][-_TAIL_LINES:]
    return JobDetail.model_construct(
        **dict(job), steers=receipts(store, job), tail=[printable(line[:_TAIL_WIDTH]) for line in lines]
    )
