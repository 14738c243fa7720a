"""An ACP agent's tool calls as progress, and its requests to make them as ours."""

import asyncio
import difflib
import re
from pathlib import Path

from coding_jobs_worker.agent_process import Message
from coding_jobs_worker.agents.acp_setup import BY_A_RULE, AcpSetup
from coding_jobs_worker.agents.driver import Assignment
from coding_jobs_worker.agents.reach import is_plainly_in_temp, may_edit, stays_inside
from coding_jobs_worker.answer import Answer

_READS, _EDITS = ("read", "search"), ("edit", "delete", "move")
_URL = re.compile(r"\w+://\S+")


def _text(call: Message) -> str:
    return "\n".join(item.get("content", {}).get("text", "") for item in call["content"] if item["type"] == "content")


def _diff(call: Message) -> str:
    def lines(change: Message) -> list[str]:
        before, after = (change.get("oldText") or "").splitlines(), change["newText"].splitlines()
        return list(difflib.unified_diff(before, after, change["path"], change["path"], lineterm=""))

    diff = "\n".join(line for item in call["content"] if item["type"] == "diff" for line in lines(item))
    return diff or str(call["arguments"].get("diff", ""))


class AcpCalls:
    def __init__(self, assignment: Assignment, setup: AcpSetup) -> None:
        self._assignment = assignment
        self._setup = setup
        self._progress = assignment.progress
        self._open: dict[str, Message] = {}
        self._ended: set[str] = set()
        self._allowed: set[str] = set()  # and not yet ended
        self._change = asyncio.Event()

    def update(self, news: Message) -> None:
        call_id = news["toolCallId"]
        if call_id in self._ended:
            return
        call = self._open.setdefault(call_id, {"kind": "other", "title": "", "content": [], "arguments": {}})
        call |= {name: value for name, value in news.items() if value is not None}
        call["arguments"] = call["arguments"] | (news.get("rawInput") or {})
        if call.get("status") in ("completed", "failed"):
            self._end(self._open.pop(call_id))
        elif call["kind"] == "think":  # a subagent, which says nothing until it ends
            self._progress.running_commands.add(call_id)
        self._change.set()

    def end_turn(self) -> None:
        """A turn that was cut short leaves calls open."""
        self._ended |= self._open.keys()
        for calls in (self._open, self._allowed, self._progress.running_commands):
            calls.clear()
        self._lift_guards()
        self._change.set()

    def _end(self, call: Message) -> None:
        call_id, failed = call["toolCallId"], call["status"] == "failed"
        self._ended.add(call_id)
        self._progress.running_commands.discard(call_id)
        if call_id in self._allowed or not call.get("is_asked"):
            if call_id in self._allowed:
                self._allowed.discard(call_id)
                self._lift_guards()
                if call["kind"] == "execute" and not failed:
                    self._assignment.sandbox.commands.confirm_used()
            if not call.get("is_asked") and call["title"]:
                self._announce(call)
            if failed and (refusal := self._setup.own_refusal(_text(call))):
                self._progress.denied(
                    f"{self.describe(call)}: {refusal}" if call["title"] and refusal == BY_A_RULE else refusal
                )
            elif failed or call["kind"] not in (*_READS, *_EDITS):
                self._assignment.tool_output(_text(call), tool=call["kind"], failed=failed)

    def _lift_guards(self) -> None:
        sandbox = self._assignment.sandbox
        sandbox.commands.go_on()
        if sandbox.is_on:
            sandbox.egress.is_fetching = False

    def _announce(self, call: Message) -> None:
        self._assignment.say("tool", self.describe(call), tool=call["kind"])

    def _paths(self, call: Message) -> list[Path]:
        return [self._assignment.files.cwd / place["path"] for place in call.get("locations", [])]

    def describe(self, call: Message) -> str:
        if call["kind"] == "think":
            return f"Agent {call['title']}"
        if call["kind"] == "execute":
            return f"$ {call['arguments'].get('command', call['title'])}"
        if call["kind"] in ("read", *_EDITS) and (paths := self._paths(call)):
            return f"{call['kind']} {', '.join(dict.fromkeys(map(self._assignment.relative, paths)))}"
        return f"{call['kind']} {call['title']}".removeprefix("other ")

    async def next_up(self, asked: Message) -> Message | None:
        """The call that a request is about, once no other runs; None if it has ended meanwhile.

        One at a time, or a command could swap a link between our look at a path and the tool's use of it.
        """
        call_id = asked["toolCallId"]
        self.update({"toolCallId": call_id, "is_asked": True})
        # OpenCode's request to read does not say what, and may overtake the update that does.
        is_vague = asked["kind"] in _READS and "rawInput" in asked
        while call_id in self._open and (self._allowed or (is_vague and not self._open[call_id]["arguments"])):
            self._change.clear()
            await self._change.wait()
        if not (call := self._open.get(call_id)):
            return None
        told = {name: value for name, value in asked.items() if value}
        return call | told | {"arguments": call["arguments"] | asked.get("rawInput", {})}

    async def decide(self, call: Message) -> Answer:
        self._announce(call)
        answer, sandbox = Answer(True), self._assignment.sandbox
        if call["kind"] in (*_READS, *_EDITS) and not self._setup.is_vendors_tool(call):
            await sandbox.commands.pause()
        if call["kind"] == "fetch" and not self._setup.is_vendors_tool(call):
            urls = _URL.findall(call["arguments"].get("url") or call["title"])
            answer = await self._assignment.may_fetch(urls)
            self._setup.prepare_fetch(urls if answer.granted else [])
            if sandbox.is_on:
                sandbox.egress.is_fetching = answer.granted
        elif not self._is_within_the_level(call):
            self._lift_guards()
            folder = self._setup.command_folder(call) if call["kind"] == "execute" else None
            detail = f"in {folder}" if folder else _diff(call)
            answer = await self._assignment.control.requests.approve(self.describe(call), detail)
        if answer.granted and call["toolCallId"] in self._open:
            self._allowed.add(call["toolCallId"])
            if call["kind"] == "execute":
                self._progress.running_commands.add(call["toolCallId"])
                command = self.describe(call).removeprefix("$ ")
                sandbox.commands.permit(command if self._setup.passes_commands_verbatim else None)
        else:
            self._lift_guards()
        return answer

    def _is_within_the_level(self, call: Message) -> bool:
        files, temp = self._assignment.files, self._assignment.sandbox.own_temp if self._setup.temp else None
        if self._setup.is_vendors_tool(call):
            return True
        if call["kind"] == "execute":
            return not self._setup.commands_need_approval
        if call["kind"] in _READS:
            roots = [files.worktree, *self._setup.writable, *self._setup.opened, *self._setup.own_output, *files.lent]
            return all(
                stays_inside(path, roots) or is_plainly_in_temp(path, temp)
                for path in self._setup.unchecked_reads(call)
            )
        if call["kind"] in _EDITS and files.may_write and (paths := self._paths(call)):
            return all(
                may_edit(path, [files.worktree, *self._setup.writable]) or is_plainly_in_temp(path, temp)
                for path in paths
            )
        return False
