"""What the scripted model can do. One script works for every agent."""

import threading
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Say:
    """Answer with text, which ends the turn."""

    text: str


@dataclass
class Run:
    """Run a shell command."""

    command: str


@dataclass
class Write:
    """Create a file with the agent's own editing tool. A relative path is in the agent's working directory."""

    path: str
    content: str


@dataclass
class Ask:
    """Ask the user a question with the agent's own tool for that."""

    question: str
    options: tuple[str, ...] = ("Yes", "No")


@dataclass
class Call:
    """Call any tool by the name that this agent knows it by."""

    tool: str
    arguments: dict[str, Any] = field(default_factory=dict)
    namespace: str | None = None


@dataclass
class Fail:
    """Answer with an HTTP error, this many times."""

    status: int
    error: dict[str, Any] = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict)
    times: int = 1_000_000


def usage_limit(resets_at: float | None = None, times: int = 1_000_000) -> Fail:
    """A subscription's limit, in every vendor's spelling at once. Without a time, a plain 429."""
    if resets_at is None:
        return Fail(429, {"type": "rate_limit_error"}, {"x-should-retry": "false"}, times)
    reset = str(int(resets_at))
    headers = {
        "anthropic-ratelimit-unified-status": "rejected",
        "anthropic-ratelimit-unified-reset": reset,
        "anthropic-ratelimit-unified-representative-claim": "five_hour",
        "x-codex-primary-used-percent": "100",
        "x-codex-primary-window-minutes": "300",
        "x-codex-primary-reset-at": reset,
        "x-should-retry": "false",
    }
    return Fail(429, {"type": "usage_limit_reached", "resets_at": int(reset)}, headers, times)


@dataclass
class Hold:
    """Keep the agent waiting until `release` is set, then go on with the next step."""

    reached: threading.Event = field(default_factory=threading.Event)
    release: threading.Event = field(default_factory=threading.Event)


Reply = Say | Run | Write | Ask | Call
Step = Reply | Fail | Hold

INPUT_TOKENS, OUTPUT_TOKENS = 1000, 100  # what every reply claims to have cost
