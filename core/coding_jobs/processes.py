"""A process is known by its pid and start time, since pids are used again."""

import time
from contextlib import suppress
from typing import NamedTuple

import psutil


def _started(process: psutil.Process) -> float:
    # Counted from boot, because on Linux the date of a start moves whenever the clock is set.
    return round(process.create_time() - psutil.boot_time(), 2)


class ProcessId(NamedTuple):
    pid: int
    started: float

    @classmethod
    def of(cls, pid: int) -> ProcessId:
        return cls(pid, _started(psutil.Process(pid)))

    def find(self) -> psutil.Process | None:
        with suppress(psutil.Error):
            process = psutil.Process(self.pid)
            if abs(_started(process) - self.started) < 0.05 and process.status() != psutil.STATUS_ZOMBIE:
                return process
        return None

    def end(self, grace: float = 10) -> None:
        """TERM, then KILL if it is still there after `grace` seconds."""
        deadline = time.monotonic() + grace
        with suppress(psutil.NoSuchProcess):
            if process := self.find():
                process.terminate()
                process.resume()
            while process := self.find():
                if time.monotonic() > deadline:
                    process.kill()
                time.sleep(0.005)
