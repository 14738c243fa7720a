"""secret set, list and remove, login and logout."""

import json
import os
import re
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from coding_jobs.api import Json
from coding_jobs.errors import BadInput, Refused
from coding_jobs.home import Home
from coding_jobs_cli.arguments import AsJson
from coding_jobs_cli.output import hint, say, say_json, tell
from coding_jobs_cli.prompts import read_secret, read_standard_input
from coding_jobs_cli.render import local_time, table
from coding_jobs_cli.stack import connect
lazy from coding_jobs.agents import CLIS, find_program
lazy from coding_jobs.agents.environment import agent_environment
lazy from coding_jobs.agents.own_login import OWN_LOGINS, at_home, login_path
lazy from coding_jobs.json_settings import read_json_settings
lazy from coding_jobs.settings import load_settings

app = typer.Typer(no_args_is_help=True)
Name = Annotated[str, typer.Argument(metavar="NAME", help="For an agent's key, the agent's name.")]
Agent = Annotated[str, typer.Argument(metavar="AGENT")]
Shared = Annotated[bool, typer.Option("--shared", help="The operator's, which config.toml refers to. For admins.")]
_FOR_A_PERSON = re.compile(r"TERM|COLORTERM|BROWSER|NO_BROWSER|DISPLAY|WAYLAND_DISPLAY|XAUTHORITY|SSH_(TTY|CONNECTION)")


@app.command("set", context_settings={"allow_extra_args": True})
def set_secret(context: typer.Context, name: Name, shared: Shared = False, as_json: AsJson = False) -> None:
    """Store a secret, from standard input or a hidden prompt. It cannot be read back."""
    if context.args or "=" in name:
        raise BadInput("A value on the command line would show in `ps`; give it on standard input, or at the prompt.")
    if not (value := read_secret("Value")):
        raise BadInput("The value is empty; give it on standard input, or at the prompt.")
    stored = connect().put_credential("secrets", name, {"value": value}, shared)
    say_json(stored) if as_json else say(f"{stored['name']} is set.")


@app.command("list")
def list_secrets(shared: Shared = False, as_json: AsJson = False) -> None:
    """List the names of your secrets."""
    api = connect()
    secrets = api.credentials("secrets", shared)
    if as_json:
        return say_json(secrets)
    if secrets:
        print(table(["NAME", "UPDATED"], [[each["name"], local_time(each["updated_at"])] for each in secrets]))
    else:
        hint("There are no secrets; `coding-jobs secret set NAME` stores one.")
    if logins := [] if shared else api.credentials("logins"):
        tell(f"You are logged in to {', '.join(each['name'] for each in logins)}.")
    return None


@app.command()
def remove(name: Name, shared: Shared = False, as_json: AsJson = False) -> None:
    """Remove a secret. Running jobs keep it."""
    removed = connect().remove_credential("secrets", name, shared)
    say_json(removed) if as_json else say(f"{removed['name']} is removed.")


def _log_in_with_cli(agent: str, arguments: list[str], token: str | None) -> Json:
    """In a HOME of its own: a copy of the login that you use here would log one of the two out."""
    cli, home = CLIS[agent], Home.locate()
    if not (program := find_program(agent, load_settings(home.config_file), os.environ)):
        raise Refused(f"{agent} is not installed here; install it with `{cli.install}`.")
    home.create()
    with tempfile.TemporaryDirectory(dir=home.scratch) as folder:
        (file := login_path(cli, Path(folder))).parent.mkdir(parents=True)
        environment = at_home(agent, agent_environment(os.environ), Path(folder))
        environment |= {name: value for name, value in os.environ.items() if _FOR_A_PERSON.fullmatch(name)}
        if not arguments:
            tell(f"Sign in, then leave {cli.program} with /quit.")
        done = subprocess.run([program, *arguments], cwd=folder, env=environment, input=token, text=True, stdout=2)
        if done.returncode or not (stored := read_json_settings(file)):
            raise Refused(f"{cli.program} has left no login; try again, or give a token as docs/team.md describes.")
    return {"file": stored}


def _get_login(agent: str, arguments: list[str]) -> Json:
    if not (kind := OWN_LOGINS.get(agent)):
        if not (token := read_secret("Token")):
            raise BadInput(
                f"{agent[:64]} is none of {', '.join(OWN_LOGINS)}; give a command agent's token on standard input."
            )
        return {"token": token}
    if not (given := "" if sys.stdin.isatty() else read_standard_input().strip()):
        return _log_in_with_cli(agent, [*kind.arguments, *arguments], None)
    with suppress(ValueError):
        if isinstance(file := json.loads(given), dict):
            return {"file": file}
    return (
        _log_in_with_cli(agent, [*kind.token_arguments, *arguments], given)
        if kind.token_arguments
        else {"token": given}
    )


def login(
    agent: Agent,
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[-- OPTION...]", help="For the CLI's login.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    api, agent = connect(), agent.lower()
    if api.me()["access"] == "viewer":  # before the trouble of logging in
        raise Refused("This token can only look; ask an admin for a member's token.")
    stored = api.put_credential("logins", agent, _get_login(agent, arguments or []))
    say_json(stored) if as_json else say(f"Your login for {agent} is stored.")


def logout(agent: Agent, as_json: AsJson = False) -> None:
    removed = connect().remove_credential("logins", agent)
    say_json(removed) if as_json else say(f"Your login for {removed['name']} is removed.")
