"""init."""

import os
from pathlib import Path
from typing import Annotated

import tomlkit
import typer

from coding_jobs.agents.environment import agent_environment
from coding_jobs.checkout import inspect_checkout
from coding_jobs.config.monorepo import settings_in
from coding_jobs.config.packages import REPO_SETTINGS_FILE
from coding_jobs.config.proposal import propose
from coding_jobs.disk import replace_file
from coding_jobs.errors import BadInput, Refused
from coding_jobs.git.scratch import discard_all_left_scratch
from coding_jobs.home import Home
from coding_jobs.landing.check_requests import CheckFailed
from coding_jobs.landing.trying import prove
from coding_jobs.models import Check
from coding_jobs.settings import parse_repo_settings
from coding_jobs.spec import Package
from coding_jobs.text import read_user_file
from coding_jobs_cli.arguments import AsJson
from coding_jobs_cli.output import hint, say, say_json, tell

Command = Annotated[str | None, typer.Option(metavar="CMD", help="In place of the one that is proposed.")]


def _with_commands(text: str, commands: dict[str, str]) -> str:
    document = tomlkit.parse(text)
    for name, command in commands.items():
        if document.get(name) != command:
            document[name] = tomlkit.string(command, multiline="\n" in command)
    return tomlkit.dumps(document)


def init(
    setup: Command = None,
    verify: Command = None,
    env: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Pass this variable to the proof.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Write the file even if a command fails.")] = False,
    as_json: AsJson = False,
) -> None:
    checkout, home = inspect_checkout(Path(os.path.realpath(".")), None), Home.locate()
    if checkout.is_bare:
        raise BadInput(f"{checkout.repo} has no files checked out; run this in a checkout.")
    found = settings_in(checkout.settings_text(), list(map(Package.model_validate, checkout.packages(checkout.base))))
    file = checkout.repo / found.package / REPO_SETTINGS_FILE
    own, proposed = (
        parse_repo_settings(read_user_file(file) or ""),
        propose(checkout.repo, found.package, agent_environment(os.environ)),
    )
    if found.values.get("setup") is not None:  # as the top's, for a package without a lock file
        proposed = proposed._replace(setup=None)
    choices = {"setup": (setup, own.setup, proposed.setup), "verify": (verify, own.verify, proposed.verify)}
    commands = {name: given[0] for name, each in choices.items() if (given := [c for c in each if c is not None])}
    if not commands:
        raise Refused(f"No install and no tests were recognised in {file.parent}; name them with --setup and --verify.")
    parse_repo_settings(shown := _with_commands("", commands))
    where = f", in {file.parent}" * (file.parent != checkout.repo / checkout.folder)
    tell(f"{shown}Trying that in a sandbox, on commit {checkout.base[:10]}{where}.")
    for name, before in (("setup", own.setup), ("verify", own.verify)):
        if before is not None and before != commands[name]:
            tell(f"note: That will replace the {name} in {file}, which is `{before}`.")
    if checkout.has_uncommitted_changes():
        tell("note: Your uncommitted changes are not part of that.")
    is_own = "verify" in commands  # else a package has the check of a folder around it, if there is one
    about_setup = found.as_fields(commands.get("setup", found.values.get("setup")), is_verify_from_files=not is_own)
    check = commands.get("verify", found.values.get("verify"))
    checks = [Check(command=check, folder=(found.package if is_own else found.verify_folder) or ".")] if check else []
    discard_all_left_scratch(home)
    passed = True
    try:
        prove(home, checkout, about_setup, checks, env or [])
    except CheckFailed as error:
        option, passed = "--setup" if error.failure.step is None else "--verify", False
        if not force:
            way_out = f"fix that, give another with {option}, or pass --force"
            raise Refused(f"Nothing is written: {error} on your present commit; {way_out}.") from None
    old = read_user_file(file) or ""
    if is_changed := (text := _with_commands(old, commands)) != old:
        replace_file(file.resolve(), text.encode())
    if as_json:
        say_json({"file": str(file), "passed": passed, "commit": checkout.base, **dict.fromkeys(choices), **commands})
    else:
        say(f"{'It works' if passed else 'It fails'}, and {file} {'is written' if is_changed else 'says so already'}.")
    if check is None:
        tell("note: No tests were recognised, so no job will be verified; name them with `init --verify CMD`.")
    hint("Commit the file to share it. Jobs use it at once.")
