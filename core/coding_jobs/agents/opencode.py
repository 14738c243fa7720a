"""OpenCode as the user has set it up."""

import json
import re
import sqlite3
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from coding_jobs.agents.cli import Surroundings, refuse_unsupported
from coding_jobs.confinement.secrets import config_home
from coding_jobs.errors import BadInput, Refused
from coding_jobs.json_settings import read_commented_json
from coding_jobs.plan import Launch
from coding_jobs.text import read_user_file

_CARRIED_SETTINGS = ("model", "small_model", "instructions", "compaction", "permission")
# For a machine where OpenCode has not yet cached its own list of providers.
_PROVIDERS: dict[str, dict[str, Any]] = {
    "anthropic": {"env": ["ANTHROPIC_API_KEY"], "api": "https://api.anthropic.com"},
    "openai": {"env": ["OPENAI_API_KEY"], "api": "https://api.openai.com"},
    "google": {
        "env": ["GOOGLE_GENERATIVE_AI_API_KEY", "GEMINI_API_KEY"],
        "api": "https://generativelanguage.googleapis.com",
    },
    "openrouter": {"env": ["OPENROUTER_API_KEY"], "api": "https://openrouter.ai"},
    "opencode": {"env": ["OPENCODE_API_KEY"], "api": "https://opencode.ai"},
}
_LOGIN_HOSTS = {"openai": ["https://chatgpt.com", "https://auth.openai.com"]}
# Providers that take the machine's cloud credentials -> the variables that they read, and their folder in HOME.
_CLOUDS = {"amazon-bedrock": (r"AWS_\w+", ".aws"), "google-vertex": (r"GOOGLE_\w+|VERTEX_\w+", ".config/gcloud")}


def _folder(environment: Mapping[str, str], variable: str, usual: str) -> Path:
    return Path(environment.get(variable) or Path(environment["HOME"], usual), "opencode")


def model_list(environment: Mapping[str, str]) -> Path:
    return _folder(environment, "XDG_CACHE_HOME", ".cache") / "models.json"


def query(database: Path, statement: str, *values: object) -> list[sqlite3.Row]:
    """No rows where there is no database yet."""
    with suppress(sqlite3.Error), closing(sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True)) as connection:
        connection.row_factory = sqlite3.Row
        return connection.execute(statement, values).fetchall()
    return []


def _merged(first: Any, second: Any) -> Any:
    if isinstance(first, dict) and isinstance(second, dict):
        return first | {name: _merged(first.get(name), value) for name, value in second.items()}
    return second


def users_settings(environment: Mapping[str, str]) -> dict[str, Any]:
    paths = [
        config_home(environment) / "opencode" / name for name in ("config.json", "opencode.json", "opencode.jsonc")
    ]
    settings: dict[str, Any] = {}
    for path in [*paths, *map(Path, filter(None, [environment.get("OPENCODE_CONFIG")]))]:
        settings = _merged(settings, read_commented_json(path))
    return settings


class _UserConfig:
    """OpenCode gets neither the user's variables nor all their files, so we fill in what refers to those."""

    def __init__(self, launch: Launch, environment: Mapping[str, str]) -> None:
        self._launch, self._environment = launch, environment
        self._folder = config_home(launch.environment) / "opencode"
        self.variables: list[str] = []  # those that were referred to
        self.settings = users_settings({**environment, **launch.environment})

    def filled(self, value: Any) -> Any:
        return json.loads(re.sub(r'\{(env|file):([^}"]+)\}', self._look_up, json.dumps(value)))

    def _look_up(self, reference: re.Match[str]) -> str:
        kind, name = reference.groups()
        self.variables += [name] if kind == "env" else []
        path = Path(self._launch.environment["HOME"], name[2:]) if name.startswith("~/") else self._folder / name
        value = self._environment.get(name, "") if kind == "env" else (read_user_file(path) or "").strip()
        return json.dumps(value)[1:-1]


def _last_used_model(environment: Mapping[str, str]) -> str | None:
    state = read_commented_json(_folder(environment, "XDG_STATE_HOME", ".local/state") / "model.json")
    return next((f"{model['providerID']}/{model['modelID']}" for model in state.get("recent", [])), None)


