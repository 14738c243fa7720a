"""Claude Code's hooks. The CLI would run them with its own rights, so we run them for it among the commands."""

import json
import shlex
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from coding_jobs_worker.agent_process import Message
from coding_jobs_worker.agents.driver import Assignment

_USUAL_SECONDS = 600
_BLOCKS = 2  # the exit code
_OUTPUT_IS_CONTEXT = ("UserPromptSubmit", "SessionStart")


class ClaudeCodeHooks:
    def __init__(self, assignment: Assignment, sources: list[dict[str, Any]]) -> None:
        """`sources` are the settings whose hooks config.toml allows."""
        self._assignment = assignment
        self._hooks: list[Message] = []
        self._at_start: list[tuple[str, int]] = []
        self.callbacks: dict[str, list[Message]] = {}
        for event, group, hook in _each_hook(sources):
            if hook.get("type") != "command" or "if" in hook:
                assignment.progress.warn(f"A {event} hook is left off, since only plain commands can run as hooks.")
                continue
            if event == "SessionStart":  # the CLI has passed that by the time that it hears of our hooks
                self._at_start.append((group.get("matcher") or "", len(self._hooks)))
                self._hooks.append(hook)
                continue
            call = {"hookCallbackIds": [str(len(self._hooks))], "timeout": hook.get("timeout", _USUAL_SECONDS) + 5}
            self.callbacks.setdefault(event, []).append(call | {"matcher": group.get("matcher", "")})
            self._hooks.append(hook)

    @property
    def events(self) -> list[str]:
        return [*["SessionStart"] * bool(self._at_start), *self.callbacks]

    @property
    def commands(self) -> list[str]:
        return list(map(_command_of, self._hooks))

    async def start_session(self, session_id: str, source: str) -> str:
        """Returns what those hooks have to tell the model."""
        event = {"hook_event_name": "SessionStart", "source": source, "session_id": session_id}
        event["cwd"] = str(self._assignment.files.cwd)
        matching = [
            number for matcher, number in self._at_start if matcher in ("", "*") or source in matcher.split("|")
        ]
        answers = [await self.run({"callback_id": number, "input": event}) for number in matching]
        return "\n".join(
            filter(None, (each.get("hookSpecificOutput", {}).get("additionalContext") for each in answers))
        )

    async def run(self, request: Message) -> Message:
        hook, event = self._hooks[int(request["callback_id"])], request["input"].get("hook_event_name")
        assignment, feed = self._assignment, json.dumps(request["input"]).encode()
        variables = {"CLAUDE_PROJECT_DIR": str(assignment.files.worktree)}
        assignment.progress.running_commands.add(running := f"hook {id(request)}")
        try:
            seconds = hook.get("timeout", _USUAL_SECONDS)
            done = await assignment.sandbox.commands.run(_command_of(hook), feed, variables, seconds)
        finally:
            assignment.progress.running_commands.discard(running)
            assignment.progress.alive()
        output, complaint = (stream.decode(errors="replace").strip() for stream in (done.stdout, done.stderr))
        assignment.sandbox.spot_blocks(complaint)
        if done.returncode == _BLOCKS:
            return {"decision": "block", "reason": complaint}
        if done.returncode:
            assignment.tool_output(f"a {event} hook failed: {complaint}", tool="hook", failed=True)
            return {}
        with suppress(ValueError):
            if isinstance(answer := json.loads(output), dict):
                return answer
        context = {"hookSpecificOutput": {"hookEventName": event, "additionalContext": output}}
        return context if output and event in _OUTPUT_IS_CONTEXT else {}


def _each_hook(sources: list[dict[str, Any]]) -> Iterator[tuple[str, Message, Message]]:
    for source in sources:
        for event, groups in source.get("hooks", {}).items():
            yield from ((event, group, hook) for group in groups for hook in group.get("hooks", []))


def _command_of(hook: Message) -> str:
    if "args" not in hook:
        return str(hook["command"])
    return shlex.join([hook["command"], *hook["args"]]).replace("${CLAUDE_PROJECT_DIR}", "'\"$CLAUDE_PROJECT_DIR\"'")
