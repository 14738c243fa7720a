"""The routes under /api/v1."""

from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Body, Header, Query
from sse_starlette import EventSourceResponse, ServerSentEvent

from coding_jobs import __version__
from coding_jobs.home import Home
from coding_jobs.models import Job, Request
from coding_jobs.spec import MAX_BATCH, Batch, ChildSpec, FollowUp, JobSpec, Message
from coding_jobs.states import Status
from coding_jobs.store import OUTAGES, Store
from coding_jobs.store.feed import Feed
from coding_jobs_dispatcher import live_control
from coding_jobs_dispatcher.admission import Admission
from coding_jobs_dispatcher.configuration import Configuration
from coding_jobs_dispatcher.events import stream_events
from coding_jobs_dispatcher.notices.problems import delivery_problems
from coding_jobs_dispatcher.views import Cursor, JobDetail, JobPage, PageSize, Queued, StackStatus, detail
from coding_jobs_dispatcher.waiting import describe_hold, explain_waiting

_PING_SECONDS, _ATTENDED_PING_SECONDS = 10, 1
_PRESENCE_SECONDS = 3


def job_routes(home: Home, store: Store, configuration: Configuration) -> APIRouter:
    router = APIRouter()
    admission = Admission(home, store, configuration)
    feed = Feed(home.redis_url())

    @router.post("/jobs", status_code=201)
    def start_job(spec: JobSpec) -> Job:
        return admission.start(spec)

    @router.post("/batches", status_code=201)
    def start_batch(batch: Batch) -> list[Queued]:
        return [Queued(id=job.id, name=job.name, warnings=job.warnings) for job in admission.batch(batch)]

    @router.post("/jobs/lookup")
    def look_up_jobs(job_ids: Annotated[list[str], Body(max_length=500)]) -> list[Job]:
        return store.get_all([store.resolve(job_id) for job_id in job_ids])

    @router.post("/jobs/unfinished")
    def unfinished_jobs(job_ids: Annotated[list[str], Body(max_length=10 * MAX_BATCH)]) -> list[str]:
        """Those of these whole ids whose jobs have not ended."""
        return store.unfinished(job_ids)

    @router.get("/jobs")
    def list_jobs(
        status: Annotated[list[Status] | None, Query()] = None,
        limit: PageSize = 50,
        before: Cursor = None,
    ) -> JobPage:
        jobs, cursor = store.page(status or [], limit, before)
        explain_waiting(store, jobs, configuration.pause())
        return JobPage.of(jobs, cursor)

    @router.get("/jobs/{job_id}")
    def show_job(job_id: str) -> JobDetail:
        job = store.get(store.resolve(job_id))
        explain_waiting(store, [job], configuration.pause() if job.status == "queued" else None)
        return detail(store, job)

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

    @router.post("/jobs/{job_id}/children", status_code=201)
    def start_child(job_id: str, task: ChildSpec) -> Job:
        """A job's runner calls this for its agent's delegate tool."""
        return admission.delegate(store.resolve(job_id), task)

    @router.get("/jobs/{job_id}/events", response_class=EventSourceResponse)
    def job_events(
        job_id: str,
        follow: Annotated[bool, Query(description="Stay until the job ends.")] = True,
        last: Annotated[int | None, Query(ge=0, description="Start this many events back.")] = None,
        quiet: Annotated[bool, Query(description="Send only the closing `end` event.")] = False,
        attend: Annotated[bool, Query(description="Keep a job with full permissions alive.")] = False,
        last_event_id: Annotated[int | None, Header(ge=0, le=2**53)] = None,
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

    @router.post("/jobs/{job_id}/steer")
    def steer_job(job_id: str, message: Message) -> live_control.Receipt:
        """A steer that comes too late is refused, with the command to use instead."""
        return live_control.steer(store, store.get(store.resolve(job_id)), message)

    @router.get("/requests")
    def list_requests() -> list[Request]:
        return live_control.open_requests(store)

    @router.post("/requests/{request_id}/{response}")
    def respond(
        request_id: str,
        response: live_control.Response,
        message: Message | None = None,
        coding_jobs_job: Annotated[str | None, Header(description="Set by a caller that runs inside a job.")] = None,
    ) -> Request:
        return live_control.respond(store, request_id, response, message or Message(), coding_jobs_job)

    @router.delete("/holds")
    def lift_holds() -> list[str]:
        """Let held jobs try again now. Returns the agents whose jobs were held."""
        return [hold.agent for hold in store.lift_holds()]

    @router.get("/status")
    def stack_status() -> StackStatus:
        return StackStatus(
            version=__version__,
            jobs=store.counts(),
            workers=store.workers(),
            today=store.usage_today(),
            holds=[*map(describe_hold, store.holds().values()), *filter(None, [configuration.pause()])],
            notice_problems=delivery_problems(store),
            config_problem=configuration.problem(),
        )

    return router
