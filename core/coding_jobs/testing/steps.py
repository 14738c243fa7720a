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


@dataclass
class Hold:
    """Keep the agent waiting until `release` is set, then go on with the next step."""

    reached: threading.Event = field(default_factory=threading.Event)
    release: threading.Event = field(default_factory=threading.Event)


Reply = Say | Run | Write | Call
Step = Reply | Fail | Hold

INPUT_TOKENS, OUTPUT_TOKENS = 1000, 100  # what every reply claims to have cost
