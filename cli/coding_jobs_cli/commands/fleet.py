"""dispatcher, worker, join and leave: this machine's part in a fleet."""

import json
import os
import re
import socket
import sys
from pathlib import Path
from typing import Annotated, NoReturn
from urllib.parse import urlsplit

import typer

from coding_jobs.errors import BadInput, Refused
from coding_jobs.home import GIVEN_PLAN_KEY, GIVEN_REDIS_URL, Home
from coding_jobs.hosts import as_address
from coding_jobs.link import LINK_FILE, Link, checked_token, checked_url, is_run_by_hand
from coding_jobs.states import UNFINISHED
from coding_jobs.transport import Transport
from coding_jobs_cli.arguments import AsJson
from coding_jobs_cli.output import hint, say, say_json
from coding_jobs_cli.prompts import read_secret
from coding_jobs_cli.stack import connect_if_running, local_stack

_SHORTEST_TOKEN = 8
PlainHttp = Annotated[
    bool, typer.Option("--plain-http", help="Allow HTTP without TLS beyond loopback, as behind a proxy or in a VPN.")
]


def _become(program: str, options: dict[str, object]) -> NoReturn:
    """In place of this process, so that whoever started it can signal it."""
    os.environ |= {"CODING_JOBS_HOME": str(Home.locate().data)} if os.environ.get("CODING_JOBS_HOME") else {}
    os.execv(sys.executable, [sys.executable, "-P", "-m", program, json.dumps(options)])


def _is_loopback(host: str) -> bool:
    address = as_address(host)
    return address.is_loopback if address else host == "localhost"


def _stop_own_stack(keep_redis: bool) -> None:
    """Unless its Redis goes on serving, its unfinished jobs would be out of reach."""
    stack = local_stack()
    if "dispatcher" in stack.record()["processes"] and not keep_redis:
        transport = Transport(stack.home, link=Link(None, None))
        if stack.is_supervised() and any(map(transport.request("GET", "/status")["jobs"].get, UNFINISHED)):
            raise Refused(
                "This machine's own stack has unfinished jobs; wait for them, or `coding-jobs down --cancel`."
            )
        stack.stop()


def _forget_dispatcher(home: Home) -> None:
    for name in (LINK_FILE, GIVEN_REDIS_URL, GIVEN_PLAN_KEY):
        (home.state / name).unlink(missing_ok=True)


def dispatcher(
    listen: Annotated[str, typer.Option(metavar="HOST:PORT", help="0.0.0.0:8443 is every address.")] = "127.0.0.1:8443",
    tls: Annotated[bool, typer.Option("--tls", help="Use TLS on loopback too.")] = False,
    tls_cert: Annotated[Path | None, typer.Option(metavar="FILE", help="Default: one that it makes itself.")] = None,
    tls_key: Annotated[Path | None, typer.Option(metavar="FILE", help="The key of --tls-cert.")] = None,
    plain_http: PlainHttp = False,
) -> None:
    if not (match := re.fullmatch(r"\[?([\w.:-]*?)\]?:(\d{1,5})", listen.strip())) or int(match[2]) > 65535:
        raise BadInput(f"{listen!r} is not HOST:PORT; write it like 0.0.0.0:8443.")
    if (plain_http and (tls or tls_cert)) or (tls_key and not tls_cert):
        raise BadInput("Give --plain-http alone, or --tls-cert with its --tls-key; leave the other out.")
    if 0 < len(os.environ.get("CODING_JOBS_TOKEN", "").strip()) < _SHORTEST_TOKEN:
        raise BadInput("CODING_JOBS_TOKEN is too short for an admin's token; make one with `openssl rand -hex 32`.")
    host, home, has_redis = match[1] or "0.0.0.0", Home.locate(), bool(os.environ.get("CODING_JOBS_REDIS_URL"))
    os.environ.pop("CODING_JOBS_URL", None)  # where others find it need not be an address that it can reach
    _stop_own_stack(keep_redis=not has_redis)
    (home.state / GIVEN_PLAN_KEY).unlink(missing_ok=True)
    if has_redis:
        home.save(GIVEN_REDIS_URL, home.redis_url())  # for a worker or Flower on this machine
    else:
        (home.state / GIVEN_REDIS_URL).unlink(missing_ok=True)
        local_stack().start(only_redis=True)
    files = {name: path and str(path.absolute()) for name, path in (("certificate", tls_cert), ("key", tls_key))}
    uses_tls = tls or bool(tls_cert) or not (plain_http or _is_loopback(host))
    _become("coding_jobs_dispatcher", {"host": host, "port": int(match[2]), "tls": uses_tls, **files})


def _as_name(text: str, option: str) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9_.=-]{0,62}", name := text.strip().lower()):
        raise BadInput(
            f"{option} takes up to 63 letters, digits, dots, dashes, underscores and equals signs, not {text!r}."
        )
    return name


def _usual_name(home: Home) -> str:
    """It is kept, since a container's or a laptop's host name changes, and a worker finds its jobs by its name."""
    file = home.state / "worker-name"
    return (file if file.exists() else home.save(file.name, socket.gethostname().partition(".")[0])).read_text()


def worker(
    name: Annotated[str | None, typer.Option(metavar="N", help="Default: this machine's host name.")] = None,
    slots: Annotated[int | None, typer.Option(metavar="N", min=0, max=256, help="Default: max_concurrent.")] = None,
    label: Annotated[list[str] | None, typer.Option(metavar="L", help="For --on. Can be repeated.")] = None,
    check: Annotated[bool, typer.Option("--check", help="Start none; exit 0 if one here is in contact.")] = False,
) -> None:
    home = Home.locate()
    if check:
        if not any(each["healthy"] and each["machine"] == home.machine_id for each in connect_if_running().workers()):
            raise Refused("No worker on this machine is in contact with the dispatcher; its output says why.")
        return
    labels = [_as_name(word, "--label") for words in label or [] for word in words.split(",")]
    name = _as_name(name or _usual_name(home), "--name")
    _become("coding_jobs_worker", {"name": name, "slots": slots, "labels": labels})


def join(
    url: Annotated[str, typer.Argument(metavar="URL", help="As `coding-jobs dispatcher` printed it.")],
    token: Annotated[
        str | None, typer.Option(metavar="TOKEN", help="Default: CODING_JOBS_TOKEN, else standard input.")
    ] = None,
    plain_http: PlainHttp = False,
    as_json: AsJson = False,
) -> None:
    home, url = Home.locate(), checked_url(url, "That")
    if url.startswith("http:") and not plain_http and not _is_loopback(urlsplit(url).hostname or ""):
        raise BadInput("Over plain HTTP your token and code can be read on the way; use https, or add --plain-http.")
    link = Link(url, checked_token(token or os.environ.get("CODING_JOBS_TOKEN") or read_secret("Token"), "That"))
    me = Transport(home, link=link).request("GET", "/me")
    _stop_own_stack(keep_redis=False)
    _forget_dispatcher(home)
    link.save(home)
    if as_json:
        say_json({"url": url, **me})
        return
    say(f"Joined {url} as {me['user']} ({me['access']}). Jobs that you start here go there, with their code.")
    if me["access"] == "admin":
        hint("To let this machine run jobs too: coding-jobs worker")


def leave(as_json: AsJson = False) -> None:
    home = Home.locate()
    _forget_dispatcher(home)
    if is_run_by_hand(home):
        raise Refused("CODING_JOBS_URL or CODING_JOBS_REDIS_URL still points elsewhere; unset it.")
    if as_json:
        say_json({"url": None})
    else:
        say("Jobs that you start here now run on this machine's own stack.")
