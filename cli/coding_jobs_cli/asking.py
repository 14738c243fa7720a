"""Putting a job's request to the person at the terminal."""

import re
import select
import sys
import termios
from contextlib import suppress

from coding_jobs.api import Api
from coding_jobs.errors import Refused
from coding_jobs_cli.output import tell
from coding_jobs_cli.render import request_text

_LOOK_SECONDS = 0.5


def ask_on_terminal(api: Api, request_id: str) -> None:
    """Returns when the request has its answer, from here or from elsewhere. Without a terminal it only says how."""
    if not (request := api.open_request(request_id)):
        return
    tell(request_text(request, with_commands=not sys.stdin.isatty()))
    if not sys.stdin.isatty():
        return
    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # what was typed before the request was shown is no answer to it
    is_question = request["kind"] == "question"
    print(
        "Your answer: " if is_question else "Allow it? yes, always, or no and why: ",
        end="",
        file=sys.stderr,
        flush=True,
    )
    while not select.select([sys.stdin], [], [], _LOOK_SECONDS)[0]:
        if not api.open_request(request_id):
            tell("")
            return
    typed = sys.stdin.readline().strip()
    if not is_question and re.match(r"(yes|always|ok|okay)\b.", typed.lower()):
        tell("That is not a plain yes, so nothing is decided yet.")
        ask_on_terminal(api, request_id)
        return
    with suppress(Refused):  # someone else was quicker
        if is_question and typed:
            api.respond(request_id, "answer", typed)
        elif typed.lower() in ("y", "yes", "a", "always"):
            api.respond(request_id, "approve", always=typed.lower().startswith("a"))
        else:
            api.respond(request_id, "deny", "" if typed.lower() in ("n", "no") else typed)
