"""The worker's end of the zygote."""

import socket
import subprocess
import sys
import threading


class Zygote:
    def __init__(self, worker: str) -> None:
        self._worker = worker
        self._lock = threading.Lock()
        self._start()

    def launch(self, job_id: str, journal: int) -> None:
        """The open journal travels along, and its lock with it."""
        with self._lock:
            if self._process.poll() is not None:
                self._socket.close()
                self._start()
            socket.send_fds(self._socket, [job_id.encode()], [journal])

    def _start(self) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            argv = [sys.executable, "-P", "-m", "coding_jobs_worker.zygote", self._worker]
            self._process = subprocess.Popen(argv, stdin=theirs.fileno(), cwd="/", process_group=0)
