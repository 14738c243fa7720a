"""Waking the conversation that started a job. Only a process on its machine, and started by it, can."""

import json
import os
import socket
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from coding_jobs.agents import find_program
from coding_jobs.api import Api, Json
from coding_jobs.errors import CodingJobsError
from coding_jobs.home import Home
from coding_jobs.settings import load_settings
from coding_jobs_cli.stack import connect_if_running

_RETRY_SECONDS = 3
_SEND_SECONDS = 20


def notice_line(notice: Json) -> str:
    """It arrives with a user's authority, so it holds ids and a status, and nothing that an agent wrote."""
    if not notice["job_id"]:
        return f"[coding-jobs] There is a {notice['kind']} notice for the user; `coding-jobs notices` shows it."
    events = {"request": "is waiting for an answer", "login": "is held by an expired login"}
    event = events.get(notice["kind"], f"has ended: {notice['status']}")
    return f"[coding-jobs] Job {notice['job_id']} {event}. check_coding_job has the details."


def is_told_by(notice: Json, job: Json) -> bool:
    """A notice of this job is news only if it came after the job was read."""
    return bool((notice["job_id"], notice["status"]) == (job["id"], job["status"]))


def claude_code_origin() -> str | None:
    session = os.environ.get("CLAUDE_CODE_SESSION_ID")
    return f"claude-code:{session}" if session else None


def _send(origin: str, text: str) -> None:
    agent, _, conversation = origin.partition(":")
    if agent == "codex":
        program = find_program("codex", load_settings(Home.locate().config_file), os.environ) or "codex"
        argv = [program, "queue", f"--thread={conversation}", f"--message={text}"]
        subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=_SEND_SECONDS)
        return
    lines = [
        {"type": "auth", "token": os.environ["CLAUDE_CODE_MESSAGING_TOKEN"]},
        {"type": "user", "message": {"role": "user", "content": text}},
    ]
    with socket.socket(socket.AF_UNIX) as inbox:
        inbox.settimeout(_SEND_SECONDS)
        inbox.connect(os.environ["CLAUDE_CODE_MESSAGING_SOCKET"])
        inbox.sendall("".join(json.dumps(line) + "\n" for line in lines).encode())


class Waker:
    """A notice that cannot be sent stays unread, and goes with the result of the conversation's next call."""

    def __init__(self) -> None:
        self._followed: set[str] = set()
        self._changed = threading.Condition()
        self._calls: list[str] = []  # the origins whose calls are under way

    def follow(self, origin: str) -> None:
        if origin not in self._followed and origin.startswith(("claude-code:", "codex:")):
            self._followed.add(origin)
            threading.Thread(target=self._follow_forever, args=(origin,), daemon=True).start()

    @contextmanager
    def during_call(self, origin: str) -> Iterator[None]:
        """The call's own result tells what happens meanwhile, so nothing is sent twice."""
        self.follow(origin)
        with self._changed:
            self._calls.append(origin)
        try:
            yield
        finally:
            with self._changed:
                self._calls.remove(origin)
                self._changed.notify_all()

    def _follow_forever(self, origin: str) -> None:
        while True:
            with suppress(CodingJobsError):  # an idle chat starts no services; its next call does
                api = connect_if_running()
                for _ in api.notice_feed(origin):
                    self._deliver(api, origin)
            time.sleep(_RETRY_SECONDS)

    def _deliver(self, api: Api, origin: str) -> None:
        with self._changed, suppress(OSError, KeyError, subprocess.SubprocessError):
            self._changed.wait_for(lambda: origin not in self._calls)
            if unread := api.notices(origin, unread=True):
                _send(origin, "\n".join(map(notice_line, unread)))
                api.mark_read([notice["id"] for notice in unread])
