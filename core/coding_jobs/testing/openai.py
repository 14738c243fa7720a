"""Replies in the wire format of OpenAI's Responses API."""

import json
import uuid
from typing import Any

from coding_jobs.testing.steps import INPUT_TOKENS, OUTPUT_TOKENS, Ask, Call, Reply, Run, Say, Write

_LONGEST_WAIT_MS = 30_000  # after this Codex hands the turn back to the model, and the command runs on


def _item(step: Reply) -> dict[str, Any]:
    unique = uuid.uuid4().hex[:12]
    match step:
        case Say():
            content = [{"type": "output_text", "text": step.text}]
            return {"type": "message", "id": f"msg_{unique}", "role": "assistant", "content": content}
        case Write():
            lines = "".join(f"+{line}\n" for line in step.content.splitlines())
            patch = f"*** Begin Patch\n*** Add File: {step.path}\n{lines}*** End Patch"
            return {"type": "custom_tool_call", "call_id": f"call_{unique}", "name": "apply_patch", "input": patch}
        case Ask():
            return _item(
                Call("request_user_input_async", {"questions": [{"title": step.question, "options": step.options}]})
            )
        case Run():
            return _item(Call("exec_command", {"cmd": step.command, "yield_time_ms": _LONGEST_WAIT_MS}))
    call = {
        "type": "function_call",
        "call_id": f"call_{unique}",
        "name": step.tool,
        "arguments": json.dumps(step.arguments),
    }
    return {**call, "namespace": step.namespace} if step.namespace else call


def events(step: Reply, request: dict[str, Any]) -> list[dict[str, Any]]:
    response = {"id": f"resp_{uuid.uuid4().hex[:12]}"}
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS, "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS}
    item = {"id": f"item_{uuid.uuid4().hex[:12]}", "status": "completed", **_item(step)}
    text = (
        [{"type": "response.output_text.delta", "item_id": item["id"], "delta": step.text}]
        if isinstance(step, Say)
        else []
    )
    return [
        {"type": "response.created", "response": {**response, "created_at": 0, "model": request["model"]}},
        {"type": "response.output_item.added", "output_index": 0, "item": item},
        *text,
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": {**response, "usage": usage}},
    ]
