"""What the dispatcher has a worker do in a checkout, since it opens none itself."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from coding_jobs.validation import Strict, Word

MAX_PATCH_BYTES = 64_000_000


class Action(Strict):
    """What a user does to results. The options are those of `coding-jobs merge`."""

    action: Literal["merge", "resolve", "verify", "remove", "restore", "gc"]
    ids: list[Word] = Field([], max_length=100, description="Jobs or worktrees; none for gc.")
    into: Word | None = None
    squash: bool = True
    verify: bool = True
    hooks: bool = True
    message: str | None = Field(None, max_length=20_000, description="Of the commit, for one result.")
    keep: bool = False
    commits: list[Word] = Field(
        [], max_length=1000, description="Those that were shown. Refused if a result has moved."
    )
    yes: bool = Field(False, description="Also land a job that failed, or that deletes most files.")


class Query(BaseModel):
    action: Literal["diff", "review", "measure"]
    ids: list[str]


class Locate(Strict):
    """A checkout that a new job is to start from. The options are those of `coding-jobs start`."""

    action: Literal["locate"] = "locate"
    repo: str = Field(pattern=r"^[/~]", max_length=4096, description="Its path on the worker's machine.")
    base: str | None = Field(None, max_length=1000)
    branch: Word | None = None
    target: Word | None = None
    dirty: bool = False


class Errand(BaseModel):
    key: str  # of its report in Redis
    user: str
    task: Action | Query | Locate = Field(discriminator="action")


class Outcome(BaseModel):
    said: list[str] = []
    error: str | None = None
    code: str | None = Field(None, description="The kind of error, as in the API's own.")
    can_resolve: bool = Field(False, description="The job's agent may be able to clear what blocked the merge.")
    landing_first: list[str] = Field([], description="The results that resolve would merge before it asks the agent.")
    needs_yes: bool = False
    job_id: str | None = Field(None, description="The job that is resolving it.")
    value: Any = None
