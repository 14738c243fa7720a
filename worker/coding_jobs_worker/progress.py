"""What drivers and the runner report about a job, redacted and cut to size."""

import time
from collections.abc import Mapping
from typing import Protocol

from coding_jobs.models import Attempt, Blocked, EventKind, Job, Usage
from coding_jobs.states import Status
from coding_jobs.text import one_line, shorten
from coding_jobs_worker.redaction import Redactor

MAX_EVENT_CHARACTERS = 32_000
_MAX_OUTPUT_BYTES = 2**31
_MOST_DENIALS = 50
# Programs read these, and they hold only our own words, one of which a passed variable may happen to equal.
_OUR_DATA = ("status", "phase", "stream", "id", "order", "request_id", "session_id")


class Sink(Protocol):
    bytes_written: int

    def emit(self, kind: EventKind, text: str, data: Mapping[str, object], changes: Mapping[str, object]) -> None: ...


class Progress:
    def __init__(self, job: Job, recorder: Sink, redact: Redactor) -> None:
        self.job = job
        self.redact = redact
        self._recorder = recorder
        self._output_is_cut = False
        self.running_commands: set[str] = set()
        self.last_sign_of_life = self.last_event = time.monotonic()

    def say(self, kind: EventKind, text: str, data: Mapping[str, object] = {}, **changes: object) -> None:
        """Record an event, and with it set fields of the job."""
        self.last_sign_of_life = self.last_event = time.monotonic()
        data = {name: value if name in _OUR_DATA else self.redact.throughout(value) for name, value in data.items()}
        if "output" in changes:
            changes["output"] = self.redact.throughout(changes["output"])
        for name in changes.keys() & Job.model_fields.keys():
            setattr(self.job, name, changes[name])
        self._recorder.emit(kind, shorten(self.redact(text), MAX_EVENT_CHARACTERS), data, changes)

    def brief(self, text: str, width: int) -> str:
        """An agent's text on one line, redacted before it is cut."""
        return one_line(self.redact(text), width)

    def alive(self) -> None:
        self.last_sign_of_life = time.monotonic()

    def output(self, text: str, data: Mapping[str, object] = {}, **changes: object) -> None:
        if self._recorder.bytes_written < _MAX_OUTPUT_BYTES:
            self.say("output", text, data, **changes)
        elif not self._output_is_cut:
            self._output_is_cut = True
            self.say("note", "The log has reached 2 GiB, so further output is not kept.")

    def phase(self, name: str) -> None:
        self.say("phase", "", {"phase": name}, phase=name)

    def warn(self, text: str) -> None:
        self.say("note", text, warnings=[*self.job.warnings, self.redact(text)])

    def session(self, session_id: str) -> None:
        self.say("session", f"session {session_id}", {"session_id": session_id}, session_id=session_id)

    def prompt_delivered(self) -> None:
        if not self.job.prompt_delivered:
            self.say("session", "", {"prompt_delivered": True}, prompt_delivered=True)

    def set_status(self, status: Status, text: str, data: Mapping[str, object] = {}, **changes: object) -> None:
        if (name := self.redact(self.job.name)) != self.job.name:  # it comes from the prompt, and notices repeat it
            changes["name"] = name
        self.say("status", text, {"status": status, **data}, status=status, **changes)

    def attempts_with(self, **changes: object) -> list[Attempt]:
        *earlier, attempt = self.job.attempts
        return [*earlier, attempt.model_copy(update=changes)]

    def usage(self, so_far: Usage, **changes: object) -> None:
        """The total of this attempt."""
        if so_far != self.job.attempts[-1].usage:
            self.say("usage", "", dict(so_far), attempts=self.attempts_with(usage=so_far), **changes)

    def denied(self, what: str, blocked: Blocked | None = None) -> None:
        what, known = self.brief(what, 400), self.job.blocked
        is_new = blocked and blocked not in known and self.brief(blocked.entry, 400) == blocked.entry
        opening = {"blocked": [*known, blocked][:_MOST_DENIALS]} if is_new else {}
        listed = self.job.denied if what in self.job.denied else [*self.job.denied, what]
        self.say("denied", f"denied: {what}", {}, denied=listed[:_MOST_DENIALS], **opening)
