"""Codex, driven through its app-server."""

import asyncio
import uuid
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from coding_jobs import __version__
from coding_jobs.errors import Refused
from coding_jobs.models import Usage
from coding_jobs_worker.agent_process import AgentGone, AgentProcess, Message
from coding_jobs_worker.agents.codex_items import CodexItems
from coding_jobs_worker.agents.codex_setup import CodexSetup
from coding_jobs_worker.agents.driver import Assignment
from coding_jobs_worker.agents.instructions import briefing
from coding_jobs_worker.agents.json_rpc import JsonRpc, RpcError
from coding_jobs_worker.agents.prompt_commands import expanded
from coding_jobs_worker.inbox import Prompt
from coding_jobs_worker.included_secrets import secrets_among
from coding_jobs_worker.sandbox import Command
from coding_jobs_worker.verdict import API_FAULT, LOGIN_FAILED, USAGE_LIMIT, Verdict, failure, reason_for_status

_REASONS = {
    "usageLimitExceeded": USAGE_LIMIT,
    "rateLimitExceeded": USAGE_LIMIT,
    "unauthorized": LOGIN_FAILED,
    "serverOverloaded": API_FAULT,
    "internalServerError": API_FAULT,
}


def _reason(info: object) -> str:
    if isinstance(info, dict):  # a failed connection, which has no status if it never got that far
        status = (next(iter(info.values())) or {}).get("httpStatusCode")
        return reason_for_status(status) if status else API_FAULT
    return _REASONS.get(str(info), "api_error")


def _is_strict(schema: object) -> bool:
    """OpenAI enforces a schema only if each object in it is closed and requires all its keys, and rejects others."""
    if isinstance(schema, list):
        return all(map(_is_strict, schema))
    if not isinstance(schema, dict):
        return True
    if schema.get("type") == "object":
        requires_all = set(schema.get("required", [])) == set(schema.get("properties", {}))
        if schema.get("additionalProperties") is not False or not requires_all:
            return False
    return all(map(_is_strict, schema.values()))


