"""A job's states. Apart from the models, so that a client can use them without loading those."""

from typing import Literal

Status = Literal["queued", "running", "waiting", "succeeded", "failed", "cancelled", "timed_out", "orphaned"]
ENDINGS = frozenset({"succeeded", "failed", "cancelled", "timed_out", "orphaned"})
UNFINISHED: tuple[Status, ...] = ("running", "waiting", "queued")
