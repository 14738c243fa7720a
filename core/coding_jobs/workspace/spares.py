"""The spare worktrees on this machine's disk.

A spare has a record from before its first file until after its last. Whoever builds, takes or removes it locks that
record. A second file says that it is ready, so one that is neither ready nor locked was left half done.
"""

import fcntl
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import psutil
from pydantic import BaseModel, ValidationError

from coding_jobs.disk import remove_folder
from coding_jobs.git.removal import discard
from coding_jobs.home import Home
from coding_jobs.models import Job
from coding_jobs.settings import Settings
from coding_jobs.workspace.workspace import Workspace

PREFIX = "sp_"
_LIFETIME = 86400


class Spare(BaseModel):
    id: str  # also the name of its folder, for good
    job: Job  # a stand-in, whose workspace it is
    fit: str  # equal for the jobs that may take it
    environment: str  # equal for the jobs whose setup would have found the same tools and variables
    made_at: float

    @property
    def group(self) -> tuple[str, ...]:
        return group_of(self.job)

    @property
    def has_expired(self) -> bool:
        """Also at a restart, which may have been a power cut before its files had reached the disk."""
        return self.made_at < max(time.time() - _LIFETIME, psutil.boot_time())


class Contents(BaseModel):
    """What one root of a spare held when it was finished."""

    git_settings: str
    outputs: list[str]  # how it differs from its commit
    included: dict[str, str]  # the fingerprints of the .worktreeinclude files that setup saw


class Ready(BaseModel):
    roots: list[Contents]
    is_set_up: bool
    seconds: float  # that checkout and setup took


def group_of(job: Job) -> tuple[str, ...]:
    """The setting `spares` counts those of one group."""
    return (job.owner, *(root.git_dir for root in job.roots))


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class Spares:
    def __init__(self, home: Home) -> None:
        self._home = home

    def _file(self, spare_id: str, kind: str = "json") -> Path:
        return self._home.spares / f"{spare_id}.{kind}"

    def all(self) -> list[Spare]:
        """Oldest first."""
        found = []
        for record in self._home.spares.iterdir() if self._home.spares.exists() else []:
            with suppress(FileNotFoundError, ValidationError):
                found += [Spare.model_validate_json(record.read_bytes())] if record.suffix == ".json" else []
        return sorted(found, key=lambda spare: spare.made_at)

    def ready(self, spare: Spare) -> Ready | None:
        with suppress(FileNotFoundError, ValidationError):
            return Ready.model_validate_json(self._file(spare.id, "ready").read_bytes())
        return None

    def workspace(self, spare: Spare) -> Workspace:
        return Workspace(self._home, spare.job, os.environ)

    def begin(self, spare: Spare) -> IO[str]:
        """Record a new spare. It is the caller's until the file is closed."""
        record = self._file(spare.id, "new").open("w")
        fcntl.flock(record, fcntl.LOCK_EX)
        print(spare.model_dump_json(), file=record, flush=True)
        os.fsync(record.fileno())
        self._file(spare.id, "new").rename(self._file(spare.id))
        return record

    def describe(self, spare: Spare, ready: Ready) -> None:
        self._file(spare.id, "draft").write_text(ready.model_dump_json())

    def offer(self, spare: Spare) -> bool:
        """Once no process is left in it. False if it was never described, and so is not finished."""
        with suppress(FileNotFoundError):
            self._file(spare.id, "draft").rename(self._file(spare.id, "ready"))
            return True
        return False

    def withdraw(self, spare: Spare) -> None:
        """Before any change to it."""
        self._file(spare.id, "ready").unlink(missing_ok=True)

    @contextmanager
    def holding(self, spare: Spare) -> Iterator[bool]:
        """False if another process has it, or it is gone."""
        try:
            record = self._file(spare.id).open()
        except FileNotFoundError:
            yield False
            return
        with record:
            is_ours = False
            with suppress(BlockingIOError):
                fcntl.flock(record, fcntl.LOCK_EX | fcntl.LOCK_NB)
                is_ours = self._file(spare.id).exists()
            yield is_ours

    def hand_over(self, spare: Spare, worktree_id: str) -> None:
        """In one step it stops being a spare and becomes that worktree's folder. No power cut may undo that."""
        self._file(spare.id).rename(self._home.places / worktree_id)
        _sync(self._home.spares)

    def remove(self, spare: Spare) -> None:
        """The caller holds it."""
        self.withdraw(spare)
        discard(self.workspace(spare))
        remove_folder(self._home.scratch / spare.id)
        for kind in ("draft", "json"):
            self._file(spare.id, kind).unlink(missing_ok=True)

    def remove_if_ready(self, spare: Spare) -> bool:
        with self.holding(spare) as is_ours:
            if is_ours and self.ready(spare):
                self.remove(spare)
                return True
        return False

    def is_abandoned(self, spare: Spare) -> bool:
        if self.ready(spare):
            return False
        with self.holding(spare) as is_ours:
            return is_ours and not self.ready(spare)

    def is_disk_low(self, settings: Settings) -> bool:
        """Spares give way well before jobs are held."""
        return shutil.disk_usage(self._home.worktrees).free < 2 * settings.min_free_bytes

    def unwanted(self, settings: Settings, making_room_in: tuple[str, ...] = ()) -> list[Spare]:
        unwanted, kept = [], [making_room_in]
        for spare in reversed(self.all()):
            is_spoilt = spare.has_expired or self.is_abandoned(spare)
            if is_spoilt or kept.count(spare.group) >= settings.spares or self.is_disk_low(settings):
                unwanted.append(spare)
            else:
                kept.append(spare.group)
        return unwanted

    def is_wanted(self, new: Spare, settings: Settings) -> bool:
        """It takes a free place, or else the oldest one's if no other would fit its jobs."""
        if not settings.spares or self.is_disk_low(settings):
            return False
        unwanted = self.unwanted(settings)
        others = [spare for spare in self.all() if spare.group == new.group and spare not in unwanted]
        return len(others) < settings.spares or all(spare.fit != new.fit for spare in others)
