"""Replies in the wire format of Google's Gemini API."""

from typing import Any

from coding_jobs.testing.steps import INPUT_TOKENS, OUTPUT_TOKENS, Ask, Call, Reply, Run, Say, Write


def _part(step: Reply) -> dict[str, Any]:
    match step:
        case Say():
            return {"text": step.text}
        case Ask():  # over ACP the CLI has no tool for that
            return {"text": step.question}
        case Run():
            return _part(Call("run_shell_command", {"command": step.command}))
        case Write():
            return _part(Call("write_file", {"file_path": step.path, "content": step.content}))
    return {"functionCall": {"name": step.tool, "args": step.arguments}}


def events(step: Reply, request: dict[str, Any]) -> list[dict[str, Any]]:
    usage = {
        "promptTokenCount": INPUT_TOKENS,
        "candidatesTokenCount": OUTPUT_TOKENS,
        "totalTokenCount": INPUT_TOKENS + OUTPUT_TOKENS,
    }
    candidate = {"content": {"role": "model", "parts": [_part(step)]}, "finishReason": "STOP"}
    reply = {"candidates": [candidate], "usageMetadata": usage}
    is_for_a_google_login = "request" in request  # that service wraps both the request and the reply
    return [{"response": reply} if is_for_a_google_login else reply]
