"""Codex, driven through its app-server."""

import asyncio
import json
import os
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Any

from coding_jobs import __version__
from coding_jobs.models import Usage
from coding_jobs.text import one_line
from coding_jobs_worker.agent_process import MAX_MESSAGE_BYTES, AgentProcess, Message
from coding_jobs_worker.agents.codex_setup import PROFILE, CodexSetup
from coding_jobs_worker.agents.driver import Assignment, Stderr
from coding_jobs_worker.agents.instructions import briefing, instructions
from coding_jobs_worker.agents.json_rpc import AgentGone, JsonRpc, RpcError
from coding_jobs_worker.sandbox import Command
from coding_jobs_worker.verdict import Verdict, failure

_REASONS = {"usageLimitExceeded": "usage_limit", "rateLimitExceeded": "usage_limit", "unauthorized": "login_failed"}
_REASONS_BY_STATUS = {401: "login_failed", 429: "usage_limit"}


def _reason(info: object) -> str:
    if isinstance(info, dict):
        return _REASONS_BY_STATUS.get((next(iter(info.values())) or {}).get("httpStatusCode", 0), "api_error")
    return _REASONS.get(str(info), "api_error")


def _script(command: str) -> str:
    """`/bin/bash -c 'make test'` as the model wrote it: `make test`."""
    with suppress(ValueError):
        if len(words := shlex.split(command)) == 3 and words[1] in ("-c", "-lc"):
            return words[2]
    return command


