"""The routes under /api/v1."""

from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Header, Query, Security
from fastapi.security import HTTPBearer
from sse_starlette import EventSourceResponse, ServerSentEvent

from coding_jobs import __version__
from coding_jobs.home import Home
from coding_jobs.models import Job
from coding_jobs.spec import FollowUp, JobSpec
from coding_jobs.states import Status
from coding_jobs.store import OUTAGES, Store
from coding_jobs.store.feed import Feed
from coding_jobs.vault import Vault
from coding_jobs_dispatcher.admission import Admission
from coding_jobs_dispatcher.configuration import Configuration
from coding_jobs_dispatcher.events import stream_events
from coding_jobs_dispatcher.views import JobDetail, JobPage, StackStatus, detail, explain_waiting

_PING_SECONDS, _ATTENDED_PING_SECONDS = 10, 1
_PRESENCE_SECONDS = 3
_LARGEST_CURSOR = 2**53


def job_routes(home: Home, store: Store, configuration: Configuration) -> APIRouter:
    # The gate checks the token. This only puts it into the OpenAPI document.
    router = APIRouter(dependencies=[Security(HTTPBearer(auto_error=False))])
    admission = Admission(store, Vault(home), configuration)
    feed = Feed(home.redis_url())

    @router.post("/jobs", status_code=201)
    def start_job(spec: JobSpec) -> Job:
        return admission.start(spec)

    @router.get("/jobs")
    def list_jobs(
        status: Annotated[list[Status] | None, Query()] = None,
        limit: Annotated[int, Query(ge=1, le=500)] = 50,
        before: Annotated[int | None, Query(ge=1, le=_LARGEST_CURSOR, description="`next` of the last page.")] = None,
    ) -> JobPage:
        jobs, cursor = store.page(status or [], limit, before)
        explain_waiting(store, jobs)
        return JobPage(jobs=jobs, next=cursor)

    @router.get("/jobs/{job_id}")
    def show_job(job_id: str) -> JobDetail:
        return detail(store, store.get(store.resolve(job_id)))

    @router.post("/jobs/{job_id}/cancel")
    def cancel_job(job_id: str) -> Job:
        """A queued job ends at once. A running one is told to stop; its events say when it has."""
        job_id = store.resolve(job_id)
        store.cancel(job_id)
        return store.get(job_id)

    @router.post("/jobs/{job_id}/resume", status_code=201)
    def resume_job(job_id: str, options: FollowUp | None = None) -> Job:
        """Start a new job on the same session and worktree."""
        return admission.resume(store.resolve(job_id), options or FollowUp())

    @router.get("/jobs/{job_id}/events", response_class=EventSourceResponse)
    def job_events(
        job_id: str,
        follow: Annotated[bool, Query(description="Stay until the job ends.")] = True,
        last: Annotated[int | None, Query(ge=0, description="Start this many events back.")] = None,
        quiet: Annotated[bool, Query(description="Send only the closing `end` event.")] = False,
        attend: Annotated[bool, Query(description="Keep a job with full permissions alive.")] = False,
        last_event_id: Annotated[int | None, Header(ge=0, le=_LARGEST_CURSOR)] = None,
    ) -> EventSourceResponse:
        """`progress` events, then an `end` event that holds the job."""
        job_id = store.resolve(job_id)

        def ping() -> ServerSentEvent:
            if attend:
                with suppress(*OUTAGES):
                    store.mark_attended(job_id, _PRESENCE_SECONDS)
            return ServerSentEvent(comment="ping")

        ping()
        events = stream_events(
            store,
            feed,
            job_id,
            home.job_log(job_id),
            after=last_event_id or 0,
            last=last if last_event_id is None else None,
            follow=follow,
            quiet=quiet,
        )
        seconds = _ATTENDED_PING_SECONDS if attend else _PING_SECONDS
        return EventSourceResponse(events, ping=seconds, ping_message_factory=ping, sep="\n")

    @router.get("/status")
    def stack_status() -> StackStatus:
        problem = configuration.problem()
        return StackStatus(version=__version__, jobs=store.counts(), workers=store.workers(), config_problem=problem)

    return router
