"""HTTP to the dispatcher, with the standard library only: every command pays for what this imports."""

import json
import os
import socket
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from functools import cached_property
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from pathlib import Path
from shutil import copyfileobj
from ssl import SSLCertVerificationError, SSLContext
from typing import Any
from urllib.parse import urlencode, urlsplit

from coding_jobs.errors import BY_CODE, CodingJobsError, Refused, Unreachable, WaitTimeout
from coding_jobs.home import Home
from coding_jobs.link import Link
lazy from coding_jobs.trust import tls_context

_SILENCE_SECONDS = 30.0  # the dispatcher pings a quiet stream more often than this
_ANSWER_SECONDS = 120.0  # the largest batch takes a fraction of this
_CONNECT_SECONDS = 5.0
_REQUEST_PATIENCE, _FIRST_REQUEST_PATIENCE_IN_A_FLEET = 10.0, 3.0
_STREAM_PATIENCE, _STREAM_PATIENCE_IN_A_FLEET = 30.0, 600.0
_BLOCK_BYTES = 2**18
# A cut network sends no word. Without these, TCP would wait for good, or retry minutes after the cut is mended.
_NOTICING = {"TCP_KEEPIDLE": 5, "TCP_KEEPALIVE": 5, "TCP_KEEPINTVL": 3, "TCP_KEEPCNT": 5, "TCP_USER_TIMEOUT": 20_000}
KEEPALIVE_OPTIONS = {getattr(socket, name): value for name, value in _NOTICING.items() if hasattr(socket, name)}
_FAILURES = (OSError, HTTPException, Unreachable)


class _UnixConnection(HTTPConnection):
    def __init__(self, path: str, timeout: float) -> None:
        super().__init__("localhost", timeout=timeout)
        self._path = path

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.connect(self._path)
        self.sock.settimeout(self.timeout)


def notice_cuts(connection: socket.socket) -> None:
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in KEEPALIVE_OPTIONS.items():
        connection.setsockopt(socket.IPPROTO_TCP, option, value)


def _error_in(response: HTTPResponse, log: object) -> CodingJobsError:
    try:
        error = json.load(response)["error"]
        return BY_CODE.get(error["code"], CodingJobsError)(error["message"])
    except ValueError, LookupError, TypeError:
        kind = Unreachable if response.status in (502, 503, 504) else CodingJobsError  # a proxy in front of it
        return kind(f"The dispatcher failed ({response.status}); the cause is in {log}.")


class Transport:
    """Every request of the API is safe to repeat, so a restart of the dispatcher or of Redis is waited out."""

    def __init__(self, home: Home, revive: Callable[[], None] | None = None, link: Link | None = None) -> None:
        """Without `revive` a request is tried once. `link` names another dispatcher than the machine's own."""
        self.home = home
        self.link = link or Link.of(home)
        self._address = urlsplit(self.link.url or "")
        self._revive = revive
        self.has_answered = False

    def request(self, method: str, path: str, body: object = None, query: Mapping[str, object] = {}) -> Any:
        """A body that is a Path is sent as that file's bytes, and bytes as they are."""
        return self._exchange(method, path, body, query, json.load)

    def download(self, path: str, file: Path) -> None:
        def keep(response: HTTPResponse) -> None:
            with file.open("wb") as sink:
                copyfileobj(response, sink)
            if response.length:
                raise HTTPException("the download was cut short")

        self._exchange("GET", path, None, {}, keep)

    def _exchange(
        self, method: str, path: str, body: object, query: Mapping[str, object], read: Callable[[HTTPResponse], Any]
    ) -> Any:
        is_doubtful = self.link.url and not self.has_answered
        give_up = time.monotonic() + (_FIRST_REQUEST_PATIENCE_IN_A_FLEET if is_doubtful else _REQUEST_PATIENCE)
        while True:
            try:
                with closing(self._connection(_ANSWER_SECONDS)) as connection:
                    return read(self._send(connection, method, path, body, query))
            except _FAILURES as failure:
                if not self._revive or time.monotonic() > give_up:
                    raise self._unreachable(failure) from None
                self._revive()
                time.sleep(0.1 if self.link.url else 0.02)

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
                patience = _STREAM_PATIENCE_IN_A_FLEET if self.link.url else _STREAM_PATIENCE
                if self.link.url and not self.has_answered:
                    patience = _FIRST_REQUEST_PATIENCE_IN_A_FLEET
                if time.monotonic() - last_contact > patience:
                    raise self._unreachable(failure) from None
            time.sleep(0.1)

    @cached_property
    def _tls(self) -> SSLContext:
        return tls_context(self.home, self.link)

    def _connection(self, timeout: float) -> HTTPConnection:
        place, at_first = self._address.netloc, min(timeout, _CONNECT_SECONDS)
        connection: HTTPConnection = _UnixConnection(str(self.home.api_socket), timeout)
        if self._address.scheme == "https":
            connection = HTTPSConnection(place, timeout=at_first, context=self._tls, blocksize=_BLOCK_BYTES)
        elif place:
            connection = HTTPConnection(place, timeout=at_first, blocksize=_BLOCK_BYTES)
        try:
            connection.connect()
        except SSLCertVerificationError as error:
            raise Refused(
                f"The certificate of {self.link.url} is not trusted ({error.verify_message}); use a token from "
                "`coding-jobs token create` there, or name its authority in SSL_CERT_FILE."
            ) from None
        connection.sock.settimeout(timeout)
        if place:
            notice_cuts(connection.sock)
        return connection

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
        url = f"{self._address.path}/api/v1{path}?{parameters}"
        headers = {"Authorization": f"Bearer {self.link.token or self.home.secret('api-token')}", **headers}
        with suppress(BrokenPipeError, ConnectionResetError):  # a refusal can come before the body is through
            if isinstance(body, Path):
                with body.open("rb") as file:
                    connection.request(method, url, file, {**headers, "Content-Length": str(body.stat().st_size)})
            elif isinstance(body, bytes):
                connection.request(method, url, body, headers)
            else:
                encoded = None if body is None else json.dumps(body).encode()
                connection.request(method, url, encoded, {**headers, "Content-Type": "application/json"})
        response = connection.getresponse()
        if response.status >= 300:
            raise _error_in(
                response, f"its log, at {self.link.url}" if self.link.url else self.home.state / "dispatcher.log"
            )
        self.has_answered = True
        return response

    def _unreachable(self, failure: Exception) -> Unreachable:
        if isinstance(failure, Unreachable):
            return failure
        if self.link.url:
            fix = "check that it runs and can be reached, or go back to this machine's own with `coding-jobs leave`"
            return Unreachable(f"The dispatcher at {self.link.url} does not answer ({failure}); {fix}.")
        return Unreachable(f"The dispatcher does not answer ({failure}); run `coding-jobs up`, then try again.")


def _time_left(deadline: float | None) -> float:
    if deadline is None:
        return _SILENCE_SECONDS
    left = deadline - time.monotonic()
    if left <= 0:
        raise WaitTimeout("The time to wait ran out; the job goes on.")
    return min(left, _SILENCE_SECONDS)
