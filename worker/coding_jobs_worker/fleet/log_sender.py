"""Copies a job's journal to the dispatcher, which has no other way to the events that Redis has dropped."""

import threading
import time

from pydantic_core import to_json

from coding_jobs.errors import CodingJobsError, Full, Unreachable
from coding_jobs.journal import read_events
from coding_jobs.transport import Transport
from coding_jobs_worker.recorder import Recorder

_BACKLOG = 30  # fewer than Redis keeps of an ended job, so that a lost machine takes no event with it
_MOST_BYTES = 2_000_000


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
        """Raises Unreachable or Full. If the dispatcher refuses the log, the job goes on without it."""
        with self._one_at_a_time:
            accepted = self._recorder.shipped
            try:
                while self._sent < accepted:
                    lines, last = self._next_part(accepted)
                    self._transport.request("POST", f"/jobs/{self._job_id}/log", lines)
                    self._sent = last
            except Unreachable, Full:
                raise
            except CodingJobsError, OSError:
                time.sleep(1)

    def _next_part(self, accepted: int) -> tuple[bytes, int]:
        lines = bytearray()
        for entry in read_events(self._journal, self._sent, accepted + 1):
            lines += to_json(entry) + b"\n"
            if len(lines) > _MOST_BYTES:
                return bytes(lines), entry["seq"]
        return bytes(lines), accepted

    def _send_forever(self) -> None:
        while self._recorder.wait_for_backlog(self._sent, _BACKLOG):
            try:
                self.catch_up()
            except Unreachable, Full:
                time.sleep(0.3)
            time.sleep(0.05)
