"""One driver for each kind of agent. Nothing outside this package knows which agent runs."""

from collections.abc import Callable
from functools import partial

from coding_jobs.plan import COMMAND_DRIVER
from coding_jobs_worker.agents.acp import AcpDriver
from coding_jobs_worker.agents.claude_code import ClaudeCodeDriver
from coding_jobs_worker.agents.codex import CodexDriver
from coding_jobs_worker.agents.command import CommandDriver
from coding_jobs_worker.agents.driver import Assignment, Driver
from coding_jobs_worker.agents.gemini_setup import GeminiSetup
from coding_jobs_worker.agents.opencode_setup import OpenCodeSetup

_DRIVERS: dict[str, Callable[[Assignment], Driver]] = {
    "claude-code": ClaudeCodeDriver,
    "codex": CodexDriver,
    "opencode": partial(AcpDriver, OpenCodeSetup),
    "gemini": partial(AcpDriver, GeminiSetup),
    COMMAND_DRIVER: CommandDriver,
}


def driver_for(assignment: Assignment) -> Driver:
    return _DRIVERS[assignment.launch.driver](assignment)
