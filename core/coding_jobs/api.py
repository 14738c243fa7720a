"""The dispatcher's API as methods. Jobs and events are plain JSON values here."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import quote

from coding_jobs.errors import NotFound
from coding_jobs.roles.files import repository_role_files
from coding_jobs.sources import RESOLVED_OPTIONS, Sources
from coding_jobs.states import ENDINGS
from coding_jobs.transport import Transport
lazy from coding_jobs.exchange.client import FleetApi
lazy from coding_jobs.trust import token_id

Json = dict[str, Any]
_PAGE, _IDS_IN_A_URL = 500, 200


def _is_text(value: str) -> bool:
    return value.encode(errors="ignore").decode() == value


def _message(text: str, **more: object) -> Json:
    return {"text": text, "request_id": os.urandom(12).hex(), **more}


def _job_path(job_id: str, collection: str = "jobs") -> str:
    if not job_id.strip().replace("_", "").isalnum():
        raise NotFound(f"{job_id[:60]!r} is not a job id; `coding-jobs list` shows the ids.")
    return f"/{collection}/{quote(job_id, errors='replace')}"


def _spec(options: Mapping[str, object]) -> Json:
    return {name: value for name, value in options.items() if name not in RESOLVED_OPTIONS and value is not None}


def _named(collection: str, name: str) -> str:
    if not name[:1].isalnum() or "/" in name:
        raise NotFound(f"None of the {collection} can be called {name[:64]!r}; list them to see their names.")
    return f"/{collection}/{quote(name, errors='replace')}"


class Api:
    def __init__(self, transport: Transport, report: Callable[[str], None] = lambda line: None) -> None:
        """`report` gets the progress of transfers."""
        self.transport = transport
        self.report = report
        self.acts_for: str | None = None  # an admin's jobs can be another user's

    @staticmethod
    def over(transport: Transport, report: Callable[[str], None] = lambda line: None) -> Api:
        """The kind that fits the dispatcher."""
        if transport.link.is_own_stack:
            return Api(transport, report)
        return FleetApi(transport, report)

    def _submitter(self, jobs: Sequence[tuple[Mapping[str, object], Sources | None]]) -> Json:
        """Role files go along also for a job that names no role, since its children may."""
        environment = {name: value for name, value in os.environ.items() if _is_text(name + value)}
        repos = {found.repo for _, sources in jobs if sources for found in sources.checkouts.values()}
        return {
            "environment": environment,
            "origin": environment.get("CODING_JOBS_ORIGIN") or None,
            "owner": self.acts_for,
            "request_id": os.urandom(12).hex(),
            "repo_roles": {path: text for repo in repos for path, text in repository_role_files(repo).items()},
        }

    def job_body(self, options: Mapping[str, object], sources: Sources, **more: object) -> Json:
        return {
            **_spec(options),
            "submitter": self._submitter([(options, sources)]) | {"sources": sources.described, **more},
        }

    def start(self, options: Mapping[str, object], sources: Sources, **submitter: object) -> Json:
        """With best_of, the first candidate, which names the others."""
        given = {name: value for name, value in submitter.items() if value is not None}
        return self._object("POST", "/jobs", self.job_body(options, sources, **given))

    def delegate(self, parent_id: str, task: Json) -> Json:
        return self._object("POST", f"{_job_path(parent_id)}/children", {**task, "request_id": os.urandom(12).hex()})

    def batch(self, jobs: Sequence[tuple[Mapping[str, object], Sources]]) -> list[Json]:
        """Each job's id, name and warnings."""
        submitter = self._submitter(jobs)
        entries = [{**_spec(options), "submitter": {"sources": sources.described}} for options, sources in jobs]
        return list(self.transport.request("POST", "/batches", {"jobs": entries, "submitter": submitter}))

    def look_up(self, job_ids: Sequence[str]) -> list[Json]:
        pages = (job_ids[start : start + _PAGE] for start in range(0, len(job_ids), _PAGE))
        return [job for page in pages for job in self.transport.request("POST", "/jobs/lookup", page)]

    def unfinished(self, job_ids: Sequence[str]) -> list[str]:
        return list(self.transport.request("POST", "/jobs/unfinished", job_ids))

    def worktree(self, named: str) -> Json:
        """The latest job in a worktree, which is named by its own id or by that of any of its jobs."""
        return self._object("GET", _job_path(named, "worktrees"))

    def worktrees(self, in_review: bool = False) -> Iterator[Json]:
        """The latest job of each, newest first."""
        return self._pages("/worktrees", {"in_review": in_review}, sys.maxsize)

    def worktrees_here(self) -> list[Json]:
        """The same for those on this machine's disk, however many others are on record."""
        ids = self.transport.home.worktree_ids()
        pages = ({"id": ids[start : start + _IDS_IN_A_URL]} for start in range(0, len(ids), _IDS_IN_A_URL))
        jobs = [job for query in pages for job in self._pages("/worktrees", query, sys.maxsize)]
        return sorted(jobs, key=lambda job: job["created_at"], reverse=True)

    def update_worktree(self, job: Json, **changes: object) -> Json:
        return self._object("PATCH", f"/worktrees/{job['worktree_id']}", {"job_id": job["id"], **changes})

    def forget_worktree(self, worktree_id: str) -> None:
        self.transport.request("DELETE", f"/worktrees/{worktree_id}")

    def resume(self, job_id: str, options: Mapping[str, object]) -> Json:
        body = {**_spec(options), "submitter": self._submitter([(options, None)])}
        return self._object("POST", f"{_job_path(job_id)}/resume", body)

    def move(self, job_id: str, worker: str) -> Json:
        return self._object("POST", f"{_job_path(job_id)}/move", {"to": worker})

    def checkpoint(self, job_id: str, deadline: float) -> None:
        """Has a job that runs elsewhere send its files as they are now."""
        asked = self._object("POST", f"{_job_path(job_id)}/checkpoint")
        for event in self.events(job_id, follow=True, last=100, deadline=deadline):
            if event["data"].get("order") == asked["id"]:
                return

    def show(self, job_id: str) -> Json:
        return self._object("GET", _job_path(job_id))

    def cancel(self, job_id: str) -> Json:
        """Ask for the job to stop. It has stopped once `wait` returns."""
        return self._object("POST", f"{_job_path(job_id)}/cancel")

    def steer(self, job_id: str, text: str) -> Json:
        return self._object("POST", f"{_job_path(job_id)}/steer", _message(text))

    def requests(self) -> list[Json]:
        return list(self.transport.request("GET", "/requests"))

    def open_request(self, request_id: str) -> Json | None:
        return next((request for request in self.requests() if request["id"] == request_id), None)

    def request_in(self, event: Json) -> Json | None:
        """The request that an event tells of, the job's own or a child's, if it is still open."""
        return self.open_request(request_id) if (request_id := event["data"].get("request_id")) else None

    def respond(self, named: str, response: str, text: str = "", always: bool = False) -> Json:
        """`response` is approve, deny or answer."""
        return self._object("POST", f"{_job_path(named, 'requests')}/{response}", _message(text, always=always))

    def lift_holds(self) -> list[str]:
        return list(self.transport.request("DELETE", "/holds"))

    def notices(self, origin: str | None = None, unread: bool = False) -> list[Json]:
        """Oldest first."""
        found: list[Json] = []
        query = {"origin": origin, "unread": unread, "limit": _PAGE}
        while True:
            page = self.transport.request("GET", "/notices", query=query)
            found += page["notices"]
            if not page["next"]:
                return found
            query["after"] = page["next"]

    def mark_read(self, notice_ids: list[str]) -> None:
        for start in range(0, len(notice_ids), _PAGE):
            self.transport.request("POST", "/notices/read", notice_ids[start : start + _PAGE])

    def notice_feed(self, origin: str) -> Iterator[Json]:
        """The origin's unread notices, then each new one, without end."""
        return (notice for _, notice in self.transport.stream("/notices/feed", {"origin": origin}, None))

    def add_schedule(self, schedule: Json, options: Mapping[str, object], sources: Sources) -> Json:
        return self._object("POST", "/schedules", {**schedule, "job": self.job_body(options, sources)})

    def schedules(self) -> list[Json]:
        return list(self.transport.request("GET", "/schedules"))

    def tell_schedule(self, name: str, action: str) -> Json:
        """`action` is pause or resume, which return the schedule, or run, which returns the job."""
        return self._object("POST", f"{_named('schedules', name)}/{action}", {"request_id": os.urandom(12).hex()})

    def remove_schedule(self, name: str) -> Json:
        return self._object("DELETE", _named("schedules", name))

    def me(self) -> Json:
        return self._object("GET", "/me")

    def workers(self) -> list[Json]:
        return list(self.transport.request("GET", "/workers"))

    def tell_worker(self, name: str, action: str, body: Json) -> Json:
        """`action` is drain or scale."""
        return self._object("POST", f"{_named('workers', name)}/{action}", body)

    def remove_worker(self, name: str) -> Json:
        return self._object("DELETE", _named("workers", name))

    def create_token(self, grant: Json) -> Json:
        return self._object("POST", "/tokens", grant)

    def tokens(self) -> list[Json]:
        return list(self.transport.request("GET", "/tokens"))

    def revoke_tokens(self, named: str) -> list[Json]:
        named = token_id(named.strip()) if named.strip().startswith("cjt_") else named  # a token must not be in a URL
        return list(self.transport.request("DELETE", _named("tokens", named)))

    def credentials(self, kind: str, shared: bool = False) -> list[Json]:
        """`kind` is secrets or logins."""
        return list(self.transport.request("GET", f"/{kind}", query={"shared": shared}))

    def put_credential(self, kind: str, name: str, body: Json, shared: bool = False) -> Json:
        return dict(self.transport.request("PUT", _named(kind, name), body, {"shared": shared}))

    def remove_credential(self, kind: str, name: str, shared: bool = False) -> Json:
        return dict(self.transport.request("DELETE", _named(kind, name), query={"shared": shared}))

    def actions(self, limit: int) -> Iterator[Json]:
        return self._pages("/actions", {}, limit, "actions")

    def sign_in_link(self, host: str | None, port: int | None) -> Json:
        return self._object("POST", "/sign-in-links", {"host": host, "port": port})

    def close_web_port(self) -> None:
        self.transport.request("DELETE", "/web-port")

    def status(self) -> Json:
        return self._object("GET", "/status")

    def jobs(self, statuses: Sequence[str] = (), limit: int = _PAGE) -> Iterator[Json]:
        return self._pages("/jobs", {"status": statuses}, limit)

    def _pages(self, path: str, query: Json, limit: int, field: str = "jobs") -> Iterator[Json]:
        cursor = None
        while limit > 0:
            page = self.transport.request("GET", path, query={**query, "limit": min(limit, _PAGE), "before": cursor})
            yield from page[field]
            limit -= len(page[field])
            if not (cursor := page["next"]):
                return

    def events(
        self, job_id: str, *, follow: bool, last: int | None = None, attend: bool = False, deadline: float | None = None
    ) -> Iterator[Json]:
        query = {"follow": follow, "last": last, "attend": attend}
        for name, event in self.transport.stream(f"{_job_path(job_id)}/events", query, deadline):
            if name != "end":
                yield event

    def wait(self, job: Json, deadline: float | None = None) -> Json:
        return job if job["status"] in ENDINGS else self.wait_for(job["id"], deadline)

    def wait_for(self, job_id: str, deadline: float | None = None) -> Json:
        *_, (_, ended) = self.transport.stream(f"{_job_path(job_id)}/events", {"quiet": True}, deadline)
        return dict(ended)

    def _object(self, method: str, path: str, body: object = None) -> Json:
        return dict(self.transport.request(method, path, body))
