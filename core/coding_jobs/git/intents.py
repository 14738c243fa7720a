"""A step on disk is recorded before it begins and struck off after it, so that the next command can finish or undo it.

The record is a file that is locked while the step is under way. One that is there and not locked was interrupted.
"""

import fcntl
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any, Literal

from coding_jobs.git import held_locks, inherited_by_git
from coding_jobs.home import Home

Step = Literal[
    "folder",  # a worktree's folder is made or removed
    "files",  # its files are changed to those of another commit
    "commit",  # its index and refs are written
    "setup",
    "verify",
    "scratch",  # a worktree that is only for checks is in use
    "merge",  # target branches and their checkouts move
]


class Intent:
    def __init__(self, home: Home, subject: str, step: Step) -> None:
        self.subject = subject
        self.path = home.intents / f"{subject}.{step}"

    @classmethod
    def all(cls, home: Home, step: Step) -> list[Intent]:
        return [cls(home, path.stem, step) for path in home.intents.glob(f"*.{step}")]

    @contextmanager
    def recorded(self, details: object = None) -> Iterator[None]:
        """Around the step. After an exception the record stays, as after a kill."""
        if self._is_ours():
            yield
            return
        with self._locked(wait=True) as file:
            assert file
            if details is not None:
                file.truncate(0)
                file.write(json.dumps(details).encode() + b"\n")
                file.flush()
                os.fsync(file.fileno())
            yield
            self.path.unlink()

    def recover(self, action: Callable[[Any], object], wait: bool = True, strike_off: bool = True) -> None:
        """Calls `action` with the step's details if it was interrupted. They are None if it got no further than those.

        With `wait`, a step that is under way may end first. Without, it is left alone.
        """
        if not self.path.exists() or self._is_ours():
            return
        with self._locked(wait, create=False) as file:
            if file:
                text = file.read()
                action(json.loads(text) if text.endswith(b"\n") else None)
                if strike_off:
                    self.path.unlink(missing_ok=True)

    @property
    def is_of_a_task(self) -> bool:
        """Not of a spare, nor of a scratch worktree's own folder."""
        return self.subject.startswith("wt_")

    def was_interrupted(self) -> bool:
        with self._locked(wait=False, create=False) as file:
            return bool(file)

    def _is_ours(self) -> bool:
        try:
            return any(os.path.samestat(os.fstat(lock), self.path.stat()) for lock in held_locks.get())
        except FileNotFoundError:
            return False

    @contextmanager
    def _locked(self, wait: bool, create: bool = True) -> Iterator[IO[bytes] | None]:
        while True:
            try:
                descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT * create, 0o600)
            except FileNotFoundError:
                if create:
                    raise
                break
            with open(descriptor, "r+b") as file, inherited_by_git(descriptor):
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB * (not wait))
                except BlockingIOError:
                    break
                try:
                    if os.fstat(descriptor).st_nlink:  # else it was struck off while we waited
                        yield file
                        return
                finally:
                    fcntl.flock(file, fcntl.LOCK_UN)  # closing is not enough if a git has left a helper running
        yield None


def forget_intents(home: Home, subject: str) -> None:
    for path in home.intents.glob(f"{subject}.*"):
        path.unlink(missing_ok=True)
