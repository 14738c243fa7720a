"""What a caller asks for in a schedule, and what is stored about one."""

import re
from datetime import datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, Field

from coding_jobs.models import OPERATOR
from coding_jobs.spec import JobSpec
from coding_jobs.validation import AnyCase, Duration, Strict

RunStatus = Literal["starting", "unfinished", "succeeded", "failed", "cancelled", "refused"]


def _name(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,63}", name):
        raise ValueError("use up to 64 letters, digits, dots, dashes and underscores, starting with a letter or digit")
    return name


class Place(Strict):
    """The options that are resolved anew for each run. Paths are absolute."""

    repo: str | None = None
    base: str | None = Field(None, description="Any ref.")
    root: list[str] = Field([], description="NAME=PATH")
    dirty: bool = False


class ScheduleSpec(Strict):
    """It takes one of `cron`, `every` and `at`."""

    name: Annotated[str, AfterValidator(_name), AnyCase]
    cron: str | None = Field(None, max_length=1000)
    every: Duration | None = None
    at: str | None = Field(None, max_length=100)
    tz: str | None = Field(None, max_length=100, description="Default: the dispatcher's zone.")
    job: JobSpec = Field(description="The job as it would be started now.")
    place: Place = Place()


class Timing(BaseModel):
    cron: str | None = None
    every: int | None = None  # seconds, counted from the schedule's creation
    at: datetime | None = None
    tz: str
    created_at: datetime


class Run(BaseModel):
    key: str  # of its job, so that submitting it again starts nothing
    due_at: datetime
    status: RunStatus = "starting"
    job_ids: list[str] = []  # several for a best-of
    error: str | None = None

    @property
    def is_open(self) -> bool:
        return self.status in ("starting", "unfinished")


class Schedule(Timing):
    id: str  # differs from that of a removed schedule with the same name
    name: str
    owner: str = OPERATOR
    repo_names: list[list[str]] = []  # for each root, what a token's patterns are matched against
    state: Literal["active", "paused", "finished"] = "active"
    task: str
    repo: str
    follows: str
    origin: str | None = None
    notify: list[str] | None = None
    warnings: list[str] = []
    next_run_at: datetime | None
    runs: list[Run] = []  # the latest ones, newest first
    failures: int = 0  # in a row
    skipped: int = 0  # due times that passed while a run was unfinished

    @property
    def key(self) -> str:
        return f"{self.owner}:{self.name}"

    @property
    def open_run(self) -> Run | None:
        return self.runs[0] if self.runs and self.runs[0].is_open else None
