"""mcp and handoff."""

import os
from pathlib import Path

import typer

from coding_jobs.errors import Refused
from coding_jobs.plan import JOB_VARIABLE
from coding_jobs.reports import report
from coding_jobs.sources import Sources
from coding_jobs_cli.chat import handoff as files
from coding_jobs_cli.chat.wake import is_told_by
from coding_jobs_cli.output import say, tell
from coding_jobs_cli.render import request_text
from coding_jobs_cli.stack import connect
lazy from coding_jobs_cli.chat.server import build_server


def _refuse_inside_a_job(command: str) -> None:
    if os.environ.get(JOB_VARIABLE):
        raise Refused(f"A job cannot use {command}; to let it delegate, set expose_tools in config.toml.")


def mcp() -> None:
    _refuse_inside_a_job("the MCP server")
    build_server().run()
    os._exit(0)  # a call that is still following a job must not keep us here once the client has gone


def handoff() -> None:
    _refuse_inside_a_job("handoff")
    thread = os.environ.get("CODEX_THREAD_ID")
    origin = thread and f"codex:{thread}"
    with files.claimed_task(Path.cwd()) as options:
        api = connect()
        job = api.start(options, Sources(options), confined=True, origin=origin)
    tell(f"{job['id']} has started.")
    if request := next(filter(None, map(api.request_in, api.events(job["id"], follow=True))), None):
        tell(request_text(request))
    job = api.show(job["id"])
    unread = api.notices(origin, unread=True) if origin else []
    api.mark_read([each["id"] for each in unread if is_told_by(each, job)])
    tell(report({**job, "result": None}))
    if job["result"]:
        say(job["result"])
    raise typer.Exit(int(job["status"] != "succeeded"))
