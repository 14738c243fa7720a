"""Connecting to Redis, running our scripts, and the encoding of what is stored."""

import json
import os
import socket
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib.resources import files
from typing import Any

import redis
from pydantic_core import to_json

from coding_jobs.errors import BadInput, Refused
from coding_jobs.models import FORMAT_VERSION
from coding_jobs.tls import UNUSED_CHECKS, client_context

LONGEST_BLOCK = 5.0
_QUIET_SECONDS = 5
_NAME_THE_COPY = "copy it there, or name your copy in CODING_JOBS_REDIS_URL"
# A cut network sends no word, so without these a connection would wait for many minutes.
NOTICING_A_CUT: dict[str, Any] = {"socket_connect_timeout": 3, "socket_timeout": LONGEST_BLOCK + 10}
# redis-py's own socket timeout would cut a blocking read short.
CLIENT_OPTIONS: dict[str, Any] = {
    "protocol": 2,
    "decode_responses": True,
    **NOTICING_A_CUT,
    "max_connections": 10_000,
    "driver_info": None,
}
# Failures that pass: Redis is away, still loading, or out of memory or disk.
OUTAGES = (redis.RedisError, OSError)

_SOURCES = {file.name.removesuffix(".lua"): file.read_text() for file in (files(__package__) / "lua").iterdir()}
_SHARED = "".join(_SOURCES.pop(name) for name in ("outbox", "job_notices", "prelude"))

StreamEntries = list[tuple[str, dict[str, str]]]


def index_key(name: str, owner: str | None) -> str:
    """Each index is kept for everyone, and again for each owner."""
    return f"cj:of:{owner}:{name}" if owner else f"cj:{name}"


def patiently[Value](call: Callable[[], Value]) -> Value:
    """Waits out an outage, however long. `call` must be safe to repeat."""
    while True:
        with suppress(*OUTAGES):
            return call()
        time.sleep(0.2)


def encode(value: object) -> str:
    return to_json(value).decode()


def encode_fields(fields: Mapping[str, object]) -> str:
    """Values are encoded here, not in Lua, whose JSON library turns [] into {}."""
    return encode({name: encode(value) for name, value in fields.items()})


def decode_events(entries: StreamEntries) -> list[dict[str, Any]]:
    return [{"seq": int(entry_id.partition("-")[0]), **json.loads(fields["e"])} for entry_id, fields in entries]


class TlsConnection(redis.SSLConnection):
    def _wrap_socket_with_ssl(self, sock: socket.socket) -> Any:
        """With no host name checked, only the given certificate may pass. redis-py would add all authorities."""
        if self.check_hostname or not self.ca_certs or self.certfile:
            self.ssl_exclude_verify_flags = [UNUSED_CHECKS]
            return super()._wrap_socket_with_ssl(sock)  # type: ignore[no-untyped-call]
        context = client_context(self.ca_certs)
        context.check_hostname = False
        return context.wrap_socket(sock)


class Connection:
    def __init__(self, url: str, **options: Any) -> None:
        try:
            self.redis: Any = redis.Redis.from_url(url, **CLIENT_OPTIONS | options)
        except ValueError:
            raise BadInput(
                "CODING_JOBS_REDIS_URL is not usable; write it like rediss://:PASSWORD@host:6379/0."
            ) from None
        for name, path in self.redis.connection_pool.connection_kwargs.items():
            if name in ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile") and not os.path.exists(path):
                raise Refused(f"Redis needs {path}, which is not on this machine; {_NAME_THE_COPY}.")
        if url.startswith("rediss:"):
            self.redis.connection_pool.connection_class = TlsConnection
        self._scripts = {name: self.redis.register_script(_SHARED + source) for name, source in _SOURCES.items()}

    def _run(self, script: str, *args: str | float) -> Any:
        return self._scripts[script](args=args)

    def _reads(self) -> Any:
        """Several in one go. No transaction, since a Redis whose memory is full refuses all that is in one."""
        return self.redis.pipeline(transaction=False)

    def open_connections(self, count: int) -> None:
        pool = self.redis.connection_pool
        for connection in [pool.get_connection() for _ in range(count)]:
            pool.release(connection)

    def wait_until_up(self) -> None:
        """The services start side by side. Redis also refuses commands while it loads its data."""
        complain_at, pause = time.monotonic() + _QUIET_SECONDS, 0.02
        while True:
            try:
                return self.check_format()
            except redis.AuthenticationError:
                raise Refused("Redis refuses the password; check CODING_JOBS_REDIS_URL.") from None
            except (redis.ConnectionError, redis.TimeoutError) as error:
                if "CERTIFICATE_VERIFY_FAILED" in str(error):
                    fix = "name its authority with ?ssl_ca_certs=FILE in CODING_JOBS_REDIS_URL"
                    raise Refused(f"The certificate of Redis is not trusted; {fix}.") from None
                if time.monotonic() > complain_at:
                    print(f"Waiting for Redis: {error}", file=sys.stderr, flush=True)
                    complain_at, pause = complain_at + 12 * _QUIET_SECONDS, 0.5
                time.sleep(pause)

    def check_format(self) -> None:
        stored = self.redis.get("cj:format")
        if stored is None:
            self.redis.setnx("cj:format", FORMAT_VERSION)
        elif int(stored) > FORMAT_VERSION:
            raise Refused(f"The stored jobs have format {stored}, which this version cannot read; upgrade coding-jobs.")
