"""demo."""

import os
import shlex
from typing import Annotated

import typer

from coding_jobs.agents import CLIS, default_agent, find_program
from coding_jobs.errors import BadInput, Refused
from coding_jobs.home import Home
from coding_jobs.settings import load_settings
from coding_jobs_cli.output import say, tell
from coding_jobs_cli.rehearsal import SCRIPT, TASK, rehearsal
from coding_jobs_cli.render import coloured


def _echo(*arguments: str) -> None:
    print(coloured(f"\n$ coding-jobs {shlex.join(arguments)}", "magenta"), flush=True)


def demo(
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="Default: the first one installed.")] = None,
) -> None:
    settings = load_settings(Home.locate().config_file)
    settings.agents = {name: configured for name, configured in settings.agents.items() if not configured.command}
    agent = (agent or default_agent(settings, os.environ)).lower()
    if agent not in CLIS:
        raise BadInput(f"The demo cannot use {agent!r}; choose from {', '.join(CLIS)}.")
    if not (program := find_program(agent, settings, os.environ)):
        raise Refused(f"{agent} is not installed; install it with `{CLIS[agent].install}`.")
    say(
        f"The queue, the worktree and the {agent} CLI in this demo are real. The model is scripted, so no login is\n"
        "needed and nothing is billed; its token counts are made up. All of it lives in a temporary folder."
    )
    with rehearsal({agent: program}) as stage:
        stage.model.script(*SCRIPT)
        _echo("start", TASK, "--agent", agent)
        started = stage.command("start", TASK, "--agent", agent)
        say(job_id := started.stdout.strip())
        if started.stderr:
            tell(started.stderr.strip())
        if started.returncode:
            raise typer.Exit(started.returncode)
        for arguments in (["logs", job_id, "--follow"], ["diff", job_id], ["list"]):
            _echo(*arguments)
            stage.command(*arguments, capture=False)
        if stage.command("wait", job_id).returncode:
            raise Refused("The demo's job did not succeed; `coding-jobs doctor` looks for the cause.")
    say('\nNow try it in a repository of your own: coding-jobs start "…"')
