"""dashboard."""

import os
import subprocess
import sys
from typing import Annotated
from urllib.parse import urlsplit

import typer

from coding_jobs.errors import BadInput
from coding_jobs.home import Home
from coding_jobs.link import Link, checked_url
from coding_jobs_cli.arguments import AsJson
from coding_jobs_cli.output import hint, say, say_json
from coding_jobs_cli.stack import connect


def _open_in_browser(address: str) -> None:
    """In a process of its own, so that a browser neither holds this command's output open nor takes its terminal."""
    nothing = subprocess.DEVNULL
    argv = [sys.executable, "-P", "-m", "webbrowser", "-t", address]
    environment = {name: value for name, value in os.environ.items() if name != "TERM"}  # rules out text browsers
    subprocess.Popen(argv, env=environment, stdin=nothing, stdout=nothing, stderr=nothing, start_new_session=True)


def dashboard(
    open_it: Annotated[bool, typer.Option("--open/--no-open", help="Open the link in a browser.")] = True,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="The local stack's port. Default: a free one, then the same.")
    ] = None,
    url: Annotated[
        str | None, typer.Option("--url", metavar="URL", help="The page's address behind a tunnel or proxy of yours.")
    ] = None,
    close: Annotated[bool, typer.Option("--close", help="Shut the local stack's port again.")] = False,
    as_json: AsJson = False,
) -> None:
    fleet = Link.of(Home.locate()).url
    if fleet and (port or close):
        raise BadInput(f"The dispatcher at {fleet} serves the page on its own port; leave out --port and --close.")
    if close:
        connect().close_web_port()
        return say_json({"url": None}) if as_json else say("The page's port is shut.")
    page = fleet if url is None else checked_url(url, "--url")
    link = connect().sign_in_link(page and urlsplit(page).hostname, port)
    address = f"{page or 'http://127.0.0.1:' + str(link['port'])}/sign-in?code={link['code']}"
    say_json({"url": address, "port": link["port"]}) if as_json else say(address)
    hint(f"That link signs in one browser, within {link['seconds'] // 60} minutes.")
    if url and link["port"]:
        hint(f"Point your tunnel or proxy at http://127.0.0.1:{link['port']}.")
    if open_it:
        _open_in_browser(address)
    return None
