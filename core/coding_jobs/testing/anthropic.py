"""Replies in the wire format of Anthropic's Messages API."""

import json
import uuid
from typing import Any

from coding_jobs.testing.steps import INPUT_TOKENS, OUTPUT_TOKENS, Ask, Call, Reply, Run, Say, Write


def _call(step: Run | Write | Ask | Call) -> Call:
    match step:
        case Run():
            return Call("Bash", {"command": step.command})
        case Write():
            return Call("Write", {"file_path": step.path, "content": step.content})
        case Ask():
            options = [{"label": option, "description": option} for option in step.options]
            question = {"question": step.question, "header": "Question", "options": options, "multiSelect": False}
            return Call("AskUserQuestion", {"questions": [question]})
    return step


def events(step: Reply, request: dict[str, Any]) -> list[dict[str, Any]]:
    unique = uuid.uuid4().hex[:24]
    block: dict[str, Any]
    if isinstance(step, Say):
        block, delta, stop = {"type": "text", "text": ""}, {"type": "text_delta", "text": step.text}, "end_turn"
    else:
        call = _call(step)
        block = {"type": "tool_use", "id": f"toolu_{unique}", "name": call.tool, "input": {}}
        delta, stop = {"type": "input_json_delta", "partial_json": json.dumps(call.arguments)}, "tool_use"
    message = {"id": f"msg_{unique}", "type": "message", "role": "assistant", "model": request["model"], "content": []}
    return [
        {"type": "message_start", "message": {**message, "usage": {"input_tokens": INPUT_TOKENS, "output_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": OUTPUT_TOKENS}},
        {"type": "message_stop"},
    ]
