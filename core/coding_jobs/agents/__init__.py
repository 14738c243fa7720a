"""What a machine has: which agents are installed, how each is logged in, and the environment that it starts with."""

import os
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from coding_jobs.agents.claude_code import ClaudeCode
from coding_jobs.agents.cli import Cli, Surroundings
from coding_jobs.agents.codex import Codex
from coding_jobs.agents.environment import agent_environment, host_environment, looks_secret, url_passwords
from coding_jobs.agents.gemini import Gemini
from coding_jobs.agents.opencode import OpenCode
from coding_jobs.agents.peer import peer_launch
from coding_jobs.errors import BadInput, CodingJobsError, Refused
from coding_jobs.plan import COMMAND_DRIVER, Launch
from coding_jobs.settings import AgentSettings, Settings, expand
from coding_jobs.validation import did_you_mean

CLIS: dict[str, Cli] = {cli.name: cli for cli in (ClaudeCode(), Codex(), OpenCode(), Gemini())}


def agent_names(settings: Settings) -> list[str]:
    return list({**CLIS, **settings.agents})


def find_program(name: str, settings: Settings, environment: Mapping[str, str]) -> str | None:
    configured = settings.agents.get(name, AgentSettings())
    program = configured.command[0] if configured.command else configured.binary or CLIS[name].program
    if program.startswith("~/"):
        program = os.path.join(environment.get("HOME", ""), program[2:])
    found = shutil.which(program, path=agent_environment(environment)["PATH"])
    return found if found and os.path.isabs(found) else None


def default_agent(settings: Settings, environment: Mapping[str, str]) -> str:
    commands = [name for name, agent in settings.agents.items() if agent.command]
    for name in [*CLIS, *commands]:
        if find_program(name, settings, environment):
            return name
    raise Refused(
        f"No agent is installed; install one with {' or '.join(f'`{cli.install}`' for cli in CLIS.values())}."
    )


def prepare_launch(
    name: str, settings: Settings, environment: Mapping[str, str], passed: Mapping[str, str], model: str | None = None
) -> Launch:
    """Refuses, with the command that fixes it, an agent that could not start. `passed` holds the --env variables."""
    configured = settings.agents.get(name, AgentSettings())
    if configured.peer:
        token = configured.api_key and expand(configured.api_key, environment, f"agents.{name}.api_key")
        return peer_launch(name, configured, token, environment, passed)
    if name not in CLIS and not configured.command:
        if name in settings.agents:
            raise BadInput(f"[agents.{name}] in config.toml has no command; give it one, or fix the agent's name.")
        known = agent_names(settings)
        raise BadInput(f"There is no agent {name!r}{did_you_mean(name, known)}; choose from {', '.join(known)}.")
    extra = {
        variable: expand(value, environment, f"agents.{name}.extra_env.{variable}")
        for variable, value in configured.extra_env.items()
    }
    chosen = {**extra, **passed}
    program = find_program(name, settings, {**environment, **chosen})
    if not program:
        if named := configured.command[0] if configured.command else configured.binary:
            raise Refused(f"Cannot run {named!r}; install it, or give its absolute path under [agents.{name}].")
        raise Refused(f"{name} is not installed; install it with `{CLIS[name].install}`.")
    launch = Launch(
        driver=COMMAND_DRIVER if configured.command else name,
        argv=[program, *(configured.command or [])[1:]],
        environment={**agent_environment(environment), **chosen},
        hooks=list(configured.hooks),
        allow_rules=list(configured.allow_rules),
        mcp_servers=configured.mcp_servers,
    )
    if not configured.command:
        api_key = configured.api_key and expand(configured.api_key, environment, f"agents.{name}.api_key")
        CLIS[name].complete(launch, Surroundings({**environment, **chosen}, chosen, api_key, model))
    referenced = [extra[variable] for variable, value in configured.extra_env.items() if value != extra[variable]]
    launch.secrets += [*passed.values(), *referenced, *url_passwords(launch.environment.values())]
    launch.secrets += [value for variable, value in launch.environment.items() if looks_secret(variable)]
    return launch


def find_session(launch: Launch, session_id: str) -> Path | None:
    if not launch.config_dir or not re.fullmatch(r"[\w-]+", session_id):
        return None
    return CLIS[launch.driver].find_transcript(launch.config_dir, session_id)


def variables_for_later(settings: Settings, environment: Mapping[str, str]) -> dict[str, str]:
    """What of the caller's environment any agent may need, for jobs that start when the caller is no longer there."""
    configured = [
        text for agent in settings.agents.values() for text in (agent.api_key or "", *agent.extra_env.values())
    ]
    names = {name for text in configured for name in re.findall(r"\$\{env:([^}]*)\}", text)}
    for agent in CLIS:
        with suppress(CodingJobsError):
            launch = prepare_launch(agent, settings, environment, {})
            names |= {*launch.environment, *launch.hidden_variables}
    return host_environment(environment) | {name: environment[name] for name in names if name in environment}
