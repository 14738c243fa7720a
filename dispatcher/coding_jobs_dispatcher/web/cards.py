"""Jobs at a glance: what a card shows, which jobs a page of cards holds, and search."""

import re
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple, get_args

from pydantic import BaseModel, Field

from coding_jobs.evidence import describe_verification
from coding_jobs.models import Changes, Job, Merged, Request, Usage
from coding_jobs.states import ENDINGS, Status
from coding_jobs.store import Store
from coding_jobs.text import as_written, one_line
from coding_jobs_dispatcher.access import Caller
from coding_jobs_dispatcher.configuration import Configuration
from coding_jobs_dispatcher.waiting import explain_waiting

_FIRST: dict[Status, int] = {"waiting": 50, "running": 50, "queued": 10}
_ENDED = [status for status in get_args(Status) if status in ENDINGS]
_MOST_RELATIVES = 200
_SEARCH_STEP, _SEARCH_STEPS = 500, 10  # Redis does nothing else during a step


class Card(BaseModel):
    id: str
    name: str
    status: Status
    agent: str
    repo: str
    branch: str
    owner: str
    worktree_id: str
    line: str = Field(description="Its latest progress, why it is queued, or how it ended.")
    verdict: str | None = Field(description="What its verification is worth.")
    commit: str | None = Field(description="What the verdict is about.")
    phase: str | None
    usage: Usage
    cost_is_estimate: bool
    changes: Changes
    merged: Merged | None
    request: Request | None
    steerable: bool
    out_of_contact: bool
    cancel_requested: bool
    parent_id: str | None
    candidates: list[str]
    created_at: str
    started_at: str | None
    finished_at: str | None
    revision: int = Field(description="Differs when more than its progress has changed.")


class CardPage(BaseModel):
    cards: list[Card]
    relatives: list[Card] = Field(description="Their parents, children and fellow candidates.")
    next: int | None = Field(description="A search can have a next page even though this one is not full.")


class Search(NamedTuple):
    words: str
    agent: str
    repo: str


def _verdict(job: Job) -> str | None:
    if not job.ended or not (job.changes.files or job.verify):
        return None
    return describe_verification(job.model_dump(include={"verify", "roots", "is_edited", "followed_by"}))


def _gist(job: Job) -> str:
    """An agent's answer starts with it, and a command's output ends with it."""
    answer = (job.result or "").strip()
    if not job.session_id:
        return answer.rpartition("\n")[2]
    return re.sub(r"\*\*|`|^#+ ", "", answer[:1000].partition("\n\n")[0])


def _revision(job: Job) -> int:
    more = {"status", "request", "verify", "merged", "commit", "children", "warnings", "denied", "session_id"}
    return zlib.crc32(job.model_dump_json(include={*more, "is_edited", "orders_accepted", "orders_delivered"}).encode())


def card_of(job: Job, line: str = "") -> Card:
    made: dict[str, Any] = {"line": one_line(line, 300), "verdict": _verdict(job), "revision": _revision(job)}
    card = Card.model_construct(**{name: getattr(job, name) for name in Card.model_fields.keys() - made}, **made)
    if asked := job.request:
        card.request = asked.model_copy(update={"title": as_written(asked.title), "detail": as_written(asked.detail)})
    return card


class Cards:
    def __init__(self, store: Store, configuration: Configuration) -> None:
        self._store = store
        self._configuration = configuration

    def of(self, jobs: list[Job]) -> list[Card]:
        explain_waiting(self._store, jobs, self._configuration)
        return [card_of(job, self._line(job)) for job in jobs]

    def by_id(self, caller: Caller, job_ids: Sequence[str]) -> list[Card]:
        return self.of([job for job in self._store.get_all(job_ids) if caller.sees_job(job)])

    def page(self, caller: Caller, statuses: list[Status], search: Search, limit: int, before: int | None) -> CardPage:
        """Without a filter, the first page starts with the unfinished jobs, and the paging is of the ended ones."""
        store, owner, jobs = self._store, caller.scope, list[Job]()
        if any(search):
            jobs, cursor = self._search(owner, statuses, search, limit, before)
        else:
            for status, most in _FIRST.items() if not statuses and not before else []:
                jobs += store.page([status], most, None, owner)[0]
            paged, cursor = store.page(statuses or _ENDED, limit, before, owner)
            jobs += paged
        jobs = [job for job in jobs if caller.sees_job(job)]
        return CardPage(cards=self.of(jobs), relatives=self.relatives(caller, jobs), next=cursor)

    def relatives(self, caller: Caller, jobs: list[Job]) -> list[Card]:
        known, found = {job.id for job in jobs}, list[Job]()
        while jobs and len(found) < _MOST_RELATIVES:
            kin = (other for job in jobs for other in (job.parent_id, *job.candidates, *job.children))
            wanted = [other for other in dict.fromkeys(kin) if other and other not in known]
            known.update(wanted)
            jobs = [job for job in self._store.get_all(wanted[: _MOST_RELATIVES - len(found)]) if caller.sees_job(job)]
            found += jobs
        return self.of(found)

    def _line(self, job: Job) -> str:
        if job.ended:
            return job.error or _gist(job)
        return job.waiting_for or self._store.latest_line(job.id)

    def _search(
        self, owner: str | None, statuses: list[Status], search: Search, limit: int, before: int | None
    ) -> tuple[list[Job], int | None]:
        words, found = search.words.casefold().split(), list[str]()
        for _ in range(_SEARCH_STEPS):
            outlines = self._store.outlines(statuses, _SEARCH_STEP, before, owner)
            for outline in outlines:
                text = outline.text.casefold()
                is_there = search.agent in ("", outline.agent) and search.repo in ("", outline.repo)
                if is_there and all(word in text for word in words):
                    if len(found) == limit:
                        return self._store.get_all(found), before
                    found.append(outline.id)
                before = outline.number
            if len(outlines) < _SEARCH_STEP:
                return self._store.get_all(found), None
        return self._store.get_all(found), before
