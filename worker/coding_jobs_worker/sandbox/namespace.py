"""Linux only: sockets that belong to a job's network namespace and are used from outside it."""

import asyncio
import fcntl
import os
import socket
import threading
import warnings
from collections.abc import Callable

_NS_GET_USERNS = 0xB701
_IP_FREEBIND = 15  # the namespace's loopback device may not be up yet


def listen_inside(pid: int, ports: list[int]) -> list[socket.socket]:
    """One socket for each port, or none if the process has gone."""
    return _made_inside(pid, lambda: list(map(_listen, ports)), len(ports))


async def connect_inside(pid: int, address: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    for connection in _made_inside(pid, lambda: [socket.socket(family)], 1):
        connection.setblocking(False)
        await asyncio.get_running_loop().sock_connect(connection, (address, port))
        return connection
    raise ConnectionError("the sandbox is gone")


def _made_inside(pid: int, make: Callable[[], list[socket.socket]], count: int) -> list[socket.socket]:
    ours, theirs = socket.socketpair()
    with ours:
        # Only a process with a single thread can enter a user namespace. The child makes system calls and no more.
        with theirs, warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            child = os.fork()
            if child == 0:
                try:
                    _enter_network_of(pid)
                    made = make()
                    socket.send_fds(theirs, [b"."], [each.fileno() for each in made])
                finally:
                    os._exit(0)
        descriptors = socket.recv_fds(ours, 1, count)[1]
    threading.Thread(target=os.waitpid, args=(child, 0), daemon=True).start()  # its exit takes a millisecond or two
    return [socket.socket(fileno=descriptor) for descriptor in descriptors]


def _enter_network_of(pid: int) -> None:
    network = os.open(f"/proc/{pid}/ns/net", os.O_RDONLY)
    os.setns(fcntl.ioctl(network, _NS_GET_USERNS))
    os.setns(network)


def _listen(port: int) -> socket.socket:
    listener = socket.socket()
    listener.setsockopt(socket.SOL_IP, _IP_FREEBIND, 1)
    listener.bind(("127.0.0.1", port))
    listener.listen(128)
    return listener
