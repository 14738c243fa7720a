"""The dispatcher's API as methods. Jobs and events are plain JSON values here."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from coding_jobs.checkout import Checkout, inspect_checkout
from coding_jobs.errors import BadInput, NotFound
from coding_jobs.roles.files import repository_role_files
from coding_jobs.states import ENDINGS
from coding_jobs.transport import Transport

Json = dict[str, Any]
_PAGE = 500


def _is_text(value: str) -> bool:
    return value.encode(errors="ignore").decode() == value


def _body(options: Mapping[str, object], **submitter: object) -> Json:
    environment = {name: value for name, value in os.environ.items() if _is_text(name + value)}
    given = {name: value for name, value in options.items() if value is not None}
    return {**given, "submitter": {"environment": environment, "request_id": os.urandom(12).hex(), **submitter}}


def _message(text: str, **more: object) -> Json:
    return {"text": text, "request_id": os.urandom(12).hex(), **more}


def _job_path(job_id: str, collection: str = "jobs") -> str:
    if not job_id.strip().replace("_", "").isalnum():
        raise NotFound(f"{job_id[:60]!r} is not a job id; `coding-jobs list` shows the ids.")
    return f"/{collection}/{quote(job_id, errors='replace')}"


def find_checkout(options: Mapping[str, Any]) -> Checkout | None:
    """The repository and commit that the options name. A session of ours brings its own, so it needs none."""
    try:
        return inspect_checkout(Path(options.get("repo") or ".").expanduser().resolve(), options.get("base"))
    except FileNotFoundError:
        raise BadInput("The current folder no longer exists; change into a repository, or pass --repo.") from None
    except BadInput:
        if options.get("session_id") and not options.get("repo") and not options.get("base"):
            return None
        raise


class Api:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def start(self, options: Mapping[str, object], checkout: Checkout | None, attended: bool = False) -> Json:
        body = _body(options, attended=attended)
        if checkout:
            body |= {"repo": str(checkout.repo), "base": checkout.base}
            body["submitter"] |= {
                "git_dir": str(checkout.git_dir),
                "folder": checkout.folder,
                "repo_settings": checkout.settings_text(),
                "repo_roles": repository_role_files(checkout.repo) if options.get("role") else {},
            }
        return self._object("POST", "/jobs", body)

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

    def respond(self, named: str, response: str, text: str = "", always: bool = False) -> Json:
        """`response` is approve, deny or answer."""
        return self._object("POST", f"{_job_path(named, 'requests')}/{response}", _message(text, always=always))

    def lift_holds(self) -> list[str]:
        return list(self._transport.request("DELETE", "/holds"))

    def status(self) -> Json:
        return self._object("GET", "/status")

    def jobs(self, statuses: Sequence[str] = (), limit: int = _PAGE) -> Iterator[Json]:
        cursor = None
        while limit > 0:
            query = {"status": statuses, "limit": min(limit, _PAGE), "before": cursor}
            page = self._transport.request("GET", "/jobs", query=query)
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
        if job["status"] in ENDINGS:
            return job
        *_, (_, ended) = self._transport.stream(f"{_job_path(job['id'])}/events", {"quiet": True}, deadline)
        return dict(ended)

    def _object(self, method: str, path: str, body: object = None) -> Json:
        return dict(self._transport.request(method, path, body))
