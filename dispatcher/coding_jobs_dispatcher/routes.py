"""The routes under /api/v1."""

from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Body, Header, Query
from fastapi import Request as Call
from sse_starlette import EventSourceResponse, ServerSentEvent

from coding_jobs import __version__
from coding_jobs.home import Home
from coding_jobs.models import Job, Request
from coding_jobs.spec import MAX_BATCH, Batch, ChildSpec, FollowUp, JobSpec, Message
from coding_jobs.states import Status
from coding_jobs.store import OUTAGES, Store
from coding_jobs.store.feed import Feed
from coding_jobs.validation import Word
from coding_jobs_dispatcher import live_control
from coding_jobs_dispatcher.access import AdminsOnly, Who, visible_job, visible_jobs
from coding_jobs_dispatcher.admission import Admission
from coding_jobs_dispatcher.configuration import Configuration
from coding_jobs_dispatcher.events import stream_events
from coding_jobs_dispatcher.fleet.files import log_of
from coding_jobs_dispatcher.fleet.worker_routes import shown_to
from coding_jobs_dispatcher.notices.problems import delivery_problems
from coding_jobs_dispatcher.views import Cursor, JobDetail, JobPage, PageSize, Queued, StackStatus, detail
from coding_jobs_dispatcher.waiting import describe_hold, explain_waiting

_PING_SECONDS, _ATTENDED_PING_SECONDS = 10, 1
_PRESENCE_SECONDS = 3


