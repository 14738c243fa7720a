"""The dispatcher's API as methods. Jobs and events are plain JSON values here."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import quote

from coding_jobs.errors import NotFound
from coding_jobs.roles.files import repository_role_files
from coding_jobs.sources import RESOLVED_OPTIONS, Sources
from coding_jobs.states import ENDINGS
from coding_jobs.transport import Transport

Json = dict[str, Any]
_PAGE = 500


def _is_text(value: str) -> bool:
    return value.encode(errors="ignore").decode() == value


def _body(options: Mapping[str, object], **submitter: object) -> Json:
    environment = {name: value for name, value in os.environ.items() if _is_text(name + value)}
    given = {name: value for name, value in options.items() if value is not None}
    submitter = {"origin": environment.get("CODING_JOBS_ORIGIN") or None, **submitter}
    return {**given, "submitter": {"environment": environment, "request_id": os.urandom(12).hex(), **submitter}}


def _message(text: str, **more: object) -> Json:
    return {"text": text, "request_id": os.urandom(12).hex(), **more}


def _job_path(job_id: str, collection: str = "jobs") -> str:
    if not job_id.strip().replace("_", "").isalnum():
        raise NotFound(f"{job_id[:60]!r} is not a job id; `coding-jobs list` shows the ids.")
    return f"/{collection}/{quote(job_id, errors='replace')}"


def _spec(options: Mapping[str, object]) -> Json:
    return {name: value for name, value in options.items() if name not in RESOLVED_OPTIONS and value is not None}


def _role_files(jobs: Sequence[tuple[Mapping[str, object], Sources]]) -> dict[str, str]:
    """Also for a job that names no role, since its children may."""
    repos = {found.repo for _, sources in jobs for found in sources.checkouts.values()}
    return {path: text for repo in repos for path, text in repository_role_files(repo).items()}


def _job_body(options: Mapping[str, object], sources: Sources, **submitter: object) -> Json:
    return _body(_spec(options), sources=sources.described, repo_roles=_role_files([(options, sources)]), **submitter)


def _schedule_path(name: str) -> str:
    if not name[:1].isalnum() or "/" in name:
        raise NotFound(f"{name[:64]!r} is not a schedule's name; `coding-jobs schedule list` shows the names.")
    return f"/schedules/{quote(name, errors='replace')}"


class Api:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def start(self, options: Mapping[str, object], sources: Sources, **submitter: object) -> Json:
        """With best_of, the first candidate, which names the others."""
        given = {name: value for name, value in submitter.items() if value is not None}
        return self._object("POST", "/jobs", _job_body(options, sources, **given))

    def delegate(self, parent_id: str, task: Json) -> Json:
        return self._object("POST", f"{_job_path(parent_id)}/children", {**task, "request_id": os.urandom(12).hex()})

    def batch(self, jobs: Sequence[tuple[Mapping[str, object], Sources]]) -> list[Json]:
        """Each job's id, name and warnings."""
        entries = [{**_spec(options), "submitter": {"sources": sources.described}} for options, sources in jobs]
        return list(self._transport.request("POST", "/batches", _body({"jobs": entries}, repo_roles=_role_files(jobs))))

    def look_up(self, job_ids: Sequence[str]) -> list[Json]:
        pages = (job_ids[start : start + _PAGE] for start in range(0, len(job_ids), _PAGE))
        return [job for page in pages for job in self._transport.request("POST", "/jobs/lookup", page)]

    def unfinished(self, job_ids: Sequence[str]) -> list[str]:
        return list(self._transport.request("POST", "/jobs/unfinished", job_ids))

    def worktree(self, named: str) -> Json:
        """The latest job in a worktree, which is named by its own id or by that of any of its jobs."""
        return self._object("GET", _job_path(named, "worktrees"))

    def worktrees(self, in_review: bool = False) -> Iterator[Json]:
        """The latest job of each, newest first."""
        return self._pages("/worktrees", {"in_review": in_review}, sys.maxsize)

    def update_worktree(self, job: Json, **changes: object) -> Json:
        return self._object("PATCH", f"/worktrees/{job['worktree_id']}", {"job_id": job["id"], **changes})

    def forget_worktree(self, worktree_id: str) -> None:
        self._transport.request("DELETE", f"/worktrees/{worktree_id}")

    def resume(self, job_id: str, options: Mapping[str, object]) -> Json:
        return self._object("POST", f"{_job_path(job_id)}/resume", _body(options))

    def show(self, job_id: str) -> Json:
        return self._object("GET", _job_path(job_id))

    def cancel(self, job_id: str) -> Json:
        """Ask for the job to stop. It has stopped once `wait` returns."""
        return self._object("POST", f"{_job_path(job_id)}/cancel")

    def steer(self, job_id: str, text: str) -> Json:
        return self._object("POST", f"{_job_path(job_id)}/steer", _message(text))

    def requests(self) -> list[Json]:
        return list(self._transport.request("GET", "/requests"))

    def open_request(self, request_id: str) -> Json | None:
        return next((request for request in self.requests() if request["id"] == request_id), None)

    def request_in(self, event: Json) -> Json | None:
        """The request that an event tells of, the job's own or a child's, if it is still open."""
        return self.open_request(request_id) if (request_id := event["data"].get("request_id")) else None

    def respond(self, named: str, response: str, text: str = "", always: bool = False) -> Json:
        """`response` is approve, deny or answer."""
        return self._object("POST", f"{_job_path(named, 'requests')}/{response}", _message(text, always=always))

    def lift_holds(self) -> list[str]:
        return list(self._transport.request("DELETE", "/holds"))

    def notices(self, origin: str | None = None, unread: bool = False) -> list[Json]:
        """Oldest first."""
        found: list[Json] = []
        query = {"origin": origin, "unread": unread, "limit": _PAGE}
        while True:
            page = self._transport.request("GET", "/notices", query=query)
            found += page["notices"]
            if not page["next"]:
                return found
            query["after"] = page["next"]

    def mark_read(self, notice_ids: list[str]) -> None:
        for start in range(0, len(notice_ids), _PAGE):
            self._transport.request("POST", "/notices/read", notice_ids[start : start + _PAGE])

    def notice_feed(self, origin: str) -> Iterator[Json]:
        """The origin's unread notices, then each new one, without end."""
        return (notice for _, notice in self._transport.stream("/notices/feed", {"origin": origin}, None))

    def add_schedule(self, schedule: Json, options: Mapping[str, object], sources: Sources) -> Json:
        return self._object("POST", "/schedules", {**schedule, "job": _job_body(options, sources)})

    def schedules(self) -> list[Json]:
        return list(self._transport.request("GET", "/schedules"))

    def tell_schedule(self, name: str, action: str) -> Json:
        """`action` is pause or resume, which return the schedule, or run, which returns the job."""
        return self._object("POST", f"{_schedule_path(name)}/{action}", {"request_id": os.urandom(12).hex()})

    def remove_schedule(self, name: str) -> Json:
        return self._object("DELETE", _schedule_path(name))

    def status(self) -> Json:
        return self._object("GET", "/status")

    def jobs(self, statuses: Sequence[str] = (), limit: int = _PAGE) -> Iterator[Json]:
        return self._pages("/jobs", {"status": statuses}, limit)

    def _pages(self, path: str, query: Json, limit: int) -> Iterator[Json]:
        cursor = None
        while limit > 0:
            page = self._transport.request("GET", path, query={**query, "limit": min(limit, _PAGE), "before": cursor})
            yield from page["jobs"]
            limit -= len(page["jobs"])
            if not (cursor := page["next"]):
                return

    def events(
        self, job_id: str, *, follow: bool, last: int | None = None, attend: bool = False, deadline: float | None = None
    ) -> Iterator[Json]:
        query = {"follow": follow, "last": last, "attend": attend}
        for name, event in self._transport.stream(f"{_job_path(job_id)}/events", query, deadline):
            if name != "end":
                yield event

    def wait(self, job: Json, deadline: float | None = None) -> Json:
        return job if job["status"] in ENDINGS else self.wait_for(job["id"], deadline)

    def wait_for(self, job_id: str, deadline: float | None = None) -> Json:
        *_, (_, ended) = self._transport.stream(f"{_job_path(job_id)}/events", {"quiet": True}, deadline)
        return dict(ended)

    def _object(self, method: str, path: str, body: object = None) -> Json:
        return dict(self._transport.request(method, path, body))
