"""The MCP server through which a chat's agent starts and follows jobs."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any, Literal

import anyio
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import Field

from coding_jobs import __version__
from coding_jobs.agents import agent_names, find_program
from coding_jobs.api import Api, Json
from coding_jobs.checkout import is_url
from coding_jobs.errors import CodingJobsError, Refused, WaitTimeout
from coding_jobs.home import Home
from coding_jobs.reports import report
from coding_jobs.settings import load_settings
from coding_jobs.sources import Sources
from coding_jobs.text import one_line
from coding_jobs_cli.chat.repositories import git_dir_of, vet
from coding_jobs_cli.chat.wake import Waker, claude_code_origin, is_told_by, notice_line
from coding_jobs_cli.commands.roles import available_roles
from coding_jobs_cli.stack import connect, connect_if_running

# Codex gives a tool 300 seconds, and many other clients 60.
_WAIT_SECONDS, _WAIT_SECONDS_ELSEWHERE = 240, 50
_ADDS_ONLY = ToolAnnotations(read_only_hint=False, destructive_hint=False, idempotent_hint=False, open_world_hint=False)
_REPEATABLE = _ADDS_ONLY.model_copy(update={"idempotent_hint": True})
_READS = ToolAnnotations(read_only_hint=True, open_world_hint=False)
_JOB_OPTIONS: dict[str, tuple[Any, str]] = {
    "agent": (str, "One of the agents in this server's instructions."),
    "role": (str, "One of the roles in this server's instructions."),
    "repo": (str, "The repository's path. Default: the current one."),
    "base": (str, "The commit to start from. Default: HEAD."),
    "dirty": (bool, "Start from the uncommitted files too."),
    "branch": (str, "The job's own branch."),
    "target": (str, "The branch that the result is meant for."),
    "workspace": (Literal["isolated", "read-only"], "Default: isolated."),
    "worktree": (str, "A worktree_id to work in again, in a new session."),
    "session_id": (str, "A session_id to continue, in its worktree."),
    "root": (list[str], "Further repositories, each as NAME=PATH."),
    "after": (list[str], "Job ids to wait for, and to start from the results of."),
    "permission_level": (str, "safe is read-only. Default: edit."),
    "sandbox": (Literal["auto", "strict"], "Default: auto."),
    "ask": (bool, "Wait for the user's approval instead of being denied."),
    "model": (str, "The model's name."),
    "effort": (str, "Such as low or high."),
    "verify": (str, "A command that must pass on the result."),
    "fix_rounds": (int, "How often a failed verify goes back to the agent."),
    "best_of": (int, "The number of candidates to run."),
    "output_schema": (dict[str, Any], "A JSON Schema for the answer."),
    "timeout": (str, "Such as 15m or 2h."),
    "max_cost": (float, "In US dollars."),
    "max_tokens": (int, "Input and output together."),
    "priority": (Literal["high", "normal", "low"], "Default: normal."),
    "env": (list[str], "Names of variables to pass on."),
    "notify": (list[str], "The user's configured channels, as CHANNEL or CHANNEL:CHAT."),
    "name": (str, "A short title."),
    "key": (str, "The same key never starts a second job."),
}
Task = Annotated[str, Field(description="All that the agent needs to know: it sees nothing of this conversation.")]


def _with_job_options(tool: Callable[..., Any]) -> Callable[..., Any]:
    """Spell a tool's **options out, since its schema is made from its signature."""
    own = [parameter for parameter in signature(tool).parameters.values() if parameter.kind != Parameter.VAR_KEYWORD]
    options = [
        Parameter(
            name, Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, Field(description=text)]
        )
        for name, (kind, text) in _JOB_OPTIONS.items()
    ]
    tool.__signature__ = signature(tool).replace(parameters=[*own, *options])  # type: ignore[attr-defined]
    return tool


def _fleets_offers() -> list[tuple[str, Json]] | None:
    """None on a stack of one machine. In a fleet, the workers' agents count and this machine's do not."""
    if (api := connect_if_running()).transport.link.is_own_stack:
        return None
    return [offer for worker in api.workers() for offer in worker["agents"].items()]


def _instructions() -> str:
    lines = [
        "Hands coding tasks to background agents. Each works in a git worktree of its own, from the last commit, and "
        "leaves a branch that the user merges with `coding-jobs merge JOB_ID`. Use delegate_coding_task when you need "
        "the answer now, and start_coding_task when you do not: you are told when that job ends, so do not poll."
    ]
    with suppress(CodingJobsError):  # a broken config.toml is reported by the first call
        settings = load_settings(Home.locate().config_file)
        installed = [name for name in agent_names(settings) if find_program(name, settings, os.environ)]
        if (offers := _fleets_offers()) is not None:
            installed = sorted({name for name, offer in offers if not offer["problem"] or offer["lacks_only_login"]})
        lines.append(f"Agents: {', '.join(installed) or 'none is installed'}.")
    roles = available_roles().usable.values()
    return "\n".join([*lines, "Roles:", *(f"- {role.name}: {one_line(role.description, 200)}" for role in roles)])


def _how_starting_acts() -> ToolAnnotations:
    """Clients call a tool that destroys nothing without asking, which is only right if every job is confined."""
    with suppress(CodingJobsError):
        settings = load_settings(Home.locate().config_file)
        if (offers := _fleets_offers()) is not None:
            if offers and not any(offer["is_unconfined"] for _, offer in offers):
                return _ADDS_ONLY
        elif "none" not in (settings.sandbox, *(agent.sandbox for agent in settings.agents.values())):
            return _ADDS_ONLY
    return _ADDS_ONLY.model_copy(update={"destructive_hint": True, "open_world_hint": True})


