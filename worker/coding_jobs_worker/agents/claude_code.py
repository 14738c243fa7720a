"""Claude Code, driven by stream-json."""

import uuid
from typing import Any

from coding_jobs.models import Usage
from coding_jobs.text import one_line
from coding_jobs_worker.agent_process import AgentProcess, Message
from coding_jobs_worker.agents.claude_code_setup import ClaudeCodeSetup
from coding_jobs_worker.agents.driver import Assignment, Stderr
from coding_jobs_worker.sandbox import Command
from coding_jobs_worker.verdict import Verdict, failure

_REASONS = {"authentication_failed": "login_failed", "rate_limit": "usage_limit", "billing_error": "billing"}
_SUBJECTS = ("command", "file_path", "notebook_path", "pattern", "url", "query", "description", "host")
_QUIET_TOOLS = ("Read", "Edit", "Write", "Grep", "Glob", "NotebookEdit", "TodoWrite")
_INPUT_TOKENS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
_INPUT_TOKENS_IN_RESULT = ("inputTokens", "cacheCreationInputTokens", "cacheReadInputTokens")
_DENIAL = "This job may not do that, and nobody is there to approve it. Go on without it, and say so in your answer."


def _text_of(content: object) -> str:
    if isinstance(content, list):
        return "\n".join(block.get("text", "") for block in content)
    return str(content or "")


