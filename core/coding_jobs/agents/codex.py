"""Codex as the user has set it up."""

import json
import subprocess
import tomllib
from pathlib import Path
from typing import Any

from coding_jobs.agents.cli import Surroundings
from coding_jobs.deny_rules import settings_folder
from coding_jobs.errors import BadInput, Refused
from coding_jobs.plan import Launch
from coding_jobs.text import read_user_file

_KEY_VARIABLES = ("CODEX_API_KEY", "OPENAI_API_KEY")
_LOCAL_PROVIDERS = {"ollama": "http://localhost:11434", "lmstudio": "http://localhost:1234"}


def read_codex_config(config_dir: Path, name: str = "config.toml") -> dict[str, Any]:
    try:
        return tomllib.loads(read_user_file(config_dir / name) or "")
    except tomllib.TOMLDecodeError as error:
        raise Refused(f"{config_dir / name} is not valid TOML ({error}); fix it.") from None


def _has_stored_login(launch: Launch, config_dir: Path, config: dict[str, Any]) -> bool:
    if config.get("cli_auth_credentials_store") in ("keyring", "auto"):
        status = subprocess.run([*launch.argv, "login", "status"], env=launch.environment, capture_output=True)
        return status.returncode == 0
    return (config_dir / Codex.login_file).exists()


class Codex:
    name = "codex"
    program = "codex"
    install = "npm install -g @openai/codex"
    login = "codex login"
    login_file = "auth.json"
    tested_version = "0.182.0"
    reports_cost = False
    takes_mcp = True
    limits_tools = False

    def complete(self, launch: Launch, surroundings: Surroundings) -> None:
        if "repo" in (*launch.hooks, *launch.allow_rules):
            raise BadInput('Codex cannot take hooks or allow rules from a repository; remove "repo" in [agents.codex].')
        visible = surroundings.environment
        launch.config_dir = settings_folder(self.name, {**launch.environment, **visible})
        config = read_codex_config(launch.config_dir)
        provider_id = config.get("model_provider", "openai")
        provider = config.get("model_providers", {}).get(provider_id, {})
        wanted = ["CODEX_HOME", "OPENAI_BASE_URL", *provider.get("env_http_headers", {}).values()]
        if "bedrock" in provider_id:
            wanted += [name for name in visible if name.startswith("AWS_")]
            launch.provider_folders.append(Path(launch.environment["HOME"], ".aws"))
        launch.environment |= {name: visible[name] for name in wanted if name in visible}
        launch.hidden_variables = [*wanted[2:], *_KEY_VARIABLES]
        launch.secrets += filter(None, map(visible.get, provider.get("env_http_headers", {}).values()))

        if variable := provider.get("env_key"):
            if not (key := surroundings.api_key or visible.get(variable)):
                raise Refused(f"Codex's provider {provider_id} has no key; export {variable}.")
            launch.credential = "api_key" if surroundings.api_key else "provider"
            launch.environment[variable] = key
            launch.hidden_variables.append(variable)
            launch.secrets.append(key)
        elif provider_id != "openai" and not provider.get("requires_openai_auth"):
            launch.credential = "provider"
        else:
            self._choose_openai_credential(launch, surroundings, launch.config_dir, config)

        base_url = provider.get("base_url") or _LOCAL_PROVIDERS.get(provider_id)
        base_url = base_url or config.get("openai_base_url") or visible.get("OPENAI_BASE_URL")
        launch.endpoints = [base_url or "https://api.openai.com"]
        if launch.credential == "login":
            refresh_url = launch.environment.get("CODEX_REFRESH_TOKEN_URL_OVERRIDE", "https://auth.openai.com")
            launch.endpoints += [config.get("chatgpt_base_url", "https://chatgpt.com"), refresh_url]

    def _choose_openai_credential(
        self, launch: Launch, surroundings: Surroundings, config_dir: Path, config: dict[str, Any]
    ) -> None:
        chosen = next(filter(None, map(surroundings.chosen.get, _KEY_VARIABLES)), None)
        if surroundings.api_key:
            launch.credential, launch.login_key = "api_key", surroundings.api_key
        elif not chosen and _has_stored_login(launch, config_dir, config):
            launch.credential = "login"
        elif key := chosen or next(filter(None, map(surroundings.environment.get, _KEY_VARIABLES)), None):
            launch.credential, launch.login_key = "variable", key
        else:
            raise Refused(f"Codex is not logged in; run `{self.login}`, or export OPENAI_API_KEY.")
        launch.secrets += filter(None, [launch.login_key])

    def interactive(self, session_id: str, worktree: Path) -> list[str]:
        top = next((each for each in (worktree, *worktree.parents) if (each / ".git").exists()), worktree)
        marks = ",".join(f'{json.dumps(str(each))}={{trust_level="untrusted"}}' for each in sorted({top, worktree}))
        distrust = f"projects={{{marks}}}"
        # The session ran without Codex's own sandbox, inside ours.
        return ["resume", session_id, "--sandbox=workspace-write", "--cd", str(worktree), "-c", distrust]

    def find_transcript(self, config_dir: Path, session_id: str) -> Path | None:
        return next((config_dir / "sessions").rglob(f"rollout-*-{session_id}.jsonl"), None)
