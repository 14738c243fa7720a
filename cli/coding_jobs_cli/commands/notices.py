"""notices."""

from typing import Annotated

import typer

from coding_jobs.api import Json
from coding_jobs.errors import BadInput
from coding_jobs.notice_text import footer, headline
from coding_jobs_cli.arguments import AsJson
from coding_jobs_cli.output import hint, say, say_json
from coding_jobs_cli.render import local_time
from coding_jobs_cli.stack import connect


def _text(notice: Json) -> str:
    lines = [f"| {notice['summary']}", *footer(notice).split("\n")]
    lines += [f"Not delivered to {destination}: {why}" for destination, why in notice["undelivered"].items()]
    return "\n  ".join([f"{local_time(notice['created_at'])}  {headline(notice)}", *lines])


def notices(
    origin: Annotated[
        str | None, typer.Option(metavar="NAME", envvar="CODING_JOBS_ORIGIN", help="Only this chat's.")
    ] = None,
    unread: Annotated[bool, typer.Option("--unread", help="Only those not marked as read.")] = False,
    undelivered: Annotated[bool, typer.Option("--undelivered", help="Only those that a channel has not got.")] = False,
    mark_read: Annotated[bool, typer.Option("--mark-read", help="Mark those shown as read.")] = False,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="The origin's unread ones, then new ones.")] = False,
    limit: Annotated[int, typer.Option(metavar="N", min=1, help="At most this many of the latest.")] = 50,
    as_json: AsJson = False,
) -> None:
    if follow and (not origin or undelivered):
        raise BadInput("--follow reads the feed of one chat; give --origin, and leave out --undelivered.")
    api = connect()
    if follow and origin:
        for notice in api.notice_feed(origin):
            if as_json:
                say_json(notice, compact=True)
            else:
                say(_text(notice) + "\n")
            if mark_read:
                api.mark_read([notice["id"]])
        return
    found = [notice for notice in api.notices(origin, unread) if notice["undelivered"] or not undelivered][-limit:]
    if as_json:
        say_json(found)
    elif found:
        say("\n\n".join(map(_text, found)))
    else:
        hint("No such notices. A job leaves one if it has an origin, or a channel from --notify or default_notify.")
    if mark_read:
        api.mark_read([notice["id"] for notice in found])