class CodexDriver:
    _rpc: JsonRpc

    def __init__(self, assignment: Assignment) -> None:
        self._assignment = assignment
        self._progress = assignment.progress
        self._setup = CodexSetup(assignment)
        self._thread: str | None = None
        self._turn: str | None = None
        self._turn_ended: asyncio.Future[Message] = asyncio.get_running_loop().create_future()
        self._edits: dict[str, list[Message]] = {}
        self._totals: dict[str, Message] = {}
        self._usage = Usage()
        self._last_text: str | None = None
        self._rollout: Path | None = None
        self._rollout_read = 0

    def command(self) -> Command:
        command = self._setup.command()
        for session_id in filter(None, [self._assignment.job.session_id, self._assignment.plan.fork_of]):
            self._setup.import_session(session_id)
        return command

    async def converse(self, process: AgentProcess) -> Verdict:
        stderr = Stderr(process, self._progress)
        self._rpc = JsonRpc(process, self._on_message)
        try:
            await self._open_thread(await self._initialize())
            prompt = [{"type": "text", "text": self._assignment.message}]
            await self._rpc.call(
                "turn/start", {"threadId": self._thread, "input": prompt, "effort": self._assignment.job.effort}
            )
            turn = await self._rpc.wait_for(self._turn_ended)
        except RpcError as error:
            return failure("agent_error", f"Codex failed: {one_line(str(error), 1000)}")
        except AgentGone:
            return await stderr.early_exit("Codex", self._last_text)
        self._read_rollout()
        if turn["status"] == "completed":
            return Verdict("succeeded", result=self._last_text)
        problem = turn.get("error") or {"message": f"its turn was {turn['status']}"}
        said = one_line(problem["message"], 1000)
        return failure(_reason(problem.get("codexErrorInfo")), f"Codex failed: {said}", self._last_text)

    def interrupt(self) -> bool:
        if self._turn:
            call = self._rpc.call("turn/interrupt", {"threadId": self._thread, "turnId": self._turn})
            asyncio.ensure_future(call).add_done_callback(lambda done: done.cancelled() or done.exception())
        return bool(self._turn)

    async def _initialize(self) -> Message:
        await self._rpc.call("initialize", {"clientInfo": {"name": "coding-jobs", "version": __version__}})
        self._rpc.notify("initialized")
        if key := self._assignment.launch.login_key:
            await self._rpc.call("account/login/start", {"type": "apiKey", "apiKey": key})
        return dict((await self._rpc.call("config/read", {}))["config"])

    async def _open_thread(self, user_config: Message) -> None:
        assignment = self._assignment
        settings = self._setup.thread_settings(user_config)
        full = "\n\n".join(filter(None, [user_config.get("developer_instructions"), instructions(assignment)]))
        existing = {**settings, "cwd": str(assignment.files.worktree), "excludeTurns": True}
        opened, news = None, briefing(assignment)
        if own := assignment.job.session_id:
            with suppress(RpcError):
                opened = await self._rpc.call("thread/resume", {**existing, "threadId": own})
        if not opened:
            assignment.lose_session()
        if not opened and (foreign := assignment.plan.fork_of):
            opened, news = await self._rpc.call("thread/fork", {**existing, "threadId": foreign}), full
        if opened:  # an existing thread ignores new developerInstructions
            item = {"type": "message", "role": "developer", "content": [{"type": "input_text", "text": news}]}
            await self._rpc.call("thread/inject_items", {"threadId": opened["thread"]["id"], "items": [item]})
        else:  # with a cwd, Codex would mark the repository as trusted in the user's config.toml
            opened = await self._rpc.call("thread/start", {**settings, "developerInstructions": full})
        if self._setup.is_sandboxed and (opened.get("activePermissionProfile") or {}).get("id") != PROFILE:
            raise RpcError(
                {"message": "it did not take the job's permissions; `coding-jobs doctor` checks its version"}
            )
        self._thread = opened["thread"]["id"]
        self._progress.session(opened["thread"]["id"])
        if path := opened["thread"].get("path"):
            self._rollout = Path(path)
            self._rollout_read = self._rollout.stat().st_size if self._rollout.exists() else 0

    def _on_message(self, message: Message) -> None:
        method, params = message["method"], message.get("params") or {}
        if "id" in message:
            return self._rpc.answer(message, self._decide(method, params))
        self._progress.alive()
        is_ours = params.get("threadId") == self._thread  # Codex's own subagents share the stream
        if method == "turn/started" and is_ours:
            self._turn = params["turn"]["id"]
        elif method == "turn/completed" and is_ours and not self._turn_ended.done():
            self._turn_ended.set_result(params["turn"])
        elif method == "item/started":
            self._on_item_started(params["item"])
        elif method == "item/completed":
            self._on_item_completed(params["item"], is_ours)
        elif method == "thread/tokenUsage/updated":
            self._on_usage(params["threadId"], params["tokenUsage"])
        elif method == "error" and params.get("willRetry"):
            self._progress.say("note", f"the model's API failed: {one_line(params['error']['message'], 200)}")
        return None

    def _on_item_started(self, item: Message) -> None:
        match item["type"]:
            case "commandExecution":
                self._progress.running_commands.add(item["id"])
                self._progress.say("tool", f"$ {_script(item['command'])}", {"tool": "command"})
            case "fileChange":
                self._edits[item["id"]] = item["changes"]
                self._progress.say("tool", self._describe_edit(item["id"]), {"tool": "edit"})
            case "mcpToolCall":
                self._progress.running_commands.add(item["id"])
                self._progress.say("tool", f"{item['server']} {item['tool']}", {"tool": "mcp"})
            case "webSearch":
                self._progress.say("tool", f"search {item.get('query', '')}", {"tool": "search"})

    def _on_item_completed(self, item: Message, is_ours: bool) -> None:
        self._progress.running_commands.discard(item["id"])
        self._edits.pop(item["id"], None)
        match item["type"]:
            case "userMessage" if is_ours:
                self._progress.prompt_delivered()
            case "agentMessage" if is_ours and item["text"].strip():
                self._last_text = item["text"]
                self._progress.say("message", item["text"])
            case "commandExecution":
                data = {"tool": "command", "failed": item["status"] != "completed"}
                self._assignment.tool_output(item.get("aggregatedOutput") or "", data)

    def _on_usage(self, thread: str, tokens: Message) -> None:
        """A thread's total runs on across resumes and forks, and is sent again on each, so we add up its steps."""
        is_new = self._turn is not None and tokens["total"] != self._totals.get(thread)
        self._totals[thread] = tokens["total"]
        if is_new:
            self._usage += Usage(
                input_tokens=tokens["last"]["inputTokens"], output_tokens=tokens["last"]["outputTokens"]
            )
            self._progress.usage(self._usage)
            self._read_rollout()

    def _read_rollout(self) -> None:
        """A command that Codex's sandbox stops at once is reported to nobody but the model."""
        if not self._rollout or not self._rollout.exists():
            return
        with self._rollout.open("rb") as rollout:
            rollout.seek(self._rollout_read)
            while (line := rollout.readline(MAX_MESSAGE_BYTES)).endswith(b"\n"):
                self._rollout_read += len(line)
                if b'_call_output"' in line[:300]:
                    output = json.loads(line)["payload"].get("output")
                    parts = [part.get("text", "") for part in output] if isinstance(output, list) else [str(output)]
                    self._assignment.sandbox.spot_blocks("\n".join(parts))

    def _describe_edit(self, item_id: str) -> str:
        changes = self._edits.get(item_id, [])
        return ", ".join(f"{change['kind']['type']} {self._assignment.relative(change['path'])}" for change in changes)

    def _decide(self, method: str, params: Message) -> dict[str, Any] | None:
        match method:
            case "item/commandExecution/requestApproval":
                self._progress.denied(f"$ {_script(params.get('command') or '')}")
                return {"decision": "decline"}
            case "item/fileChange/requestApproval":
                if self._is_own_edit(params["itemId"]):
                    return {"decision": "accept"}
                self._progress.denied(self._describe_edit(params["itemId"]))
                return {"decision": "decline"}
            case "item/permissions/requestApproval":
                self._progress.denied(f"more permissions: {params.get('reason') or params.get('permissions')}")
                return {"permissions": {}}
            case "mcpServer/elicitation/request":
                self._progress.denied(f"{params.get('serverName')}: {params.get('message')}")
                return {"action": "decline"}
        return None

    def _is_own_edit(self, item_id: str) -> bool:
        """Without a sandbox Codex asks about every edit. No command runs then, so no link can appear meanwhile."""
        files, changes = self._assignment.files, self._edits.get(item_id)
        if self._assignment.job.sandbox != "unavailable" or not files.may_write or not changes:
            return False
        named = [name for change in changes for name in (change["path"], change["kind"].get("move_path")) if name]
        paths = [Path(os.path.realpath(files.worktree / name)) for name in named]
        return all(
            path.is_relative_to(files.worktree)
            and ".git" not in str(path.relative_to(files.worktree)).lower().split("/")
            for path in paths
        )