class ClaudeCodeDriver:
    _process: AgentProcess

    def __init__(self, assignment: Assignment) -> None:
        self._assignment = assignment
        self._progress = assignment.progress
        self._setup = ClaudeCodeSetup(assignment)
        self._session_id = ""
        self._tools: dict[str, str] = {}
        self._denied: set[str] = set()
        self._settled = Usage()
        self._unsettled: dict[str, Usage] = {}  # by message: what no result has accounted for yet
        self._streaming = ""
        self._api_error: str | None = None
        self._last_text: str | None = None

    def command(self) -> Command:
        own, foreign = self._assignment.job.session_id, self._assignment.plan.fork_of
        if own and self._setup.import_session(own):
            self._session_id = own
            return self._setup.command([f"--resume={own}"])
        self._assignment.lose_session()
        self._session_id = str(uuid.uuid4())
        fork = [f"--resume={foreign}", "--fork-session"] if foreign and self._setup.import_session(foreign) else []
        return self._setup.command([*fork, f"--session-id={self._session_id}"])

    async def converse(self, process: AgentProcess) -> Verdict:
        self._process = process
        stderr = Stderr(process, self._progress)
        self._progress.session(self._session_id)
        # Without client_composed, the CLI would act on a leading /word and inline the file that an @path names.
        content = {"role": "user", "content": self._assignment.message}
        process.send({"type": "user", "uuid": str(uuid.uuid4()), "client_composed": True, "message": content})
        async for message in process.messages():
            if message.get("type") == "result":
                return self._on_result(message)
            self._on_message(message)
        return await stderr.early_exit("Claude Code", self._last_text)

    def interrupt(self) -> bool:
        request = {"subtype": "interrupt", "cancel_queued": True}
        self._process.send({"type": "control_request", "request_id": "interrupt", "request": request})
        return True

    def _on_message(self, message: Message) -> None:
        match message:
            case {"type": "stream_event", "event": event}:
                self._on_stream_event(event)
            case {"type": "assistant"}:
                self._on_assistant(message)
            case {"type": "user", "message": {"content": list(blocks)}}:
                for block in blocks:
                    if block.get("type") == "tool_result":
                        self._on_tool_result(block)
            case {"type": "control_request", "request_id": request_id, "request": request}:
                self._on_request(request_id, request)
            case {"type": "system", "subtype": "api_retry"}:
                cause = message.get("error_status") or message.get("error")
                self._progress.say("note", f"the model's API failed ({cause}); retry {message.get('attempt')}")

    def _on_stream_event(self, event: Message) -> None:
        self._progress.alive()
        if event.get("type") == "message_start":
            self._progress.prompt_delivered()
            self._streaming = event["message"]["id"]
            self._count(event["message"])
        elif event.get("type") == "message_delta" and self._streaming in self._unsettled:
            self._unsettled[self._streaming].output_tokens = event.get("usage", {}).get("output_tokens", 0)
            self._report_usage()

    def _count(self, reply: Message) -> None:
        """A turn that is killed has no result, so each reply is counted as it comes."""
        if reply.get("id") not in self._unsettled and (used := reply.get("usage")):
            tokens = sum(used.get(name) or 0 for name in _INPUT_TOKENS)
            self._unsettled[reply["id"]] = Usage(input_tokens=tokens, output_tokens=used.get("output_tokens") or 0)

    def _report_usage(self) -> None:
        self._progress.usage(sum(self._unsettled.values(), self._settled))

    def _on_assistant(self, message: Message) -> None:
        if message.get("error"):
            self._api_error = message["error"]
            return
        self._count(message["message"])
        for block in message["message"]["content"]:
            if block["type"] == "text" and block["text"].strip():
                self._last_text = block["text"]
                self._progress.say("message", block["text"])
            elif block["type"] == "tool_use":
                self._tools[block["id"]] = block["name"]
                if block["name"] == "Bash" or block["name"].startswith("mcp__"):
                    self._progress.running_commands.add(block["id"])
                self._progress.say("tool", self._describe(block["name"], block["input"]), {"tool": block["name"]})

    def _describe(self, tool: str, arguments: dict[str, Any]) -> str:
        subject = next((arguments[name] for name in _SUBJECTS if name in arguments), "")
        return f"$ {subject}" if tool == "Bash" else f"{tool} {self._assignment.relative(subject)}".rstrip()

    def _on_tool_result(self, block: Message) -> None:
        tool = self._tools.pop(block["tool_use_id"], "")
        self._progress.running_commands.discard(block["tool_use_id"])
        self._progress.alive()
        text = _text_of(block.get("content"))
        if block.get("is_error") and "No such tool available" in text[:100]:
            self._progress.denied(f"the tool {tool}, which {self._assignment.job.permission_level} jobs do not have")
        elif block["tool_use_id"] not in self._denied and (block.get("is_error") or tool not in _QUIET_TOOLS):
            self._assignment.tool_output(text, {"tool": tool, "failed": bool(block.get("is_error"))})

    def _on_request(self, request_id: str, request: Message) -> None:
        response: Message = {"subtype": "error", "request_id": request_id, "error": "not supported"}
        if request.get("subtype") == "can_use_tool":
            decision = {"behavior": "allow", "updatedInput": request["input"]}
            if self._assignment.job.permission_level != "full":
                decision = {"behavior": "deny", "message": _DENIAL}
                self._note_denial(request.get("tool_use_id", ""), request["tool_name"], request["input"])
            response = {"subtype": "success", "request_id": request_id, "response": decision}
        self._process.send({"type": "control_response", "response": response})

    def _note_denial(self, tool_use_id: str, tool: str, arguments: dict[str, Any]) -> None:
        if tool_use_id not in self._denied:
            self._denied.add(tool_use_id)
            self._progress.denied(self._describe(tool, arguments))

    def _on_result(self, result: Message) -> Verdict:
        """Neither the exit code nor the subtype tells the truth: an API failure is a "success" with is_error."""
        for model in (result.get("model_usage_since_last_result") or {}).values():
            tokens = sum(model.get(name, 0) for name in _INPUT_TOKENS_IN_RESULT)
            self._settled += Usage(
                input_tokens=tokens, output_tokens=model["outputTokens"], cost_usd=model.get("costUSD")
            )
            self._unsettled.clear()
        self._report_usage()
        for denial in result.get("permission_denials", []):
            self._note_denial(denial["tool_use_id"], denial["tool_name"], denial["tool_input"])
        ending = result.get("terminal_reason")
        if not result.get("is_error") and ending == "completed":
            return Verdict("succeeded", result=result.get("result") or self._last_text)
        reason = _REASONS.get(self._api_error or "", "api_error" if ending == "api_error" else "agent_error")
        said = result.get("result") or "; ".join(result.get("errors", [])) or str(ending)
        return failure(reason, f"Claude Code failed: {one_line(said, 1000)}", self._last_text)