class CodexDriver:
    takes_messages = True
    _rpc: JsonRpc
    _turn_ended: asyncio.Future[Message]

    def __init__(self, assignment: Assignment) -> None:
        self._assignment = assignment
        self._progress = assignment.progress
        self._setup = CodexSetup(assignment)
        self._items = CodexItems(assignment, tell=lambda text: self.steer(Prompt(text)))
        self._turn: asyncio.Future[str] | None = None
        self._sent: dict[str, Prompt] = {}
        self._steering: list[asyncio.Task[Any]] = []
        self._open_requests: dict[object, asyncio.Task[Any]] = {}
        self._totals: dict[str, Message] = {}
        self._usage = Usage()
        self._resets_at: float | None = None
        self._broken_rules = ""

    def command(self) -> Command:
        command = self._setup.command()
        for session_id in filter(None, [self._assignment.job.session_id, self._assignment.plan.fork_of]):
            self._setup.import_session(session_id)
        return command

    async def open(self, process: AgentProcess) -> None:
        self._rpc = JsonRpc(process, self._on_message)
        await self._rpc.call("initialize", {"clientInfo": {"name": "coding-jobs", "version": __version__}})
        self._rpc.notify("initialized")
        if key := self._assignment.launch.login_key:
            await self._rpc.call("account/login/start", {"type": "apiKey", "apiKey": key})
        if self._setup.skills.skills:
            await self._rpc.call("skills/extraRoots/set", {"extraRoots": [str(self._setup.skills_folder)]})
        opened = await self._open_thread((await self._rpc.call("config/read", {}))["config"])
        if self._broken_rules:  # it would go on without any of them
            raise Refused(
                f"The job would run without your deny rules: {self._setup.with_real_names(self._broken_rules)}"
            )
        await self._assignment.sandbox.commands.prove(with_a_command=self._assignment.sandbox.is_on)
        self._items.thread = opened["thread"]["id"]
        self._progress.session(opened["thread"]["id"])
        if path := opened["thread"].get("path"):
            self._items.follow_rollout(Path(path))

    async def _open_thread(self, user_config: Message) -> Message:
        assignment = self._assignment
        self._progress.redact.add(secrets_among(user_config))
        settings = self._setup.thread_settings(user_config)
        full = "\n\n".join(filter(None, [user_config.get("developer_instructions"), self._setup.instructions]))
        existing = {**settings, "cwd": str(assignment.files.cwd), "excludeTurns": True}
        opened, news = None, briefing(assignment)
        if own := assignment.job.session_id:
            with suppress(RpcError):
                opened = await self._rpc.call("thread/resume", {**existing, "threadId": own})
        if not opened:
            assignment.lose_session()
        if not opened and (foreign := assignment.plan.fork_of):
            opened, news = await self._rpc.call("thread/fork", {**existing, "threadId": foreign}), full
        if not opened:  # with a cwd, Codex would mark the repository as trusted in the user's config.toml
            return dict(await self._rpc.call("thread/start", {**settings, "developerInstructions": full}))
        # An existing thread ignores new developerInstructions.
        item = {"type": "message", "role": "developer", "content": [{"type": "input_text", "text": news}]}
        await self._rpc.call("thread/inject_items", {"threadId": opened["thread"]["id"], "items": [item]})
        return dict(opened)

    def expand(self, prompt: Prompt) -> Prompt:
        return replace(prompt, text=expanded(prompt.text, self._setup.skills))

    async def turn(self, prompt: Prompt) -> Verdict:
        assignment, loop = self._assignment, asyncio.get_running_loop()
        self._turn, self._turn_ended = loop.create_future(), loop.create_future()
        options: Message = {"effort": assignment.job.effort}
        if (schema := assignment.plan.output_schema) and schema.get("type") == "object" and _is_strict(schema):
            options["outputSchema"] = schema
        await self._rpc.call("turn/start", {**self._input(prompt), **options})
        turn = await self._rpc.wait_for(self._turn_ended)
        while self._steering:
            await self._steering.pop()
        self._items.read_rollout()
        if turn["status"] == "completed" and assignment.sandbox.is_on and not assignment.sandbox.commands.running:
            cause = "The process that runs Codex's commands was killed, so its later commands have failed."
            return failure("sandbox_error", cause, assignment.last_message)
        if turn["status"] == "completed":
            return Verdict("succeeded", result=assignment.last_message)
        problem = turn.get("error") or {"message": f"its turn was {turn['status']}"}
        reason = _reason(problem.get("codexErrorInfo"))
        said = self._progress.brief(problem["message"], 1000)
        verdict = failure(reason, f"Codex failed: {said}", assignment.last_message)
        return replace(verdict, resets_at=self._resets_at if reason == USAGE_LIMIT else None)

    def steer(self, prompt: Prompt) -> None:
        if not self._turn_ended.done() and not self._assignment.control.stopped.done():
            self._steering.append(self._in_turn("turn/steer", "expectedTurnId", self._input(prompt)))

    def interrupt(self) -> bool:
        if self._turn:
            self._in_turn("turn/interrupt", "turnId", {"threadId": self._items.thread})
        return bool(self._turn)

    def finish(self) -> None:
        """It exits at the end of its input."""

    def _input(self, prompt: Prompt) -> Message:
        self._sent[message_id := str(uuid.uuid4())] = prompt
        text = [{"type": "text", "text": prompt.text}]
        return {"threadId": self._items.thread, "input": text, "clientUserMessageId": message_id}

    def _in_turn(self, method: str, turn_field: str, params: Message) -> asyncio.Task[Any]:
        """A call about the running turn. Codex refuses it if that has just ended, which does no harm."""

        async def call(turn: asyncio.Future[str]) -> None:
            with suppress(RpcError, AgentGone):
                await self._rpc.call(method, {**params, turn_field: await self._rpc.wait_for(turn)})

        assert self._turn
        return self._assignment.in_background(call(self._turn))

    def _on_message(self, message: Message) -> None:
        params = message.get("params") or {}
        self._progress.alive()
        if "id" in message:
            self._open_requests[message["id"]] = self._assignment.in_background(self._respond(message, params))
            return
        is_ours = self._turn is not None and params.get("threadId") == self._items.thread
        match message["method"]:
            case "turn/started" if is_ours and self._turn and not self._turn.done():
                self._turn.set_result(params["turn"]["id"])
            case "turn/completed" if is_ours and not self._turn_ended.done():
                self._turn_ended.set_result(params["turn"])
            case "item/started":
                self._items.started(params["item"], params["threadId"])
            case "item/completed":
                self._items.completed(params["item"], params["threadId"])
                # Only this echo counts: a steer that was accepted and not yet echoed is lost on an interrupt.
                if prompt := self._sent.pop(params["item"].get("clientId"), None):
                    prompt.delivered()
            case "serverRequest/resolved" if params["requestId"] in self._open_requests:
                self._open_requests.pop(params["requestId"]).cancel()
            case "thread/tokenUsage/updated":
                self._on_usage(params["threadId"], params["tokenUsage"])
            case "account/rateLimits/updated":
                windows = [params["rateLimits"].get(name) or {} for name in ("primary", "secondary")]
                spent = [window.get("resetsAt") for window in windows if window.get("usedPercent", 0) >= 100]
                self._resets_at = max(filter(None, spent), default=None)
            case "mcpServer/startupStatus/updated" if params.get("status") == "failed":
                self._assignment.server_failed(params["name"])
            case "configWarning" if "rules" in params.get("summary", ""):
                self._broken_rules = params.get("details") or params["summary"]
            case "error" if params.get("willRetry"):
                said = self._progress.brief(params["error"]["message"], 200)
                self._progress.say("note", f"the model's API failed: {said}")

    async def _respond(self, request: Message, params: Message) -> None:
        decision = await self._items.decide(request["method"], params)
        del self._open_requests[request["id"]]
        self._rpc.answer(request, decision)

    def _on_usage(self, thread: str, tokens: Message) -> None:
        """A thread's total runs on across resumes and forks, and is sent again on each, so we add up its steps."""
        is_new = bool(self._turn and self._turn.done()) and tokens["total"] != self._totals.get(thread)
        self._totals[thread] = tokens["total"]
        if is_new:
            last = tokens["last"]
            self._usage += Usage(input_tokens=last["inputTokens"], output_tokens=last["outputTokens"])
            self._assignment.report_usage(self._usage)
            self._items.read_rollout()
