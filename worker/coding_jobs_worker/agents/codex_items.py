"""Codex's items, which are its steps, as progress; and its requests about them as ours."""

import json
import os
import re
import shlex
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from coding_jobs_worker.agent_process import MAX_MESSAGE_BYTES, Message
from coding_jobs_worker.agents.driver import Assignment
from coding_jobs_worker.agents.reach import may_edit
from coding_jobs_worker.answer import Answer

_FORBIDDEN = re.compile(r"`(.*?)` rejected: ", re.DOTALL)


def _script(command: str) -> str:
    """`/bin/bash -c 'make test'` as the model wrote it: `make test`."""
    with suppress(ValueError):
        shell, flag, script = shlex.split(command)
        if flag in ("-c", "-lc") and os.path.dirname(shell) in ("/bin", "/usr/bin") and shell.endswith("sh"):
            return script
    return command


class CodexItems:
    def __init__(self, assignment: Assignment, tell: Callable[[str], None]) -> None:
        self._tell = tell
        self._assignment = assignment
        self._progress = assignment.progress
        self._requests = assignment.control.requests
        self._edits: dict[str, list[Message]] = {}
        self._subagents: dict[str, str] = {}
        self._rollout: Path | None = None
        self._rollout_read = 0
        self.thread: str | None = None

    def _subagent(self, thread: str) -> str | None:
        """Codex's own subagents share the stream, each under a thread of its own."""
        return None if thread == self.thread else self._subagents.get(thread, "subagent")

    def started(self, item: Message, thread: str) -> None:
        say, subagent = self._assignment.say, self._subagent(thread)
        match item["type"]:
            case "commandExecution":
                self._progress.running_commands.add(item["id"])
                say("tool", f"$ {_script(item['command'])}", subagent, tool="command")
            case "fileChange":
                self._edits[item["id"]] = item["changes"]
                say("tool", self._describe_edit(item["id"]), subagent, tool="edit")
            case "mcpToolCall":
                self._progress.running_commands.add(item["id"])
                say("tool", f"{item['server']} {item['tool']}", subagent, tool="mcp")
            case "webSearch":
                say("tool", f"search {item.get('query', '')}", subagent, tool="search")
            case "subAgentActivity" if item["agentThreadId"] not in self._subagents:
                self._subagents[item["agentThreadId"]] = name = item["agentPath"].rpartition("/")[2]
                say("tool", f"Agent {name}", subagent, tool="agent")

    def completed(self, item: Message, thread: str) -> None:
        subagent = self._subagent(thread)
        self._progress.running_commands.discard(item["id"])
        self._edits.pop(item["id"], None)
        match item:
            case {"type": "agentMessage", "questions": [_, *_] as questions} if not subagent:
                self._requests.ask_after_turn([(each["title"], each.get("options") or []) for each in questions])
                self._assignment.say("message", item["text"])
            case {"type": "agentMessage", "text": text} if text.strip():
                is_summary = subagent and item.get("phase") != "commentary"
                self._assignment.say("message", f"finished: {text}" if is_summary else text, subagent)
            case {"type": "fileChange", "status": "failed", "changes": changes}:
                for change in changes:
                    self._assignment.sandbox.spot_failed_write(self._assignment.files.cwd / change["path"])
            case {"type": "commandExecution", "status": status}:
                output = item.get("aggregatedOutput") or ""
                self._assignment.tool_output(output, subagent, tool="command", failed=status != "completed")

    def follow_rollout(self, path: Path) -> None:
        self._rollout, self._rollout_read = path, path.stat().st_size if path.exists() else 0

    def read_rollout(self) -> None:
        """A command that fails at once can be reported to nobody but the model."""
        if not self._rollout or not self._rollout.exists():
            return
        with self._rollout.open("rb") as rollout:
            rollout.seek(self._rollout_read)
            while (line := rollout.readline(MAX_MESSAGE_BYTES)).endswith(b"\n"):
                self._rollout_read += len(line)
                if b'_call_output"' in line[:300]:
                    output = json.loads(line)["payload"].get("output")
                    parts = [part.get("text", "") for part in output] if isinstance(output, list) else [str(output)]
                    self._assignment.sandbox.spot_blocks(text := "\n".join(parts))
                    if forbidden := _FORBIDDEN.search(text[:2000]):
                        self._progress.denied(f"$ {_script(forbidden[1])}, by a deny rule")

    async def decide(self, method: str, params: Message) -> Message | None:
        match method:
            case "item/commandExecution/requestApproval" if not self._needs_a_person(params.get("reason") or ""):
                return {"decision": "accept"}
            case "item/commandExecution/requestApproval":
                folder = params.get("cwd") or str(self._assignment.files.cwd)
                where = "" if Path(folder) == self._assignment.files.cwd else f"in {folder}"
                answer = await self._approve(f"$ {_script(params.get('command') or '')}", where)
                return {"decision": "accept" if answer.granted else "decline"}
            case "item/fileChange/requestApproval":
                changes = self._edits.get(params["itemId"], [])
                title, diff = self._describe_edit(params["itemId"]), "\n".join(map(_diff, changes))
                granted = self._is_own_edit(changes) or (await self._approve(title, diff)).granted
                return {"decision": "accept" if granted else "decline"}
            case "item/permissions/requestApproval":
                answer = await self._approve(f"more permissions: {json.dumps(params['permissions'])}")
                return {"permissions": params["permissions"] if answer.granted else {}}
            case "mcpServer/elicitation/request":
                answer = await self._approve(f"{params.get('serverName')}: {params.get('message')}")
                return {"action": "accept", "content": {}} if answer.granted else {"action": "decline"}
            case "item/tool/requestUserInput":
                answers = {}
                for question in params["questions"]:
                    options = [option["label"] for option in question.get("options") or []]
                    answer = await self._requests.ask(
                        question["question"], options, question is not params["questions"][-1]
                    )
                    answers[question["id"]] = {"answers": [answer.text]}
                return {"answers": answers}
        return None

    def _needs_a_person(self, reason: str) -> bool:
        """For a command. Codex's own doubts count only without a sandbox, and a `prompt` rule of the user's always."""
        return self._assignment.job.sandbox == "unavailable" or "` requires approval" in reason

    async def _approve(self, title: str, detail: str = "") -> Answer:
        answer = await self._requests.approve(title, detail)
        if not answer.granted and self._assignment.job.ask:
            self._tell(answer.text)  # Codex's decision has no field for the person's reason
        return answer

    def _describe_edit(self, item_id: str) -> str:
        def describe(change: Message) -> str:
            moved = change["kind"].get("move_path")
            return f"{change['kind']['type']} {relative(change['path'])}" + (f" to {relative(moved)}" if moved else "")

        relative = self._assignment.relative
        return ", ".join(map(describe, self._edits.get(item_id, [])))

    def _is_own_edit(self, changes: list[Message]) -> bool:
        """Without a sandbox Codex asks about every edit, also in its own worktree."""
        worktree = self._assignment.files.worktree
        if self._assignment.job.sandbox != "unavailable" or not self._assignment.files.may_write or not changes:
            return False
        named = [name for change in changes for name in (change["path"], change["kind"].get("move_path")) if name]
        return all(may_edit(worktree / name, [worktree]) for name in named)


def _diff(change: Message) -> str:
    """For a whole file Codex sends its content rather than a diff."""
    sign = {"add": "+", "delete": "-"}.get(change["kind"]["type"], "")
    return "\n".join(sign + line for line in change.get("diff", "").splitlines())
