"""The real Claude Code and Codex as a person's chat, kept open so that they can be woken."""

import json
import queue
import subprocess
import threading

from coding_jobs.testing.model import MADE_UP_KEY
from tests.support.waiting import until


class Chat:
    def __init__(self, machine, agent):
        self.agent = agent
        self._messages = queue.Queue()
        variables = {
            "ANTHROPIC_BASE_URL": machine.model.url,
            "ANTHROPIC_API_KEY": MADE_UP_KEY,
            "SCRIPTED_KEY": MADE_UP_KEY,
        }
        variables["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"] = "1"
        argv = ["codex", "app-server", "--disable=plugins", "--disable=apps"]
        if agent == "claude-code":
            argv = ["claude", "-p", "--verbose", "--input-format=stream-json", "--output-format=stream-json"]
            argv.append("--allowedTools=mcp__coding-jobs")
        pipe, environment = subprocess.PIPE, machine.env | variables
        self._process = subprocess.Popen(argv, cwd=machine.repo, env=environment, stdin=pipe, stdout=pipe, text=True)
        threading.Thread(
            target=lambda: [self._messages.put(json.loads(line)) for line in self._process.stdout], daemon=True
        ).start()
        if agent == "codex":
            self._call("initialize", clientInfo={"name": "test", "version": "1"})
            self._send({"method": "initialized"})
            # Both CLIs would begin a turn without a server that is slow to start.
            awaited = {"mcp_servers.coding-jobs.required": True, "mcp_servers.coding-jobs.startup_timeout_sec": 60}
            started = self._call("thread/start", sandbox="workspace-write", approvalPolicy="never", config=awaited)
            self.thread = started["thread"]["id"]
        else:
            until(self._has_our_tools)

    def _has_our_tools(self):
        self._send({"type": "control_request", "request_id": "status", "request": {"subtype": "mcp_status"}})
        servers = self._next(lambda message: message.get("type") == "control_response")["response"]["response"][
            "mcpServers"
        ]
        return any(each["status"] == "connected" for each in servers)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.stdin.close()
        try:
            self._process.wait(10)
        finally:
            self._process.kill()

    def say(self, text):
        if self.agent == "codex":
            self._call("turn/start", threadId=self.thread, input=[{"type": "text", "text": text}])
        else:
            self._send({"type": "user", "message": {"role": "user", "content": text}})
        self.wait_for_turn()

    def wait_for_turn(self):
        self._next(lambda message: message.get("type") == "result" or message.get("method") == "turn/completed")

    def _send(self, message):
        print(json.dumps(message), file=self._process.stdin, flush=True)

    def _call(self, method, **params):
        self._send({"id": method, "method": method, "params": params})
        return self._next(lambda message: message.get("id") == method)["result"]

    def _next(self, is_wanted):
        while not is_wanted(message := self._messages.get(timeout=90)):
            pass
        return message
