"""A range of ports for each running job, so that the servers of jobs without a network of their own do not collide."""

import fcntl
import os
import socket
from contextlib import suppress

from coding_jobs.home import Home

PORT_VARIABLES = ("CODING_JOBS_PORT", "CODING_JOBS_PORT_RANGE")
_FIRST, _LAST, _SIZE = 20_000, 28_000, 10


def _is_free(port: int) -> bool:
    with socket.socket() as probe, suppress(OSError):
        probe.bind(("127.0.0.1", port))
        return True
    return False


def reserve_ports(home: Home) -> dict[str, str]:
    """The variables that name the range. It is ours until this process ends."""
    table = os.open(home.state / "ports.lock", os.O_RDWR | os.O_CREAT, 0o600)
    for first in range(_FIRST, _LAST, _SIZE):
        with suppress(OSError):
            fcntl.lockf(table, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, first)
            if all(map(_is_free, range(first, first + _SIZE))):
                return dict(zip(PORT_VARIABLES, [str(first), f"{first}-{first + _SIZE - 1}"], strict=True))
            fcntl.lockf(table, fcntl.LOCK_UN, 1, first)
    return {}