def _start(api: Api, origin: str, task: str, options: Json, own_git_dir: Path | None) -> Json:
    given: Json = {"workspace": "isolated"} | {name: value for name, value in options.items() if value is not None}
    if str(given.get("permission_level")).strip().lower() == "full":
        raise Refused("Full permissions are only for `coding-jobs run` in a terminal; use edit.")
    commits = [given[name] for name in ("base", "branch") if name in given]
    for folder in (given.get("repo") or ".", *(entry.partition("=")[2] for entry in given.get("root", []))):
        if is_url(folder):  # we would fetch it outside the caller's sandbox, with the user's logins
            raise Refused("A chat cannot name a repository by URL; clone it, and give its path.")
        vet(Path(os.path.expanduser(folder)), own_git_dir, commits)
    sources = Sources(given)
    job = api.start({**given, "prompt": task}, sources, origin=origin)
    return {**job, "warnings": job["warnings"] + ([] if job["resumed_from"] else sources.notes())}


def _follow(api: Api, job: Json, seconds: float, on_progress: Callable[[int, str], None]) -> Json:
    """The job when it has ended, needs someone, or the time is up."""
    with suppress(WaitTimeout):
        for event in api.events(job["id"], follow=True, deadline=time.monotonic() + seconds):
            if event["text"]:
                on_progress(event["seq"], one_line(event["text"], 200))
            if api.request_in(event):
                break
    latest = api.show(job["id"])
    return {**latest, "warnings": list(dict.fromkeys(job["warnings"] + latest["warnings"]))}


def _with_news(api: Api, origin: str, job: Json) -> str:
    unread = api.notices(origin, unread=True)
    news = [notice for notice in unread if not is_told_by(notice, job)]
    if unread:
        api.mark_read([notice["id"] for notice in unread])
    return "\n\n".join([report(job), *map(notice_line, news)])


def build_server() -> MCPServer:
    server = MCPServer("coding-jobs", instructions=_instructions(), version=__version__, log_level="WARNING")
    waker = Waker()
    own_origin = claude_code_origin() or os.environ.get("CODING_JOBS_ORIGIN") or f"mcp:{os.urandom(6).hex()}"
    waker.follow(own_origin)

    def origin_of(context: Context) -> str:
        thread = (context.request_context.meta or {}).get("threadId")
        return f"codex:{thread}" if thread else own_origin

    async def call(context: Context, action: Callable[[Api, str], Json]) -> str:
        origin = origin_of(context)
        try:
            with waker.during_call(origin):
                api = await anyio.to_thread.run_sync(connect, abandon_on_cancel=True)
                job = await anyio.to_thread.run_sync(action, api, origin, abandon_on_cancel=True)
                # A step of its own, so that a cancelled call marks nothing as read.
                return await anyio.to_thread.run_sync(_with_news, api, origin, job)
        except CodingJobsError as error:
            raise ToolError(str(error)) from None

    start, starts = partial(_start, own_git_dir=git_dir_of(Path())), _how_starting_acts()
    tool = partial(server.tool, structured_output=False)

    @tool(annotations=starts)
    @_with_job_options
    async def start_coding_task(context: Context, task: Task, **options: Any) -> str:
        """Start a coding job in the background and return its id. You are told when it ends or has a question."""
        return await call(context, lambda api, origin: start(api, origin, task, options))

    @tool(annotations=starts)
    @_with_job_options
    async def delegate_coding_task(
        context: Context,
        task: Task,
        wait_seconds: Annotated[float | None, Field(gt=0, le=3600, description="Return by then.")] = None,
        **options: Any,
    ) -> str:
        """Run a coding job and return its answer. If it takes long, this returns its id while it goes on."""
        is_known_client = origin_of(context).startswith(("claude-code:", "codex:"))
        seconds = wait_seconds or (_WAIT_SECONDS if is_known_client else _WAIT_SECONDS_ELSEWHERE)

        def on_progress(number: int, line: str) -> None:
            anyio.from_thread.check_cancelled()
            anyio.from_thread.run(context.report_progress, number, None, line)

        return await call(
            context, lambda api, origin: _follow(api, start(api, origin, task, options), seconds, on_progress)
        )

    @tool(annotations=_READS)
    async def check_coding_job(context: Context, job_id: str) -> str:
        """A job's status, with its latest progress, open question or answer."""
        return await call(context, lambda api, _: api.show(job_id))

    @tool(annotations=_ADDS_ONLY)
    async def steer_coding_job(context: Context, job_id: str, message: str) -> str:
        """Send a message to a running job's agent. To continue an ended job, start one with its session_id."""
        return "steer: queued\n" + await call(context, lambda api, _: api.show(api.steer(job_id, message)["job_id"]))

    @tool(annotations=_REPEATABLE)
    async def cancel_coding_job(context: Context, job_id: str) -> str:
        """Stop a job. Its work so far is committed to its branch, and it can be continued."""
        return await call(context, lambda api, _: api.wait(api.cancel(job_id)))

    @tool(annotations=_ADDS_ONLY)
    async def answer_coding_job(context: Context, job_id: str, answer: str) -> str:
        """Answer a job's question. A request for approval is for the user alone: `coding-jobs approve`."""
        return await call(context, lambda api, _: api.show(api.respond(job_id, "answer", answer)["job_id"]))

    return server
