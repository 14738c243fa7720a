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
from coding_jobs.agents.own_login import COMMAND_VARIABLE, complete_as_user, is_operators_key
from coding_jobs.agents.peer import peer_launch
from coding_jobs.credentials import Credentials, Login, Needs
from coding_jobs.errors import BadInput, CodingJobsError, Refused
from coding_jobs.plan import COMMAND_DRIVER, Launch
from coding_jobs.settings import AgentSettings, Settings, expand, references_in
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


def needs_of(name: str, settings: Settings) -> Needs:
    configured = settings.agents.get(name, AgentSettings())
    return Needs(
        mode=configured.mode,
        is_command=name not in CLIS or bool(configured.command),
        in_key=references_in(configured.api_key or "", "secret"),
        in_environment=[each for text in configured.extra_env.values() for each in references_in(text, "secret")],
    )


def prepare_launch(
    name: str,
    settings: Settings,
    environment: Mapping[str, str],
    passed: Mapping[str, str],
    model: str | None = None,
    credentials: Credentials | None = None,
    own_home: Path | None = None,
) -> Launch:
    """Refuses, with the command that fixes it, an agent that could not start.

    `passed` holds the --env variables. Under a byo mode the CLI keeps its files in `own_home`.
    """
    credentials = credentials or Credentials()
    launch, chosen = _bare_launch(name, settings, environment, passed, credentials)
    needs, login = credentials.needs, credentials.login
    if not needs.is_own:
        assert not needs_of(name, settings).is_own, "a byo agent never gets the operator's credential"
        _add_operators_credential(launch, settings, Surroundings(environment, chosen, None, model), credentials)
        return _with_secrets(launch)
    launch.is_users_own, key = True, _key(name, settings, environment, credentials)
    if cli := CLIS.get(launch.driver):
        assert own_home
        complete_as_user(cli, launch, Surroundings(environment, chosen, None if login else key, model), login, own_home)
    elif key and launch.driver == COMMAND_DRIVER:
        launch.environment[COMMAND_VARIABLE] = key
        launch.secrets.append(key)
    return _with_secrets(launch)


def trial_launch(name: str, settings: Settings, environment: Mapping[str, str], imposed: Needs | None = None) -> Launch:
    """Whether the agent could start here, given the secrets and the logins that only the dispatcher has."""
    needs = needs_of(name, settings).under(imposed)
    secrets = dict.fromkeys(needs.secret_names(name), "stand-in")
    credentials = Credentials(needs=needs, secrets=secrets, login=Login(token="stand-in"))
    launch, chosen = _bare_launch(name, settings, environment, {}, credentials)
    launch.is_users_own = needs.is_own
    if not needs.is_own:
        _add_operators_credential(launch, settings, Surroundings(environment, chosen, None, None), credentials)
    return launch


def _add_operators_credential(
    launch: Launch, settings: Settings, given: Surroundings, credentials: Credentials
) -> None:
    if cli := CLIS.get(launch.driver):
        key = _key(cli.name, settings, given.environment, credentials)
        cli.complete(launch, given._replace(environment={**given.environment, **given.chosen}, api_key=key))


def _key(name: str, settings: Settings, environment: Mapping[str, str], credentials: Credentials) -> str | None:
    """The user's key or token under a byo mode, else the operator's api_key."""
    if not credentials.needs.is_own:
        key = settings.agents.get(name, AgentSettings()).api_key
        return key and expand(key, environment, f"agents.{name}.api_key", credentials.secrets.get)
    if key_name := credentials.needs.key_name(name):
        return credentials.secrets[key_name]
    return credentials.login.token if credentials.login else None


def _with_secrets(launch: Launch) -> Launch:
    launch.secrets += url_passwords(launch.environment.values())
    launch.secrets += [value for variable, value in launch.environment.items() if looks_secret(variable)]
    return launch


def _bare_launch(
    name: str, settings: Settings, environment: Mapping[str, str], passed: Mapping[str, str], credentials: Credentials
) -> tuple[Launch, dict[str, str]]:
    """Without a credential yet. Also returns the variables that it has on purpose."""
    configured = settings.agents.get(name, AgentSettings())
    if configured.peer:
        return peer_launch(name, configured, _key(name, settings, environment, credentials), environment, passed), {}
    if name not in CLIS and not configured.command:
        if name in settings.agents:
            raise BadInput(f"[agents.{name}] in config.toml has no command; give it one, or fix the agent's name.")
        known = agent_names(settings)
        raise BadInput(f"There is no agent {name!r}{did_you_mean(name, known)}; choose from {', '.join(known)}.")
    extra = {
        variable: expand(value, environment, f"agents.{name}.extra_env.{variable}", credentials.secrets.get)
        for variable, value in configured.extra_env.items()
        if not (credentials.needs.is_own and is_operators_key(variable, value))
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
    referenced = [value for variable, value in extra.items() if value != configured.extra_env[variable]]
    if not credentials.needs.is_own:  # else those that are left are the user's own
        is_secret = {
            name: value in referenced or looks_secret(name) or url_passwords([value]) for name, value in extra.items()
        }
        launch.operators_secrets = [name for name in extra if is_secret[name] and name not in passed]
    launch.secrets += [*passed.values(), *referenced, *credentials.secrets.values()]
    return launch, chosen


def find_session(launch: Launch, session_id: str) -> Path | None:
    if not launch.config_dir or not re.fullmatch(r"[\w-]+", session_id):
        return None
    return CLIS[launch.driver].find_transcript(launch.config_dir, session_id)


def variables_for_later(settings: Settings, environment: Mapping[str, str]) -> dict[str, str]:
    """What of the caller's environment any agent may need, for jobs that start when the caller is no longer there."""
    configured = [
        text for agent in settings.agents.values() for text in (agent.api_key or "", *agent.extra_env.values())
    ]
    names = {name for text in configured for name in references_in(text)}
    for agent in CLIS:
        with suppress(CodingJobsError):
            launch = trial_launch(agent, settings, environment)
            names |= {*launch.environment, *launch.hidden_variables}
    return host_environment(environment) | {name: environment[name] for name in names if name in environment}