class OpenCode:
    name = "opencode"
    program = "opencode"
    install = "npm install -g opencode-ai"
    login = "opencode auth login"
    login_file = "auth.json"
    tested_version = "1.19.6"
    reports_cost = False  # it does for the models whose price it knows, which cannot be told in advance
    takes_mcp = True
    limits_tools = True

    def complete(self, launch: Launch, surroundings: Surroundings) -> None:
        refuse_unsupported(launch, self.name, "hooks", "allow_rules")
        launch.config_dir = _folder(launch.environment, "XDG_DATA_HOME", ".local/share")
        user = _UserConfig(launch, surroundings.environment)
        config = user.filled({name: user.settings[name] for name in _CARRIED_SETTINGS if name in user.settings})
        logins = read_commented_json(launch.config_dir / self.login_file)
        if model := surroundings.model or config.get("model") or _last_used_model(launch.environment):
            if "/" not in model:
                raise BadInput(
                    f"OpenCode names a model as PROVIDER/MODEL, not {model!r}; `opencode models` lists them."
                )
            config["model"], name = model, model.partition("/")[0]
        else:
            name = self._only_choice([*logins, *user.settings.get("provider", {})], surroundings)

        provider = user.filled(user.settings.get("provider", {}).get(name, {}))
        options = provider.setdefault("options", {})
        known = _PROVIDERS.get(name, {}) | read_commented_json(model_list(launch.environment)).get(name, {}) | provider
        self._choose_credential(launch, surroundings, name, known, has_login=name in logins)
        launch.endpoints = list(filter(None, [options.get("baseURL") or known.get("api")]))
        launch.endpoints += _LOGIN_HOSTS.get(name, []) if launch.credential == "login" else []
        launch.secrets += options.get("headers", {}).values()
        servers = {key: value for key, value in user.settings.get("mcp", {}).items() if key in launch.mcp_servers}
        # With any other provider enabled, OpenCode falls back to its own hosted models when it misses the user's.
        launch.cli_settings = config | {
            "provider": {name: provider},
            "enabled_providers": [name],
            "mcp": user.filled(servers),
        }
        launch.hidden_variables += [variable for variable in user.variables if variable not in launch.environment]

    def _only_choice(self, set_up: list[str], surroundings: Surroundings) -> str:
        """The provider of a user who has never chosen a model."""
        with_key = [name for name, known in _PROVIDERS.items() if any(map(surroundings.environment.get, known["env"]))]
        if surroundings.api_key and len(set(set_up)) != 1:
            raise Refused("OpenCode cannot tell which provider api_key is for; give --model PROVIDER/MODEL.")
        if not set_up and not with_key:
            raise Refused(f"OpenCode is not logged in; run `{self.login}`, or export your provider's key.")
        return [*set_up, *with_key][0]

    def _choose_credential(
        self, launch: Launch, surroundings: Surroundings, provider: str, known: dict[str, Any], has_login: bool
    ) -> None:
        variables = known.get("env") or [re.sub(r"\W", "_", provider).upper() + "_API_KEY"]
        cloud = next((cloud for name, cloud in _CLOUDS.items() if provider.startswith(name)), None)
        if key := surroundings.api_key:
            launch.credential = "api_key"
        elif cloud:
            theirs = {name: value for name, value in surroundings.environment.items() if re.fullmatch(cloud[0], name)}
            launch.credential, launch.hidden_variables = "provider", list(theirs)
            launch.environment |= theirs
            launch.provider_folders.append(Path(launch.environment["HOME"], cloud[1]))
        elif key := next(filter(None, map(surroundings.chosen.get, variables)), None):
            launch.credential = "variable"
        elif key := known["options"].get("apiKey"):
            launch.credential = "provider"
        elif has_login:
            launch.credential = "login"
        elif key := next(filter(None, map(surroundings.environment.get, variables)), None):
            launch.credential = "variable"
        elif "npm" in known and "env" not in known:  # one of the user's own, such as a local model
            launch.credential = "provider"
        else:
            raise Refused(f"OpenCode is not logged in to {provider}; run `{self.login}`, or export {variables[0]}.")
        if key:
            known["options"]["apiKey"] = launch.environment[variables[0]] = key
            launch.hidden_variables = list(variables)
            launch.secrets.append(key)

    def interactive(self, session_id: str, worktree: Path) -> None:
        """It would run the plugins that the agent has left in the worktree."""

    def find_transcript(self, config_dir: Path, session_id: str) -> Path | None:
        database = config_dir / "opencode.db"
        return database if query(database, "SELECT 1 FROM message WHERE session_id = ? LIMIT 1", session_id) else None
