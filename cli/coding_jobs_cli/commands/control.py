"""steer, requests, approve, deny, answer and lift."""

from typing import Annotated

import typer

from coding_jobs.errors import Refused
from coding_jobs.text import one_line
from coding_jobs_cli.arguments import AsJson, JobId
from coding_jobs_cli.output import hint, say, say_json
from coding_jobs_cli.prompts import read_prompt
from coding_jobs_cli.render import request_text
from coding_jobs_cli.stack import connect

RequestId = Annotated[str, typer.Argument(metavar="ID", help="A request's id, or that of a job that has one.")]


def steer(
    job_id: JobId,
    message: Annotated[str, typer.Argument(metavar="MESSAGE", help="- reads it from standard input.")],
    wait: Annotated[bool, typer.Option("--wait", help="Return once the agent has it.")] = False,
    as_json: AsJson = False,
) -> None:
    api = connect()
    try:
        receipt = api.steer(job_id, read_prompt(message, None) or "")
    except Refused as refusal:
        if as_json:
            say_json({"state": "refused", "error": str(refusal)})
        raise
    if wait:
        any(event["data"].get("id") == receipt["id"] for event in api.events(job_id, follow=True))
        receipt = next(steer for steer in api.show(job_id)["steers"] if steer["id"] == receipt["id"])
    if as_json:
        say_json(receipt)
    else:
        say(f"{receipt['id']} {receipt['state']}")
    if receipt["state"] == "undelivered":
        raise Refused(f"The job ended first; the steer goes along with: coding-jobs resume {receipt['job_id']}")


def requests(as_json: AsJson = False) -> None:
    found = connect().requests()
    if as_json:
        say_json(found)
    elif found:
        say("\n\n".join(map(request_text, found)))
    else:
        hint("No job is waiting for you.")


def _respond(named: str, response: str, done: str, as_json: bool, text: str = "", always: bool = False) -> None:
    request = connect().respond(named, response, text, always)
    if as_json:
        say_json(request)
    else:
        say(f"{request['id']} {done}: {one_line(request['title'], 200)}")


def approve(
    request_id: RequestId,
    always: Annotated[bool, typer.Option("--always", help="Also approve identical requests of this job.")] = False,
    as_json: AsJson = False,
) -> None:
    _respond(request_id, "approve", "approved", as_json, always=always)


def deny(
    request_id: RequestId,
    reason: Annotated[str, typer.Argument(metavar="REASON", help="What to tell the agent.")] = "",
    as_json: AsJson = False,
) -> None:
    _respond(request_id, "deny", "denied", as_json, reason)


def answer(
    request_id: RequestId, text: Annotated[str, typer.Argument(metavar="TEXT")], as_json: AsJson = False
) -> None:
    _respond(request_id, "answer", "answered", as_json, read_prompt(text, None) or "")


def lift(as_json: AsJson = False) -> None:
    agents = connect().lift_holds()
    if as_json:
        say_json(agents)
    else:
        say(f"The jobs of {', '.join(agents)} try again now." if agents else "No credential is held.")
