"""Claude Code's tokens and cost, for this process alone: its own totals run on across resumes and forks."""

from coding_jobs.models import Usage
from coding_jobs_worker.agent_process import Message

_INPUT_TOKENS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
_INPUT_TOKENS_IN_RESULT = ("inputTokens", "cacheCreationInputTokens", "cacheReadInputTokens")


class ClaudeCodeUsage:
    """Only a result tells the cost, but a turn that is killed has none, so each reply is counted as it comes."""

    def __init__(self) -> None:
        self._settled = Usage()
        self._unsettled: dict[str, Usage] = {}
        self._streaming = ""

    @property
    def total(self) -> Usage:
        return sum(self._unsettled.values(), self._settled)

    def count_reply(self, reply: Message) -> None:
        if reply.get("id") not in self._unsettled and (used := reply.get("usage")):
            tokens = sum(used.get(name) or 0 for name in _INPUT_TOKENS)
            self._unsettled[reply["id"]] = Usage(input_tokens=tokens, output_tokens=used.get("output_tokens") or 0)

    def count_stream_event(self, event: Message) -> None:
        if event.get("type") == "message_start":
            self._streaming = event["message"]["id"]
            self.count_reply(event["message"])
        elif event.get("type") == "message_delta" and self._streaming in self._unsettled:
            self._unsettled[self._streaming].output_tokens = event.get("usage", {}).get("output_tokens", 0)

    def settle(self, result: Message) -> None:
        for model in (result.get("model_usage_since_last_result") or {}).values():
            tokens = sum(model.get(name, 0) for name in _INPUT_TOKENS_IN_RESULT)
            cost = model.get("costUSD") or None
            self._settled += Usage(input_tokens=tokens, output_tokens=model["outputTokens"], cost_usd=cost)
            self._unsettled.clear()
