"""What the API answers."""

from typing import Annotated

from fastapi import Query
from pydantic import BaseModel

from coding_jobs.models import Job, Usage, Worker
from coding_jobs.states import Status
from coding_jobs.store import Store
from coding_jobs.text import printable, shorten
from coding_jobs_dispatcher.live_control import Receipt, receipts

PageSize = Annotated[int, Query(ge=1, le=500)]
Cursor = Annotated[int | None, Query(ge=1, le=2**53, description="`next` of the last page.")]
_IN_A_PAGE = 10_000
_TAIL_LINES = 20
_TAIL_WIDTH = 500


class JobDetail(Job):
    tail: list[str]
    steers: list[Receipt]


class Queued(BaseModel):
    id: str
    name: str
    warnings: list[str]


class JobPage(BaseModel):
    jobs: list[Job]
    next: int | None

    @classmethod
    def of(cls, jobs: list[Job], cursor: int | None) -> JobPage:
        """A page of whole prompts and answers could run to gigabytes, so only the job's own route has those."""
        for job in jobs:
            job.prompt, job.result = shorten(job.prompt, _IN_A_PAGE), job.result and shorten(job.result, _IN_A_PAGE)
            job.output = job.output if len(job.result or "") <= _IN_A_PAGE else None
        return cls(jobs=jobs, next=cursor)


class StackStatus(BaseModel):
    version: str
    jobs: dict[Status, int]
    workers: list[Worker]
    today: Usage
    holds: list[str]
    notice_problems: list[str]
    config_problem: str | None


def detail(store: Store, job: Job) -> JobDetail:
    texts = [event["text"] for event in store.tail(job.id, 3 * _TAIL_LINES) if event["text"]][-_TAIL_LINES:]
    lines = [line for text in texts for line in text.split("\n")][-_TAIL_LINES:]
    return JobDetail.model_construct(
        **dict(job), steers=receipts(store, job), tail=[printable(line[:_TAIL_WIDTH]) for line in lines]
    )
