"""Writes an attempt's events to the journal at once, and ships them to Redis in order whenever it is there."""

import os
import threading
import time
from collections import deque
from collections.abc import Mapping
from pathlib import Path

from pydantic_core import to_json

from coding_jobs.journal import Entry, drop_torn_line, read_journal
from coding_jobs.models import EventKind, now
from coding_jobs.states import ENDINGS
from coding_jobs.store import OUTAGES, Claim, Store

# Beyond these, followers read from the journal, so memory stays flat while Redis is slow or away.
_MOST_PENDING, _MOST_PENDING_CHARACTERS = 100, 200_000
_BURST_PAUSE = 0.02
_RETRY_PAUSE = 0.2


class Recorder:
    def __init__(self, store: Store, claim: Claim, path: Path, descriptor: int) -> None:
        self._store = store
        self._claim = claim
        self._path = path
        self._descriptor = descriptor
        self._changed = threading.Condition()
        self._pending: deque[tuple[int, str]] = deque(maxlen=_MOST_PENDING)
        self._pending_changes: dict[str, object] = {}
        self.seq = self.shipped = claim.events[-1]["seq"]
        self._skipped = 0  # the last event that Redis never got
        self.bytes_written = 0
        self.lost_the_job = False
        self.has_ended = False
        self._reconcile()
        threading.Thread(target=self._ship_forever, daemon=True).start()

    def emit(
        self, kind: EventKind, text: str, data: Mapping[str, object] = {}, changes: Mapping[str, object] = {}
    ) -> None:
        """`changes` are fields of the job; they are stored in one step with the event."""
        with self._changed:
            entry = {"seq": self.seq + 1, "at": now(), "kind": kind, "text": text, "data": data}
            self._write({**entry, "changes": changes} if changes else entry)
            self._enqueue(entry, changes)

    def flush(self, seconds: float | None) -> bool:
        """False if Redis stayed away. The journal has it all, and the worker ships it later."""
        with self._changed:
            return self._changed.wait_for(lambda: self.shipped == self.seq or self.lost_the_job, seconds)

    def wait_for_backlog(self, after: int, count: int) -> bool:
        """Until Redis is `count` events past `after`, or lacks one of those. False if the job is lost."""
        with self._changed:
            self._changed.wait_for(lambda: self.shipped >= after + count or self._skipped > after or self.lost_the_job)
            return not self.lost_the_job

    def _reconcile(self) -> None:
        """Give the journal the events that only Redis has, and Redis those that a dead runner only journaled."""
        drop_torn_line(self._path)
        journaled = 0
        for entry in read_journal(self._path, after=self._claim.events[0]["seq"] - 1):
            journaled = entry["seq"]
            if journaled > self.shipped:
                with self._changed:
                    if self._pending_changes.pop("suspension", None):  # the job has gone on since
                        self.has_ended = False
                        self._pending_changes["status"] = "running"
                    self._enqueue(entry, entry.pop("changes", {}))
        for event in self._claim.events:
            if event["seq"] > journaled:
                self._write(event)

    def _write(self, entry: Entry) -> None:
        line = to_json(entry) + b"\n"
        try:
            written = os.write(self._descriptor, line)
        except OSError:  # a full disk must not stop the job from reporting how it ended
            return
        if written < len(line):
            drop_torn_line(self._path)
        self.bytes_written += written

    def _enqueue(self, entry: Entry, changes: Mapping[str, object]) -> None:
        self.seq = entry.pop("seq")
        self._pending.append((self.seq, to_json(entry).decode()))
        while len(self._pending) > 1 and sum(len(event) for _, event in self._pending) > _MOST_PENDING_CHARACTERS:
            self._pending.popleft()
        self._pending_changes |= changes
        self.has_ended = self.has_ended or changes.get("status") in ENDINGS or "suspension" in changes
        self._changed.notify_all()

    def _ship_forever(self) -> None:
        while not self.lost_the_job:
            with self._changed:
                self._changed.wait_for(lambda: self._pending)
                events, changes = list(self._pending), dict(self._pending_changes)
            try:
                accepted = self._store.record(self._claim.job.id, self._claim.token, events, changes)
            except OUTAGES:
                time.sleep(_RETRY_PAUSE)
                continue
            with self._changed:
                if accepted:
                    self._skipped = events[0][0] - 1 if events[0][0] > self.shipped + 1 else self._skipped
                    self.shipped = events[-1][0]
                self.lost_the_job = not accepted
                while self._pending and self._pending[0][0] <= self.shipped:
                    self._pending.popleft()
                for name, value in changes.items():
                    if self._pending_changes[name] is value:
                        del self._pending_changes[name]
                self._changed.notify_all()
            if len(events) > 4 and not self.has_ended:
                time.sleep(_BURST_PAUSE)  # every write to Redis is synced to disk, so a flood goes in few of them
