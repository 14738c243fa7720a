"""Claude Code, driven by stream-json."""

import asyncio
import difflib
import json
import os
import re
import uuid
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Any

from coding_jobs.text import shorten
from coding_jobs_worker.agent_process import AgentGone, AgentProcess, Message
from coding_jobs_worker.agents.claude_code_setup import ClaudeCodeSetup
from coding_jobs_worker.agents.claude_code_usage import ClaudeCodeUsage
from coding_jobs_worker.agents.driver import Assignment
from coding_jobs_worker.agents.prompt_commands import named_by
from coding_jobs_worker.agents.reach import may_edit
from coding_jobs_worker.answer import Answer
from coding_jobs_worker.inbox import Prompt
from coding_jobs_worker.sandbox import Command
from coding_jobs_worker.verdict import API_FAULT, LOGIN_FAILED, USAGE_LIMIT, Verdict, failure

_REASONS = {
    "authentication_failed": LOGIN_FAILED,
    "rate_limit": USAGE_LIMIT,
    "server_error": API_FAULT,
    "billing_error": "billing",
}
_SUBJECTS = ("command", "file_path", "notebook_path", "pattern", "url", "query", "description", "skill")
_QUIET_TOOLS = (
    "Read",
    "Edit",
    "Write",
    "Grep",
    "Glob",
    "NotebookEdit",
    "TodoWrite",
    "AskUserQuestion",
    "StructuredOutput",
)
_EDITING_TOOLS = ("Edit", "Write", "NotebookEdit")
_SUBAGENT_TOOLS = ("Agent", "Task")


def _text_of(content: object) -> str:
    if isinstance(content, list):
        return "\n".join(block.get("text", "") for block in content)
    return str(content or "")


def _detail(tool: str, arguments: dict[str, Any]) -> str:
    """What a person must see, beyond the title, to approve this call."""
    if tool in ("Write", "Edit"):
        before, after = arguments.get("old_string", ""), arguments.get("new_string", arguments.get("content", ""))
        lines = list(difflib.unified_diff(before.splitlines(), after.splitlines(), lineterm=""))[2:]
        if tool == "Write" and os.path.isfile(path := arguments["file_path"]):  # its content may not be ours to show
            lines.insert(0, f"(replaces the whole of an existing file of {os.path.getsize(path):,} bytes)")
        return "\n".join([*lines, *(["(every occurrence)"] if arguments.get("replace_all") else [])])
    return "" if tool == "Bash" else json.dumps(arguments, indent=2, ensure_ascii=False)


def _is_plain(schema: object) -> bool:
    """The CLI exits on a keyword that it does not know. Our own check holds the answer to any schema."""
    if not isinstance(schema, dict):
        return isinstance(schema, bool)
    known = {"type", "properties", "required", "additionalProperties", "items", "enum", "description", "title"}
    inner = [
        *schema.get("properties", {}).values(),
        schema.get("items", True),
        schema.get("additionalProperties", True),
    ]
    return schema.keys() <= known and all(map(_is_plain, inner))