def job_routes(home: Home, store: Store, configuration: Configuration) -> APIRouter:
    router = APIRouter()
    admission = Admission(home, store, configuration)
    feed = Feed(home.redis_url())

    def made(job: Job, call: Call) -> Job:
        call.state.subject = job.id  # for the record of actions
        return job

    @router.post("/jobs", status_code=201)
    def start_job(spec: JobSpec, caller: Who, call: Call) -> Job:
        return made(admission.start(caller, spec), call)

    @router.post("/batches", status_code=201)
    def start_batch(batch: Batch, caller: Who, call: Call) -> list[Queued]:
        jobs = admission.batch(caller, batch)
        call.state.subject = f"{len(jobs)} jobs from {jobs[0].id}"
        return [Queued(id=job.id, name=job.name, warnings=job.warnings) for job in jobs]

    @router.post("/jobs/lookup")
    def look_up_jobs(job_ids: Annotated[list[str], Body(max_length=500)], caller: Who) -> list[Job]:
        return visible_jobs(store, caller, job_ids)

    @router.post("/jobs/unfinished")
    def unfinished_jobs(job_ids: Annotated[list[Word], Body(max_length=10 * MAX_BATCH)], caller: Who) -> list[str]:
        """Those of these whole ids whose jobs have not ended."""
        found = store.unfinished(job_ids, caller.scope)
        return [job.id for job in store.get_all(found) if caller.sees_job(job)] if caller.repos else found

    @router.get("/jobs")
    def list_jobs(
        caller: Who,
        status: Annotated[list[Status] | None, Query()] = None,
        limit: PageSize = 50,
        before: Cursor = None,
    ) -> JobPage:
        jobs, cursor = store.page(status or [], limit, before, caller.scope)
        explain_waiting(store, jobs := list(filter(caller.sees_job, jobs)), configuration)
        return JobPage.of(jobs, cursor)

    @router.get("/jobs/{job_id}")
    def show_job(job_id: str, caller: Who) -> JobDetail:
        explain_waiting(store, [job := visible_job(store, caller, job_id)], configuration)
        return detail(store, job)

    @router.post("/jobs/{job_id}/cancel")
    def cancel_job(job_id: str, caller: Who, call: Call) -> Job:
        """A queued job ends at once. A running one is told to stop; its events say when it has."""
        job_id = visible_job(store, caller, job_id).id
        store.cancel(job_id)
        explain_waiting(store, [job := store.get(job_id)], configuration)
        return made(job, call)

    @router.post("/jobs/{job_id}/resume", status_code=201)
    def resume_job(job_id: str, caller: Who, call: Call, options: FollowUp | None = None) -> Job:
        """Start a new job on the same session and worktree. One whose runner is out of contact is given up first."""
        return made(admission.resume(caller, visible_job(store, caller, job_id), options or FollowUp()), call)

    @router.post("/jobs/{job_id}/children", status_code=201, dependencies=[AdminsOnly])
    def start_child(job_id: str, task: ChildSpec, caller: Who, call: Call) -> Job:
        """A job's runner calls this for its agent's delegate tool."""
        return made(admission.delegate(caller, visible_job(store, caller, job_id), task), call)

    @router.get("/jobs/{job_id}/events", response_class=EventSourceResponse)
    def job_events(
        job_id: str,
        caller: Who,
        follow: Annotated[bool, Query(description="Stay until the job ends.")] = True,
        last: Annotated[int | None, Query(ge=0, le=2**53, description="Start this many events back.")] = None,
        quiet: Annotated[bool, Query(description="Send only the closing `end` event.")] = False,
        attend: Annotated[bool, Query(description="Keep a job with full permissions alive.")] = False,
        last_event_id: Annotated[int | None, Header(ge=0, le=2**53)] = None,
    ) -> EventSourceResponse:
        """`progress` events, then an `end` event that holds the job."""
        job = visible_job(store, caller, job_id)
        attend = attend and caller.access != "viewer"

        def ping() -> ServerSentEvent:
            if attend:
                with suppress(*OUTAGES):
                    store.mark_attended(job.id, _PRESENCE_SECONDS)
            return ServerSentEvent(comment="ping")

        ping()
        events = stream_events(
            store,
            feed,
            job,
            log_of(home, job),
            after=last_event_id or 0,
            last=last if last_event_id is None else None,
            follow=follow,
            quiet=quiet,
        )
        seconds = _ATTENDED_PING_SECONDS if attend else _PING_SECONDS
        return EventSourceResponse(events, ping=seconds, ping_message_factory=ping, sep="\n")

    @router.post("/jobs/{job_id}/steer")
    def steer_job(job_id: str, message: Message, caller: Who) -> live_control.Receipt:
        """A steer that comes too late is refused, with the command to use instead."""
        return live_control.steer(store, visible_job(store, caller, job_id), message)

    @router.get("/requests")
    def list_requests(caller: Who) -> list[Request]:
        return live_control.open_requests(store, caller)

    @router.post("/requests/{request_id}/{response}")
    def respond(
        request_id: str,
        response: live_control.Response,
        caller: Who,
        message: Message | None = None,
        coding_jobs_job: Annotated[str | None, Header(description="Set by a caller that runs inside a job.")] = None,
    ) -> Request:
        return live_control.respond(store, caller, request_id, response, message or Message(), coding_jobs_job)

    @router.delete("/holds", dependencies=[AdminsOnly])
    def lift_holds() -> list[str]:
        """Let held jobs try again now. Returns the agents whose jobs were held."""
        return [hold.agent for hold in store.lift_holds()]

    @router.get("/status")
    def stack_status(caller: Who) -> StackStatus:
        """A member gets their own figures, and nothing about other users' accounts and channels."""
        holds = [
            describe_hold(hold)
            for hold in store.holds().values()
            if caller.is_admin or hold.credential.startswith(f"{caller.user}/")
        ]
        return StackStatus(
            version=__version__,
            jobs=store.counts(caller.scope),
            workers=shown_to(caller, store.workers()),
            today=store.usage_today(caller.scope),
            holds=[*holds, *filter(None, [configuration.pause(), configuration.pause_of(caller.user)])],
            notice_problems=delivery_problems(store) if caller.is_admin else [],
            config_problem=configuration.problem() if caller.is_admin else None,
        )

    return router
