"""Which model a CLI is set up to use here, and at what address, without anything that could be a credential."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

lazy import tomlkit

from coding_jobs.agents.codex import read_codex_config
from coding_jobs.agents.environment import agent_environment, without_logins
from coding_jobs.agents.opencode import users_settings
from coding_jobs.json_settings import read_commented_json, read_json_settings

_VARIABLES = re.compile(r"(ANTHROPIC|OPENAI|GOOGLE_GEMINI)_BASE_URL|(ANTHROPIC|GEMINI|CLAUDE_CODE)_\w*MODEL")
_CODEX = ("model", "model_reasoning_effort", "openai_base_url", "chatgpt_base_url", "analytics")
_CODEX_PROVIDER = ("name", "base_url", "wire_api", "requires_openai_auth", "request_max_retries", "stream_max_retries")


class ModelChoice(NamedTuple):
    variables: dict[str, str]
    files: dict[str, str]  # by their paths in HOME


def _only(settings: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: settings[name] for name in names if name in settings}


def _codex(folder: Path, has_key: bool) -> str:
    config = read_codex_config(folder)
    kept, name = _only(config, *_CODEX), config.get("model_provider")
    provider = _only(config.get("model_providers", {}).get(name, {}), *_CODEX_PROVIDER)
    if provider and (has_key or provider.get("requires_openai_auth")):
        provider |= {} if provider.get("requires_openai_auth") else {"env_key": "CODEX_PROVIDER_KEY"}
        kept |= {"model_provider": name, "model_providers": {name: provider}}
    return tomlkit.dumps(kept)


def _opencode(environment: Mapping[str, str]) -> dict[str, Any]:
    settings = users_settings(environment)
    providers = {
        name: _only(provider, "npm", "name", "api", "models")
        | {"options": _only(provider.get("options", {}), "baseURL")}
        for name, provider in settings.get("provider", {}).items()
    }
    return _only(settings, "model", "small_model") | {"provider": providers}


def model_choice(agent: str, environment: Mapping[str, str], has_key: bool) -> ModelChoice:
    """A key for the company's gateway must go there, and not to the vendor."""
    home = Path(agent_environment(environment)["HOME"])
    match agent:
        case "claude-code":
            settings = read_json_settings(
                Path(environment.get("CLAUDE_CONFIG_DIR") or home / ".claude", "settings.json")
            )
            environment = {**environment, **settings.get("env", {})}
            path, text = ".claude/settings.json", json.dumps(_only(settings, "model", "effortLevel"))
        case "codex":
            path, text = ".codex/config.toml", _codex(Path(environment.get("CODEX_HOME") or home / ".codex"), has_key)
        case "gemini":
            settings = read_commented_json(Path(environment.get("GEMINI_CLI_HOME") or home, ".gemini/settings.json"))
            path, text = ".gemini/settings.json", json.dumps(_only(settings, "model", "general"))
        case _:
            path, text = ".config/opencode/opencode.json", json.dumps(_opencode({**environment, "HOME": str(home)}))
    variables = {name: without_logins(str(value)) for name, value in environment.items() if _VARIABLES.fullmatch(name)}
    return ModelChoice(variables, {path: without_logins(text)})
