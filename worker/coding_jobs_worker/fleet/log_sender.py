"""Copies a job's journal to the dispatcher, which has no other way to the events that Redis has dropped."""

import threading
import time
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from pydantic_core import to_json

from coding_jobs.errors import CodingJobsError, Unreachable
from coding_jobs.journal import read_journal
from coding_jobs.transport import Transport
from coding_jobs_worker.recorder import Recorder

_BACKLOG = 30  # fewer than Redis keeps of an ended job, so that a lost machine takes no event with it
_MOST_BYTES = 8_000_000


class LogSender:
    """It sends only what Redis has accepted: the events of a runner that has lost its job are not the job's."""

    def __init__(self, transport: Transport, job_id: str, recorder: Recorder) -> None:
        self._transport = transport
        self._job_id = job_id
        self._recorder = recorder
        self._journal = transport.home.job_log(job_id)
        self._sent = 0
        self._one_at_a_time = threading.Lock()
        threading.Thread(target=self._send_forever, daemon=True).start()

    def catch_up(self) -> None:
        """Raises Unreachable. If the dispatcher refuses the log, the job goes on without it."""
        with self._one_at_a_time:
            accepted, part = self._recorder.shipped, self._journal.with_suffix(".part")
            try:
                while self._sent < accepted:
                    last = self._write_next(part, accepted)
                    self._transport.request("POST", f"/jobs/{self._job_id}/log", part)
                    self._sent = last
            except Unreachable:
                raise
            except (CodingJobsError, OSError):
                time.sleep(1)
            finally:
                part.unlink(missing_ok=True)

    def _write_next(self, part: Path, accepted: int) -> int:
        with part.open("wb") as file:
            for entry in takewhile(lambda entry: entry["seq"] <= accepted, read_journal(self._journal, self._sent)):
                entry.pop("changes", None)
                file.write(to_json(entry) + b"\n")
                if file.tell() > _MOST_BYTES:
                    return int(entry["seq"])
        return accepted

    def _send_forever(self) -> None:
        while self._recorder.wait_until_shipped(self._sent + _BACKLOG):
            with suppress(Unreachable):
                self.catch_up()
            time.sleep(0.05)