class ClaudeCodeDriver:
    takes_messages = True
    _process: AgentProcess
    _messages: AsyncIterator[Message]

    def __init__(self, assignment: Assignment) -> None:
        self._assignment = assignment
        self._progress = assignment.progress
        self._setup = ClaudeCodeSetup(assignment)
        self._usage = ClaudeCodeUsage()
        self._session_id = ""
        self._is_resumed = False
        self._unfinished: dict[str, Prompt] = {}  # what we sent and no result has covered yet, by uuid
        self._unheard: list[Prompt] = []
        self._tools: dict[str, str] = {}
        self._subagents: dict[str | None, str] = {}
        self._asked: set[str] = set()
        self._open_requests: dict[str, asyncio.Task[Any]] = {}
        self._api_error: str | None = None
        self._resets_at: float | None = None

    def command(self) -> Command:
        own, foreign = self._assignment.job.session_id, self._assignment.plan.fork_of
        if own and self._setup.import_session(own):
            self._session_id, self._is_resumed = own, True
            return self._setup.command(own, [f"--resume={own}", *self._limits()])
        self._assignment.lose_session()
        self._session_id = str(uuid.uuid4())
        fork = [f"--resume={foreign}", "--fork-session"] if foreign and self._setup.import_session(foreign) else []
        return self._setup.command(self._session_id, [*fork, f"--session-id={self._session_id}", *self._limits()])

    def _limits(self) -> list[str]:
        job, schema = self._assignment.job, self._assignment.plan.output_schema
        schema = {key: value for key, value in (schema or {}).items() if key != "$schema"}
        is_taken = schema.get("type") == "object" and _is_plain(schema)
        arguments = [f"--json-schema={json.dumps(schema)}"] if is_taken else []
        if job.max_cost:  # we learn the cost only at a turn's end, but the CLI knows it after each reply
            arguments.append(f"--max-budget-usd={max(job.max_cost - (job.spent.cost_usd or 0), 1e-6):.6f}")
        return arguments

    async def open(self, process: AgentProcess) -> None:
        self._process, self._messages = process, process.messages()
        self._progress.session(self._session_id)
        await self._assignment.sandbox.commands.prove()
        if (hooks := self._setup.hooks).events:
            context = await hooks.start_session(self._session_id, "resume" if self._is_resumed else "startup")
            more = {"appendSystemPrompt": f"{self._setup.instructions}\n\n{context}"} if context else {}
            self._request("initialize", hooks=hooks.callbacks, **more)

    def expand(self, prompt: Prompt) -> Prompt:
        return replace(prompt, is_command=bool(named_by(prompt.text, self._setup.skills)))

    async def turn(self, prompt: Prompt) -> Verdict:
        """A steer that comes during the final answer gets a result of its own, so results cannot be counted."""
        self.steer(replace(prompt, delivered=lambda: self._unheard.append(prompt)))
        verdict = None
        async for message in self._messages:
            if message.get("type") == "result":
                verdict = self._on_result(message)
            else:
                self._on_message(message)
            # A subagent in the background gets a turn of its own when it ends. A command there is not waited for.
            is_idle = (message.get("subtype"), message.get("state")) == ("session_state_changed", "idle")
            if verdict and (verdict.status != "succeeded" or (is_idle and not self._unfinished)):
                return verdict
        raise AgentGone

    def steer(self, prompt: Prompt) -> None:
        self._unfinished[message_id := str(uuid.uuid4())] = prompt
        content = {"role": "user", "content": prompt.text}
        # Without client_composed, the CLI would act on a leading /word and inline the file that an @path names.
        as_typed = {} if prompt.is_command else {"client_composed": True}
        self._process.send({"type": "user", "uuid": message_id, **as_typed, "message": content})

    def interrupt(self) -> bool:
        self._request("interrupt", cancel_queued=True)
        return True

    def finish(self) -> None:
        """A command in the background would keep the CLI alive."""
        if hasattr(self, "_process"):
            self._request("end_session")

    def _request(self, kind: str, **details: object) -> None:
        self._process.send({"type": "control_request", "request_id": kind, "request": {"subtype": kind, **details}})

    def _on_message(self, message: Message) -> None:
        subagent = self._subagents.get(message.get("parent_tool_use_id"))
        match message:
            case {"type": "stream_event", "event": event}:
                self._on_stream_event(event)
            case {"type": "assistant", "error": str(error)}:
                self._api_error = error
            case {"type": "assistant", "message": reply}:
                self._on_reply(reply, subagent)
            case {"type": "user", "message": {"content": list(blocks)}}:
                for block in blocks:
                    if block.get("type") == "tool_result":
                        self._on_tool_result(block, message.get("tool_use_result"), subagent)
            case {"type": "command_lifecycle", "state": "started", "command_uuid": sent} if sent in self._unfinished:
                self._unfinished[sent].delivered()
            case {"type": "control_request", "request_id": request_id, "request": request}:
                self._open_requests[request_id] = self._assignment.in_background(self._respond(request_id, request))
            case {"type": "control_cancel_request", "request_id": request_id} if request_id in self._open_requests:
                self._open_requests.pop(request_id).cancel()
            case {"type": "system", "subtype": "task_notification", "tool_use_id": call} if call in self._subagents:
                self._finished(call, str(message.get("summary", "")))
            case {"type": "system", "subtype": "init", "mcp_servers": servers}:
                for server in (server for server in servers if server["status"] == "failed"):
                    self._assignment.server_failed(server["name"])
            case {"type": "rate_limit_event", "rate_limit_info": {"status": "rejected", "resetsAt": resets_at}}:
                self._resets_at = resets_at
            case {"type": "system", "subtype": "api_retry"}:
                cause = message.get("error_status") or message.get("error")
                self._progress.say("note", f"the model's API failed ({cause}); retry {message.get('attempt')}")

    def _heard(self) -> None:
        """A CLI that is killed right after it takes a prompt may not have saved it, so we wait for its reply."""
        while self._unheard:
            self._unheard.pop().delivered()

    def _on_stream_event(self, event: Message) -> None:
        self._progress.alive()
        self._usage.count_stream_event(event)
        self._heard()
        if event.get("type") == "message_delta":
            self._assignment.report_usage(self._usage.total)

    def _on_reply(self, reply: Message, subagent: str | None) -> None:
        self._usage.count_reply(reply)
        if subagent:  # its replies are not streamed
            self._assignment.report_usage(self._usage.total)
        for block in reply["content"]:
            if block["type"] == "text" and block["text"].strip():
                self._assignment.say("message", block["text"], subagent)
            elif block["type"] == "tool_use":
                tool, arguments = block["name"], block["input"]
                self._tools[block["id"]] = tool
                if tool in ("Bash", "TaskOutput") or tool.startswith("mcp__"):
                    self._progress.running_commands.add(block["id"])
                if tool in _SUBAGENT_TOOLS:
                    self._subagents[block["id"]] = str(arguments.get("description") or "subagent")
                self._assignment.say("tool", self._describe(tool, arguments), subagent, tool=tool)

    def _describe(self, tool: str, arguments: dict[str, Any]) -> str:
        subject = next((arguments[name] for name in _SUBJECTS if name in arguments), "")
        return f"$ {subject}" if tool == "Bash" else f"{tool} {self._assignment.relative(subject)}".rstrip()

    def _on_tool_result(self, block: Message, details: object, subagent: str | None) -> None:
        call, text, failed = block["tool_use_id"], _text_of(block.get("content")), bool(block.get("is_error"))
        tool = self._tools.pop(call, "")
        self._progress.running_commands.discard(call)
        self._progress.alive()
        if tool == "Bash" and (not failed or text.startswith("Exit code")):
            self._assignment.sandbox.commands.confirm_used()
        if failed and "No such tool available" in text[:100]:
            self._progress.denied(f"the tool {tool}, which this job's permission level or role does not have")
        elif isinstance(details, dict) and details.get("isAsync"):
            return
        elif call in self._subagents:
            self._finished(call, _text_of(details.get("content")) if isinstance(details, dict) else text)
        elif failed or tool not in _QUIET_TOOLS:
            self._assignment.tool_output(text, subagent, tool=tool, failed=failed)

    def _finished(self, call: str, summary: str) -> None:
        summary = shorten(self._progress.redact(summary), 2000)
        self._assignment.say("message", f"finished: {summary}", self._subagents.pop(call))

    async def _respond(self, request_id: str, request: Message) -> None:
        response: Message = {"subtype": "error", "request_id": request_id, "error": "not supported"}
        if request.get("subtype") == "can_use_tool":
            self._asked.add(request.get("tool_use_id", ""))
            decision = await self._decide(request["tool_name"], request["input"])
            response = {"subtype": "success", "request_id": request_id, "response": decision}
        elif request.get("subtype") == "hook_callback":
            response = {
                "subtype": "success",
                "request_id": request_id,
                "response": await self._setup.hooks.run(request),
            }
        del self._open_requests[request_id]
        self._process.send({"type": "control_response", "response": response})

    async def _decide(self, tool: str, arguments: dict[str, Any]) -> Message:
        requests = self._assignment.control.requests
        if tool != "AskUserQuestion":
            answer = await self._approve(tool, arguments)
            if answer.granted:
                return {"behavior": "allow", "updatedInput": arguments}
            return {"behavior": "deny", "message": answer.text}
        answers = {}
        for question in arguments["questions"]:
            options = [option["label"] for option in question["options"]]
            answer = await requests.ask(question["question"], options, question is not arguments["questions"][-1])
            if not answer.granted:
                return {"behavior": "deny", "message": answer.text}
            answers[question["question"]] = answer.text
        return {"behavior": "allow", "updatedInput": {**arguments, "answers": answers}}

    async def _approve(self, tool: str, arguments: dict[str, Any]) -> Answer:
        """The CLI asks about .vscode, .husky and the like whatever its rules allow. In a sandbox they are harmless."""
        assignment, files = self._assignment, self._assignment.files
        if tool == "WebFetch":
            return await assignment.may_fetch([re.sub("^http:", "https:", str(arguments.get("url")))])
        if files.is_confined and files.may_write:
            path = files.cwd / str(arguments.get("file_path") or arguments.get("notebook_path") or "/")
            if tool in ("Bash", "Monitor") or (tool in _EDITING_TOOLS and may_edit(path, [files.worktree])):
                return Answer(True)
        return await assignment.control.requests.approve(self._describe(tool, arguments), _detail(tool, arguments))

    def _on_result(self, result: Message) -> Verdict:
        """Neither the exit code nor the subtype tells the truth: an API failure is a "success" with is_error."""
        assignment = self._assignment
        self._usage.settle(result)
        assignment.report_usage(self._usage.total)
        for denial in result.get("permission_denials", []):
            if denial["tool_use_id"] not in self._asked:
                self._progress.denied(self._describe(denial["tool_name"], denial["tool_input"]))
        ending = result.get("terminal_reason")
        self._heard()
        if not result.get("is_error") and ending == "completed":
            for sent in result.get("user_message_uuids") or list(self._unfinished)[:1]:
                if prompt := self._unfinished.pop(sent, None):
                    prompt.delivered()
            self._heard()
            if "structured_output" in result:
                return Verdict("succeeded", result=json.dumps(result["structured_output"]))
            return Verdict("succeeded", result=result.get("result") or assignment.last_message)
        if result.get("subtype") == "error_max_budget_usd":
            return assignment.over_budget(f"${assignment.job.max_cost:g} (--max-cost)")
        reason = _REASONS.get(self._api_error or "", "api_error") if ending == "api_error" else "agent_error"
        said = result.get("result") or "; ".join(result.get("errors", [])) or str(ending)
        verdict = failure(reason, f"Claude Code failed: {self._progress.brief(said, 1000)}", assignment.last_message)
        return replace(verdict, resets_at=self._resets_at if reason == USAGE_LIMIT else None)
