"""Connecting to Redis, running our scripts, and the encoding of what is stored."""

import json
import time
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

import redis
from pydantic_core import to_json

from coding_jobs.errors import Refused
from coding_jobs.models import FORMAT_VERSION

LONGEST_BLOCK = 5.0
# redis-py's own socket timeout would cut a blocking read short.
CLIENT_OPTIONS: dict[str, Any] = {
    "protocol": 2,
    "decode_responses": True,
    "socket_timeout": LONGEST_BLOCK + 10,
    "max_connections": 10_000,
    "driver_info": None,
}
# Failures that pass: Redis is away, still loading, or out of memory or disk.
OUTAGES = (redis.RedisError, OSError)

_SOURCES = {file.name.removesuffix(".lua"): file.read_text() for file in (files(__package__) / "lua").iterdir()}
_SHARED = "".join(_SOURCES.pop(name) for name in ("outbox", "job_notices", "prelude"))

StreamEntries = list[tuple[str, dict[str, str]]]


def encode(value: object) -> str:
    return to_json(value).decode()


def encode_fields(fields: Mapping[str, object]) -> str:
    """Values are encoded here, not in Lua, whose JSON library turns [] into {}."""
    return encode({name: encode(value) for name, value in fields.items()})


def decode_events(entries: StreamEntries) -> list[dict[str, Any]]:
    return [{"seq": int(entry_id.partition("-")[0]), **json.loads(fields["e"])} for entry_id, fields in entries]


class Connection:
    def __init__(self, url: str) -> None:
        self.redis: Any = redis.Redis.from_url(url, **CLIENT_OPTIONS)
        self._scripts = {name: self.redis.register_script(_SHARED + source) for name, source in _SOURCES.items()}

    def _run(self, script: str, *args: str | float) -> Any:
        return self._scripts[script](args=args)

    def open_connections(self, count: int) -> None:
        pool = self.redis.connection_pool
        for connection in [pool.get_connection() for _ in range(count)]:
            pool.release(connection)

    def wait_until_up(self) -> None:
        """The services start side by side. Redis also refuses commands while it loads its data."""
        while True:
            try:
                self.redis.ping()
                return self._check_format()
            except (redis.ConnectionError, redis.TimeoutError):
                time.sleep(0.02)

    def _check_format(self) -> None:
        self.redis.setnx("cj:format", FORMAT_VERSION)
        stored = int(self.redis.get("cj:format"))
        if stored > FORMAT_VERSION:
            raise Refused(f"The stored jobs have format {stored}, which this version cannot read; upgrade coding-jobs.")
