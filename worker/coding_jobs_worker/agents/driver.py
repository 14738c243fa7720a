"""What a driver is given, and what it must be able to do."""

import asyncio
from collections.abc import Coroutine
from typing import Any, Protocol

from coding_jobs.agents import CLIS
from coding_jobs.hosts import HostRule
from coding_jobs.models import EventKind, Usage
from coding_jobs.plan import Plan
from coding_jobs.text import shorten
from coding_jobs_worker.agent_process import AgentProcess
from coding_jobs_worker.agents.users_files import UsersFiles
from coding_jobs_worker.answer import Answer
from coding_jobs_worker.control import Control
from coding_jobs_worker.inbox import Prompt
from coding_jobs_worker.included_secrets import LoginWatch, secrets_among
from coding_jobs_worker.progress import Progress
from coding_jobs_worker.sandbox import Command, JobSandbox
from coding_jobs_worker.sandbox.proxy import Blocked
from coding_jobs_worker.verdict import Verdict, failure

_TOOL_OUTPUT_CHARACTERS = 2000


class AgentError(Exception):
    """The agent refused something that we cannot do without."""


class Driver(Protocol):
    takes_messages: bool  # False: one prompt and no more, and stderr is the driver's to read

    def command(self) -> Command: ...

    async def open(self, process: AgentProcess) -> None:
        """Start, resume or fork the session, and report its id."""

    def expand(self, prompt: Prompt) -> Prompt:
        """If its first word names one of the user's commands or skills."""

    async def turn(self, prompt: Prompt) -> Verdict:
        """Send a message, and return once the agent is idle and every steer is either delivered or not taken."""

    def steer(self, prompt: Prompt) -> None:
        """Get a message into the running turn if that is possible. One that is not delivered opens the next turn."""

    def interrupt(self) -> bool:
        """Ask the agent to stop, so that `turn` returns. False if there is no way to ask."""

    def finish(self) -> None:
        """Before its input is closed."""


class Assignment:
    """One run of the agent's process."""

    def __init__(self, plan: Plan, progress: Progress, sandbox: JobSandbox, control: Control, message: str) -> None:
        self.plan = plan
        self.launch = plan.launch
        self.job = progress.job
        self.progress = progress
        self.sandbox = sandbox
        self.files = sandbox.files
        self.users_files = UsersFiles(self.job, plan, self.files)
        self.control = control
        self.message = message
        self.tools_url: str | None = None  # of the job's own MCP server, if it has one
        self.last_message: str | None = None
        self._earlier_usage = self.job.attempts[-1].usage
        self._tasks: set[asyncio.Task[Any]] = set()
        progress.redact.add(secrets_among(self.launch.cli_settings))
        if self.launch.config_dir:
            login = self.launch.config_dir / CLIS[self.launch.driver].login_file
            progress.redact.newcomers = LoginWatch(login).newcomers

    def lose_session(self) -> None:
        """The job's own session cannot be continued, so the next one starts with a recap."""
        told = self.plan.recap or self.plan.message
        if self.message != told:
            self.message = told if self.message == self.plan.message else f"{told}\n\n{self.message}"
            self.progress.warn("The earlier session cannot be resumed, so a new one starts with a recap.")

    @property
    def is_typed(self) -> bool:
        """The message is the user's own prompt, and not an agent's or ours."""
        return self.message == self.job.prompt and not (self.job.parent_id and not self.job.resumed_from)

    async def may_fetch(self, urls: list[str]) -> Answer:
        """A page is held to the hosts that commands may reach."""
        hosts = list(map(HostRule.of_url, urls))
        if not self.sandbox.is_on:
            return await self.control.requests.approve(f"fetch {' '.join(urls)}")
        try:
            for host in filter(None, hosts):
                await self.sandbox.egress.require_allowed(host)
        except Blocked as refusal:
            return Answer(False, f"This job may not fetch that: {refusal}")
        return Answer(True) if hosts and all(hosts) else Answer(False, "Give each page as a whole http or https URL.")

    def server_failed(self, name: str) -> None:
        why = "; in the sandbox it may lack a file (readable) or a host (allowed_hosts)" * self.sandbox.is_on
        if (text := f"The MCP server {name} did not start{why}.") not in self.job.warnings:
            self.progress.warn(text)

    def trusts(self, names: list[str]) -> list[str]:
        """Hooks, allow rules and MCP servers that config.toml names. Under safe, none."""
        return names if self.files.may_write else []

    def allows(self, tool: str) -> bool:
        """Whether the job's role has this tool, by Claude Code's name for it."""
        return not self.plan.role or self.plan.role.allows(tool)

    def in_background(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        """For waiting on a person while the agent's output goes on being read."""
        task = asyncio.ensure_future(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def say(self, kind: EventKind, text: str, subagent: str | None = None, **data: object) -> None:
        """A step of the agent, or of one of its own subagents."""
        if subagent:
            text, data = f"[{self.progress.brief(subagent, 40)}] {text}", {**data, "subagent": subagent}
        elif kind == "message":
            self.last_message = text
        self.progress.say(kind, text, data)

    def tool_output(self, text: str, subagent: str | None = None, **data: object) -> None:
        text = self.progress.redact(text.rstrip())
        self.sandbox.spot_blocks(shorten(text, 200_000))
        if text:
            self.say("output", shorten(text, _TOOL_OUTPUT_CHARACTERS), subagent, **data)

    def report_usage(self, of_this_run: Usage) -> None:
        self.progress.usage(self._earlier_usage + of_this_run)
        self.check_budget()

    def check_budget(self) -> None:
        job = self.job
        if job.max_tokens and job.spent.tokens > job.max_tokens:
            self.control.stop(self.over_budget(f"{job.max_tokens:,} tokens (--max-tokens)"))
        elif job.max_cost and (job.spent.cost_usd or 0) > job.max_cost:
            self.control.stop(self.over_budget(f"${job.max_cost:g} (--max-cost)"))

    def over_budget(self, budget: str) -> Verdict:
        return failure("budget", f"The job has used up its {budget}; `coding-jobs resume {self.job.id}` gives it more.")

    def relative(self, path: object) -> str:
        return str(path).removeprefix(f"{self.files.worktree}/")
