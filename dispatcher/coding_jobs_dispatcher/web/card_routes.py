"""The routes from which the page gets its jobs."""

from datetime import date, timedelta
from typing import Annotated

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, Field
from sse_starlette import EventSourceResponse

from coding_jobs.home import Home
from coding_jobs.models import Usage
from coding_jobs.states import Status
from coding_jobs.store import Store
from coding_jobs.store.web_feed import WebFeed
from coding_jobs_dispatcher.access import Who, visible_job
from coding_jobs_dispatcher.configuration import Configuration
from coding_jobs_dispatcher.fleet.files import log_of
from coding_jobs_dispatcher.views import Cursor, PageSize
from coding_jobs_dispatcher.web.cards import Card, CardPage, Cards, Search
from coding_jobs_dispatcher.web.live import stream_changes
from coding_jobs_dispatcher.web.transcript import TranscriptPage, transcript_page

Seq = Annotated[int | None, Query(ge=0, le=2**53)]


class Family(BaseModel):
    card: Card
    relatives: list[Card]
    resumed_by: str | None = Field(description="The latest job in its line of resumes, if that is another.")
    in_review: bool


class Counts(BaseModel):
    in_review: int
    unread_notices: int
    flower_port: int | None = Field(description="For admins, where Flower last listened.")


class Day(BaseModel):
    day: date
    jobs: dict[Status, int] = Field(description="Those queued on that day, by their present status.")
    usage: Usage


def card_routes(home: Home, store: Store, feed: WebFeed, configuration: Configuration) -> APIRouter:
    router, cards = APIRouter(), Cards(store, configuration)

    @router.get("/cards")
    def list_cards(
        caller: Who,
        status: Annotated[list[Status] | None, Query()] = None,
        q: Annotated[str, Query(max_length=200, description="Words that must all occur, in any letter case.")] = "",
        agent: str = "",
        repo: str = "",
        limit: PageSize = 30,
        before: Cursor = None,
    ) -> CardPage:
        return cards.page(caller, status or [], Search(q.strip(), agent, repo), limit, before)

    @router.get("/cards/{job_id}")
    def show_card(job_id: str, caller: Who) -> Family:
        job = visible_job(store, caller, job_id)
        latest = store.latest_resume_of(job).id
        return Family(
            card=cards.of([job])[0],
            relatives=cards.relatives(caller, [job]),
            resumed_by=latest if latest != job.id else None,
            in_review=latest == job.id and store.is_in_review(job.worktree_id),
        )

    @router.get("/live", response_class=EventSourceResponse)
    async def live(caller: Who, request: Request) -> EventSourceResponse:
        """`cards` events with the jobs that have changed, `stale` if any may have, and `pulse`. It never ends."""
        return EventSourceResponse(
            stream_changes(feed, cards, caller, getattr(request.state, "browser", None)), sep="\n"
        )

    @router.get("/jobs/{job_id}/transcript")
    def read_transcript(
        job_id: str, caller: Who, after: Seq = None, before: Seq = None, limit: PageSize = 200, raw: bool = False
    ) -> TranscriptPage:
        """The events that follow `after`, or those ahead of `before`, or the latest."""
        job = visible_job(store, caller, job_id)
        return transcript_page(store, job, log_of(home, job), after, before, limit, raw)

    @router.get("/counts")
    def count(caller: Who) -> Counts:
        return Counts(
            in_review=store.count_in_review(caller.scope),
            unread_notices=store.count_unread(caller.user),
            flower_port=store.flower_port() if caller.is_admin else None,
        )

    @router.get("/history")
    def history(caller: Who, days: Annotated[int, Query(ge=1, le=366)] = 30) -> list[Day]:
        """Oldest first, by the dispatcher's clock."""
        dates = [date.today() - timedelta(back) for back in reversed(range(days))]
        figures = zip(
            dates, store.jobs_by_day(dates, caller.scope), store.usage_by_day(dates, caller.scope), strict=True
        )
        return [Day(day=day, jobs=jobs, usage=usage) for day, jobs, usage in figures]

    return router
