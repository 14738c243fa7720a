"""Tokens, and the record of what their users did."""

import re
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from coding_jobs.validation import AnyCase, Strict

ACTIONS_KEPT = 100_000
Access = Literal["admin", "member", "viewer"]
USER_PATTERN = r"^[a-z0-9][a-z0-9_.@-]{0,63}$"
UserName = Annotated[str, Field(pattern=USER_PATTERN), AnyCase]


class Grant(Strict):
    user: UserName
    access: Annotated[Access, AnyCase] = "member"
    repos: list[Annotated[str, Field(min_length=1, max_length=500)]] = Field(
        [],
        max_length=100,
        description="Shell patterns for a repository's URL, path or folder name. None: any of one's own.",
    )


class Token(Grant):
    id: str  # its hash; the token itself is stored nowhere
    created_at: str


class Action(BaseModel):
    at: str
    user: str
    token: str  # the start of its id
    action: str
    subject: str | None = None  # what it made or named
    status: int


def is_user_name(text: str) -> bool:
    return bool(re.fullmatch(USER_PATTERN, text))
