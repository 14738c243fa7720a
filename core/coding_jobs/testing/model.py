"""The scripted model's server."""

import json
import re
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self

from coding_jobs.json_settings import strings_in
from coding_jobs.testing import anthropic, gemini, openai, opencode
from coding_jobs.testing.steps import Fail, Hold, Reply, Say, Step

_IN_ONE_PIECE = ":generateContent"
_FORMATS = {
    "/messages": anthropic.events,
    "/responses": openai.events,
    ":streamGenerateContent": gemini.events,
    _IN_ONE_PIECE: gemini.events,
}
MADE_UP_KEY = "sk-made-up-for-the-scripted-model"


@dataclass
class ModelRequest:
    at: float
    headers: dict[str, str]
    body: dict[str, Any]

    @property
    def text(self) -> str:
        """Every string in the request, for looking up what the model was told."""
        return "\n".join(strings_in(self.body))


def _frame(event: dict[str, Any]) -> str:
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


class ScriptedModel(ThreadingHTTPServer):
    """Each request takes the script's next step. Past the end the model says "Done."."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, steps: Iterable[Step] = (), port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests: list[ModelRequest] = []
        self._steps = deque(steps)
        self._lock = threading.Lock()
        # Asked first. For a second agent that runs beside the scripted one, whose requests come in any order.
        self.intercept: Callable[[ModelRequest], Reply | Fail | None] = lambda request: None

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def script(self, *steps: Step) -> None:
        """Replace what is left of the script."""
        with self._lock:
            self._steps = deque(steps)

    def set_up_agents(self, home: Path) -> str:
        """Point the CLIs whose HOME is `home` at this model. Returns the lines for coding-jobs' config.toml."""
        for folder in (".codex", ".config/opencode", ".gemini"):
            (home / folder).mkdir(parents=True, exist_ok=True)
        provider = {"anthropic": {"options": {"baseURL": f"{self.url}/v1"}}}
        opencode = {"model": "anthropic/claude-sonnet-4-6", "provider": provider}
        (home / ".config/opencode/opencode.json").write_text(json.dumps(opencode))
        # With no model named, Gemini would first ask one which to use.
        gemini_settings = {"model": {"name": "gemini-2.5-pro"}, "general": {"maxAttempts": 1}}
        (home / ".gemini/settings.json").write_text(json.dumps(gemini_settings))
        (home / ".codex/config.toml").write_text(
            'model_provider = "scripted"\n'
            "analytics.enabled = false\n"
            "[model_providers.scripted]\n"
            f'name = "Scripted model"\nbase_url = "{self.url}/v1"\nenv_key = "SCRIPTED_KEY"\nwire_api = "responses"\n'
            "request_max_retries = 0\nstream_max_retries = 1\n"
        )
        return (
            f'agents.claude-code.api_key = "{MADE_UP_KEY}"\n'
            f'agents.claude-code.extra_env.ANTHROPIC_BASE_URL = "{self.url}"\n'
            'agents.claude-code.extra_env.CLAUDE_CODE_MAX_RETRIES = "1"\n'
            f'agents.codex.api_key = "{MADE_UP_KEY}"\n'
            f'agents.opencode.api_key = "{MADE_UP_KEY}"\n'
            f'agents.gemini.api_key = "{MADE_UP_KEY}"\n'
            f'agents.gemini.extra_env.GOOGLE_GEMINI_BASE_URL = "{self.url}"\n'
        )

    def no_other_hosts(self) -> dict[str, str]:
        """Variables that name this server as the proxy, so that a request for any other host is refused here."""
        return {"HTTP_PROXY": self.url, "HTTPS_PROXY": self.url, "NO_PROXY": "127.0.0.1,localhost"}

    def next_step(self, request: ModelRequest) -> Reply | Fail | None:
        """None if the script was replaced while this request was held: its agent is gone."""
        self.requests.append(request)
        if intercepted := self.intercept(request):
            return intercepted
        script = self._steps
        while True:
            with self._lock:
                if script is not self._steps:
                    return None
                step = script.popleft() if script else Say("Done.")
                if isinstance(step, Fail) and step.times > 1:
                    script.appendleft(replace(step, times=step.times - 1))
            if not isinstance(step, Hold):
                return step
            step.reached.set()
            step.release.wait()

    def handle_error(self, request: object, client_address: object) -> None:
        """An agent that is killed resets its connections."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: ScriptedModel

    def do_GET(self) -> None:
        self._reply(426 if self.headers["upgrade"] else 404, "application/json", "{}")  # 426: no WebSocket, use HTTP

    def do_POST(self) -> None:
        raw = self.rfile.read(int(self.headers["content-length"] or 0))
        path = self.path.partition("?")[0]
        events = next((events for end, events in _FORMATS.items() if path.endswith(end)), None)
        if not events:
            return self._reply(404, "application/json", "{}")
        body = json.loads(raw)
        if named := re.search(r"/models/(.+):", path):
            body["model"] = named[1]
        request = ModelRequest(time.time(), {name.lower(): value for name, value in self.headers.items()}, body)
        step = self.server.next_step(request)
        if step is None:
            step = Fail(500)
        if isinstance(step, Fail):
            error = {"type": "api_error", "message": f"scripted failure {step.status}", **step.error}
            headers = {"retry-after-ms": "1", **step.headers}  # or OpenCode would try for over a minute
            return self._reply(step.status, "application/json", json.dumps({"type": "error", "error": error}), headers)
        step = opencode.with_its_tools(step) if opencode.is_asking(request.headers) else step
        if path.endswith(_IN_ONE_PIECE):
            return self._reply(200, "application/json", json.dumps(events(step, body)[0]))
        frames = map(_frame, events(step, body))
        return self._reply(200, "text/event-stream", "".join(frames))

    def _reply(self, status: int, content_type: str, text: str, headers: dict[str, str] | None = None) -> None:
        self.send_response(status)
        for name, value in {"content-type": content_type, "content-length": str(len(text)), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, format: str, *args: object) -> None:
        """Requests are kept in `ScriptedModel.requests` instead."""
