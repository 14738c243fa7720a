"""doctor."""

import json
import os
import re
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import typer

from coding_jobs.agents import CLIS, agent_names, find_program, trial_launch
from coding_jobs.confinement.probe import sandbox_problem
from coding_jobs.errors import CodingJobsError
from coding_jobs.git import Git
from coding_jobs.home import Home
from coding_jobs.link import is_run_by_hand
from coding_jobs.settings import Settings, load_settings
from coding_jobs.text import printable
from coding_jobs_cli.arguments import AsJson
from coding_jobs_cli.output import say_json
from coding_jobs_cli.redis_server import find_server, server_version
from coding_jobs_cli.rehearsal import SCRIPT, TASK, rehearsal
from coding_jobs_cli.render import CREDENTIALS, coloured
from coding_jobs_cli.stack import connect_if_running

_OLDEST_GIT = (2, 39)
_COLOURS = {"ok": "green", "note": "yellow", "problem": "red"}


class Finding(NamedTuple):
    name: str
    state: Literal["ok", "note", "problem"]
    detail: str


def _numbers(version: str) -> tuple[int, ...]:
    match = re.search(r"\d+(\.\d+)+", version)
    return tuple(map(int, match[0].split("."))) if match else ()


def _git() -> Finding:
    version = Git(Path("/"))("version")
    if _numbers(version) < _OLDEST_GIT:
        return Finding("git", "problem", f"{version} is too old; install 2.39 or later.")
    return Finding("git", "ok", version)


def _redis(home: Home) -> Finding:
    program = find_server(home)[1]
    return Finding("redis", "ok", f"{program} {server_version(program)}")


def _dispatcher() -> Finding:
    api = connect_if_running()
    me, workers = api.me(), [each for each in api.workers() if each["healthy"]]
    agents = sorted({name for each in workers for name, offer in each["agents"].items() if not offer["problem"]})
    joined = f"{api.transport.link.url or 'here'}, as {me['user']} ({me['access']})"
    if not agents:
        return Finding(
            "dispatcher", "problem", f"{joined}, but no worker has an agent; see `coding-jobs workers list`."
        )
    return Finding("dispatcher", "ok", f"{joined}; its workers run {', '.join(agents)}")


def _sandbox(settings: Settings) -> Iterator[Finding]:
    if problem := sandbox_problem(os.environ["PATH"]):
        yield Finding("sandbox", "problem", f"{problem}.")
    elif problem := sandbox_problem(os.environ["PATH"], strict=True):
        yield Finding("sandbox", "problem" if settings.sandbox == "strict" else "note", f"auto works, but {problem}.")
    else:
        yield Finding("sandbox", "ok", "auto and strict work")


def _agent(name: str, settings: Settings) -> Finding:
    try:
        launch = trial_launch(name, settings, os.environ)
    except CodingJobsError as error:
        return Finding(name, "problem" if name in settings.agents or name == settings.agent else "note", str(error))
    if launch.driver not in CLIS:
        return Finding(name, "ok", " ".join(launch.argv or launch.endpoints))
    asked = subprocess.run(
        [*launch.argv, "--version"], env=launch.environment, capture_output=True, text=True, timeout=60
    )
    version, tested = _numbers(asked.stdout), CLIS[name].tested_version
    if asked.returncode or not version:
        return Finding(name, "problem", f"{launch.argv[0]} does not run; install it again with `{CLIS[name].install}`.")
    using = "each user's own credential" if launch.is_users_own else CREDENTIALS[launch.credential]
    detail = f"{'.'.join(map(str, version))}, using {using}"
    if version < _numbers(tested):
        return Finding(
            name, "note", f"{detail}; older than the tested {tested}, so update with `{CLIS[name].install}`."
        )
    return Finding(name, "ok", detail)


def _scripted_jobs(installed: dict[str, str]) -> Iterator[Finding]:
    with rehearsal(installed) as stage:
        for name in installed:
            stage.model.script(*SCRIPT)
            started = stage.command("start", TASK, "--agent", name, "--timeout", "2m")
            if started.returncode:
                yield Finding(f"{name} job", "problem", started.stderr.strip())
                continue
            (job,) = json.loads(stage.command("wait", started.stdout.strip(), "--json").stdout)
            if job["status"] == "succeeded" and job["changes"]["files"] == 2:
                yield Finding(f"{name} job", "ok", "edited a file and ran a command for the scripted model")
            else:
                cause = job["error"] or "; ".join(job["warnings"] or job["denied"]) or "its command had no effect"
                yield Finding(f"{name} job", "problem", cause)


def _findings(deep: bool) -> Iterator[Finding]:
    home = Home.locate()
    store = ("dispatcher", _dispatcher) if is_run_by_hand(home) else ("redis", partial(_redis, home))
    for name, check in (("git", _git), store):
        try:
            yield check()
        except CodingJobsError as error:
            yield Finding(name, "problem", str(error))
    try:
        settings = load_settings(home.config_file)
        yield Finding(
            "config", "ok", f"{home.config_file}{'' if home.config_file.exists() else ' (not there: defaults)'}"
        )
    except CodingJobsError as error:
        settings = Settings()
        yield Finding("config", "problem", str(error))
    runs_jobs = not is_run_by_hand(home) or any(home.state.glob("worker-*.lock"))
    for finding in _findings_about_jobs(settings, deep):
        if runs_jobs or finding.state != "problem":
            yield finding
        else:
            yield Finding(finding.name, "note", f"{finding.detail} That matters only if you run a worker here.")


def _findings_about_jobs(settings: Settings, deep: bool) -> Iterator[Finding]:
    installed = {name: program for name in CLIS if (program := find_program(name, settings, os.environ))}
    yield from _sandbox(settings)
    agents = [_agent(name, settings) for name in agent_names(settings)]
    yield from agents
    if not any(finding.state == "ok" or "older than" in finding.detail for finding in agents):
        yield Finding("agents", "problem", "No agent is ready; install one and log in, as shown above.")
    if deep and installed:
        yield from _scripted_jobs(installed)


def doctor(
    deep: Annotated[bool, typer.Option("--deep", help="Also run a scripted job through each installed CLI.")] = False,
    as_json: AsJson = False,
) -> None:
    findings = []
    for finding in _findings(deep):
        findings.append(finding)
        if not as_json:
            state = coloured(finding.state.ljust(8), _COLOURS[finding.state])
            print(f"{state} {finding.name:<16} {printable(finding.detail)}", flush=True)
    if as_json:
        say_json([finding._asdict() for finding in findings])
    raise typer.Exit(int(any(finding.state == "problem" for finding in findings)))
