"""Linux only: sockets that listen inside a job's network namespace and are served from outside it."""

import ctypes
import fcntl
import os
import socket
import threading
import warnings

_NS_GET_USERNS = 0xB701
_IP_FREEBIND = 15  # the namespace's loopback device may not be up yet
_libc = ctypes.CDLL(None)


def listen_inside(pid: int, ports: list[int]) -> list[socket.socket]:
    """One socket for each port, or none if the process has gone."""
    ours, theirs = socket.socketpair()
    with ours:
        # Only a process with a single thread can enter a user namespace. The child makes system calls and no more.
        with theirs, warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            child = os.fork()
            if child == 0:
                try:
                    listeners = _enter_and_listen(pid, ports)
                    socket.send_fds(theirs, [b"."], [listener.fileno() for listener in listeners])
                finally:
                    os._exit(0)
        descriptors = socket.recv_fds(ours, 1, len(ports))[1]
    threading.Thread(target=os.waitpid, args=(child, 0), daemon=True).start()  # its exit takes a millisecond or two
    return [socket.socket(fileno=descriptor) for descriptor in descriptors]


def _enter_and_listen(pid: int, ports: list[int]) -> list[socket.socket]:
    network = os.open(f"/proc/{pid}/ns/net", os.O_RDONLY)
    if _libc.setns(fcntl.ioctl(network, _NS_GET_USERNS), 0) or _libc.setns(network, 0):
        raise OSError("setns failed")
    listeners = [socket.socket() for _ in ports]
    for listener, port in zip(listeners, ports, strict=True):
        listener.setsockopt(socket.SOL_IP, _IP_FREEBIND, 1)
        listener.bind(("127.0.0.1", port))
        listener.listen(128)
    return listeners
