"""Linux only: has the servers in a sandbox's own network answer on the machine's loopback too."""

import asyncio
import re
import socket
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, suppress
from functools import partial
from ipaddress import ip_address
from pathlib import Path

from coding_jobs.trust import COOKIE_PREFIX
from coding_jobs_worker.sandbox.namespace import connect_inside
from coding_jobs_worker.sandbox.proxy import copy_stream

_LOOK_SECONDS, _MOST_PORTS, _LISTENING = 0.1, 50, "0A"
# Browsers send a host's cookies to all its ports, and the server here is the agent's.
_OUR_COOKIE = re.compile(rf"{COOKIE_PREFIX}\w*=[^;\s]*".encode())


def _listening(pid: int) -> Iterator[tuple[str, int]]:
    """Each with an address at which it answers."""
    for table in ("tcp", "tcp6"):
        with suppress(OSError):
            for line in Path(f"/proc/{pid}/net/{table}").read_text().splitlines()[1:]:
                _, place, _, state, *_ = line.split()
                digits, port = place.split(":")
                words = [bytes.fromhex(digits[at : at + 8])[::-1] for at in range(0, len(digits), 8)]
                address = ip_address(b"".join(words))
                if state == _LISTENING:
                    yield str(address + address.is_unspecified if table == "tcp6" else address), int(port, 16)


async def _pass_on(
    pid: int, address: str, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    async def upload(to: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            while chunk := await reader.read(2**16):
                to.write(_OUR_COOKIE.sub(lambda found: b"x=".ljust(len(found[0]), b"x"), chunk))
                await to.drain()
            to.write_eof()

    with closing(writer), suppress(OSError, asyncio.CancelledError):
        answer, to_server = await asyncio.open_connection(sock=await connect_inside(pid, address, port))
        with closing(to_server):
            sending = asyncio.ensure_future(upload(to_server))
            await copy_stream(answer, writer)
            sending.cancel()


def _listen_near(port: int) -> socket.socket:
    """At that port if nothing on the machine has it, under either address of localhost."""
    with suppress(OSError):
        with suppress(OSError), socket.create_connection(("localhost", port), timeout=0.2):
            port = 0
        return socket.create_server(("127.0.0.1", port))
    return socket.create_server(("127.0.0.1", 0))


async def publish_ports(pid: int, ours: Collection[int], say: Callable[[str], None]) -> None:
    """Until it is cancelled. `pid` is a process in the sandbox, and `ours` are the ports that we serve there."""
    servers: dict[int, asyncio.Server] = {}
    try:
        while True:
            for address, port in _listening(pid):
                if port not in ours and port not in servers and len(servers) < _MOST_PORTS:
                    listener = _listen_near(port)
                    servers[port] = await asyncio.start_server(partial(_pass_on, pid, address, port), sock=listener)
                    say(f"Port {port} is at http://localhost:{listener.getsockname()[1]}")
            await asyncio.sleep(_LOOK_SECONDS)
    finally:
        for server in servers.values():
            server.close()
