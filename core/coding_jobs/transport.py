"""HTTP to the dispatcher, with the standard library only: every command pays for what this imports."""

import json
import os
import socket
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPResponse
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from coding_jobs.errors import BY_CODE, CodingJobsError, Unreachable, WaitTimeout
from coding_jobs.home import Home

_SILENCE_SECONDS = 30.0  # the dispatcher pings a quiet stream more often than this
_ANSWER_SECONDS = 120.0  # the largest batch takes a fraction of this
_REQUEST_PATIENCE = 10.0
_STREAM_PATIENCE = 30.0
_FAILURES = (OSError, HTTPException, Unreachable)


class _UnixConnection(HTTPConnection):
    def __init__(self, path: str, timeout: float) -> None:
        super().__init__("localhost", timeout=timeout)
        self._path = path

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.connect(self._path)
        self.sock.settimeout(self.timeout)


def _error_in(response: HTTPResponse, log: Path) -> CodingJobsError:
    if response.getheader("content-type") != "application/json":
        return CodingJobsError(f"The dispatcher failed ({response.status}); the cause is in {log}.")
    error = json.load(response)["error"]
    return BY_CODE.get(error["code"], CodingJobsError)(error["message"])


class Transport:
    """Every request of the API is safe to repeat, so a restart of the dispatcher or of Redis is waited out."""

    def __init__(self, home: Home, revive: Callable[[], None] | None = None) -> None:
        self._home = home
        self._revive = revive
        self.has_answered = False

    def request(self, method: str, path: str, body: object = None, query: Mapping[str, object] = {}) -> Any:
        give_up = time.monotonic() + _REQUEST_PATIENCE
        while True:
            try:
                with closing(self._connection(_ANSWER_SECONDS)) as connection:
                    return json.load(self._send(connection, method, path, body, query))
            except _FAILURES as failure:
                if not self._revive or time.monotonic() > give_up:
                    raise self._unreachable(failure) from None
                self._revive()
                time.sleep(0.02)

    def stream(self, path: str, query: Mapping[str, object], deadline: float | None) -> Iterator[tuple[str, Any]]:
        """Server-sent events as (name, data), up to the one named `end`. A reconnection misses and repeats none."""
        headers: dict[str, str] = {}
        last_contact = time.monotonic()
        while True:
            try:
                with closing(self._connection(_time_left(deadline))) as connection:
                    fields: dict[str, str] = {}
                    for line in self._send(connection, "GET", path, None, query, headers):
                        last_contact = time.monotonic()
                        if line.strip():
                            name, _, value = line.decode().rstrip("\r\n").partition(": ")
                            fields[name] = value
                            continue
                        if "data" in fields:
                            yield fields["event"], json.loads(fields["data"])
                            if fields["event"] == "end":
                                return
                            headers["Last-Event-ID"] = fields["id"]
                        fields = {}
                        if deadline and connection.sock:
                            connection.sock.settimeout(_time_left(deadline))
            except _FAILURES as failure:
                _time_left(deadline)
                if time.monotonic() - last_contact > _STREAM_PATIENCE:
                    raise self._unreachable(failure) from None
            time.sleep(0.1)

    def _connection(self, timeout: float) -> HTTPConnection:
        return _UnixConnection(str(self._home.api_socket), timeout)

    def _send(
        self,
        connection: HTTPConnection,
        method: str,
        path: str,
        body: object,
        query: Mapping[str, object],
        headers: Mapping[str, str] = {},
    ) -> HTTPResponse:
        if job_id := os.environ.get("CODING_JOBS_JOB"):
            headers = {**headers, "Coding-Jobs-Job": job_id}
        parameters = urlencode({name: value for name, value in query.items() if value is not None}, doseq=True)
        connection.connect()
        connection.request(
            method,
            f"/api/v1{path}?{parameters}",
            None if body is None else json.dumps(body).encode(),
            {
                "Authorization": f"Bearer {self._home.secret('api-token')}",
                "Content-Type": "application/json",
                **headers,
            },
        )
        response = connection.getresponse()
        if response.status >= 400:
            raise _error_in(response, self._home.state / "dispatcher.log")
        self.has_answered = True
        return response

    def _unreachable(self, failure: Exception) -> Unreachable:
        if isinstance(failure, Unreachable):
            return failure
        return Unreachable(f"The dispatcher does not answer ({failure}); run `coding-jobs up`, then try again.")


def _time_left(deadline: float | None) -> float:
    if deadline is None:
        return _SILENCE_SECONDS
    left = deadline - time.monotonic()
    if left <= 0:
        raise WaitTimeout("The time to wait ran out; the job goes on.")
    return min(left, _SILENCE_SECONDS)
