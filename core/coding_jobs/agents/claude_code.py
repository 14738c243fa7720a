"""Claude Code as the user has set it up."""

import re
import sys
from collections.abc import Mapping
from pathlib import Path

from coding_jobs.agents.cli import Surroundings, plain_files
from coding_jobs.agents.environment import looks_secret
from coding_jobs.deny_rules import settings_folder
from coding_jobs.errors import Refused
from coding_jobs.json_settings import read_json_settings
from coding_jobs.models import CredentialKind
from coding_jobs.plan import Launch
from coding_jobs.text import read_user_file

_KEY_VARIABLES = ("CLAUDE_CODE_OAUTH_TOKEN", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY")
_MODEL_VARIABLES = re.compile(
    r"CLAUDE_CONFIG_DIR|ANTHROPIC_(BASE_URL|CUSTOM_HEADERS|\w*MODEL)|CLAUDE_CODE_(SUBAGENT_MODEL|MAX_OUTPUT_TOKENS)"
    r"|MAX_THINKING_TOKENS|CLAUDE_CODE_CLIENT_(CERT|KEY|KEY_PASSPHRASE)"
)
# These would cost the job its transcript, its tools, its --effort or its permission mode.
_HARMFUL = re.compile(r"CLAUDE_CODE_(SKIP_PROMPT_HISTORY|SIMPLE|EFFORT_LEVEL|SUBPROCESS_ENV_SCRUB)|PATH|HOME")
# The switch for each cloud provider -> the variables that it reads, and its folder in HOME.
_CLOUDS = {
    "CLAUDE_CODE_USE_BEDROCK": (r"AWS_\w+|\w+_BEDROCK\w*", ".aws"),
    "CLAUDE_CODE_USE_VERTEX": (r"GOOGLE_\w+|GCLOUD_\w+|CLOUD_ML_REGION|\w*VERTEX\w*", ".config/gcloud"),
    "CLAUDE_CODE_USE_FOUNDRY": (r"AZURE_\w+|\w+_FOUNDRY\w*", ".azure"),
}
_VENDOR = ("https://api.anthropic.com", "https://platform.claude.com")


def state_file(environment: Mapping[str, str]) -> Path:
    return Path(environment.get("CLAUDE_CONFIG_DIR") or environment["HOME"]) / ".claude.json"


def _has_stored_login(config_dir: Path, environment: Mapping[str, str]) -> bool:
    if read_json_settings(config_dir / ClaudeCode.login_file).get("claudeAiOauth"):
        return True
    state = read_user_file(state_file(environment)) or ""
    # On macOS the login itself is in the keychain, and this file names its account.
    return '"primaryApiKey"' in state or (sys.platform == "darwin" and '"oauthAccount"' in state)


def _first_key(variables: Mapping[str, str]) -> dict[str, str]:
    return next(({name: variables[name]} for name in _KEY_VARIABLES if variables.get(name)), {})


class ClaudeCode:
    name = "claude-code"
    program = "claude"
    install = "npm install -g @anthropic-ai/claude-code"
    login = "claude auth login"
    login_file = ".credentials.json"
    tested_version = "2.1.361"
    reports_cost = True
    takes_mcp = True
    limits_tools = True

    def complete(self, launch: Launch, surroundings: Surroundings) -> None:
        home = Path(launch.environment["HOME"])
        launch.config_dir = settings_folder(self.name, {**launch.environment, **surroundings.environment})
        settings = read_json_settings(launch.config_dir / "settings.json")
        own = {name: str(value) for name, value in settings.get("env", {}).items() if not _HARMFUL.fullmatch(name)}
        visible = {**surroundings.environment, **own, **surroundings.chosen}
        carried = {name: value for name, value in visible.items() if _MODEL_VARIABLES.fullmatch(name)}
        clouds = [switch for switch in _CLOUDS if visible.get(switch, "").lower() not in ("", "0", "false")]
        for variables, folder in (_CLOUDS[switch] for switch in clouds):
            carried |= {name: value for name, value in visible.items() if re.fullmatch(variables, name)}
            launch.provider_folders.append(home / folder)
        environment = {**launch.environment, **own, **carried}

        kind: CredentialKind
        if api_key := surroundings.api_key:
            is_token = api_key.startswith("sk-ant-oat")
            kind, key = "api_key", {"CLAUDE_CODE_OAUTH_TOKEN" if is_token else "ANTHROPIC_API_KEY": api_key}
        elif key := _first_key(surroundings.chosen):
            kind = "variable"
        elif (key := _first_key(own)) or clouds or settings.get("apiKeyHelper"):
            kind = "provider"
        elif visible.get("ANTHROPIC_BASE_URL") and (token := visible.get("ANTHROPIC_AUTH_TOKEN")):
            kind, key = "provider", {"ANTHROPIC_AUTH_TOKEN": token}  # a gateway must not be sent the stored login
        elif _has_stored_login(launch.config_dir, environment):
            kind = "login"
        elif key := _first_key(visible):
            kind = "variable"
        else:
            raise Refused(f"Claude Code is not logged in; run `{self.login}`, or export ANTHROPIC_API_KEY.")

        launch.credential = kind
        launch.environment = {name: value for name, value in environment.items() if name not in _KEY_VARIABLES} | key
        launch.hidden_variables = [*key, *filter(looks_secret, carried)]
        urls = [value for name, value in carried.items() if name.endswith("BASE_URL")]
        launch.endpoints = [*urls, _VENDOR[1]] if urls and kind == "login" else urls or list(_VENDOR)

    def interactive(self, session_id: str, worktree: Path) -> list[str]:
        return [f"--resume={session_id}", "--setting-sources=user"]

    def find_transcript(self, config_dir: Path, session_id: str) -> Path | None:
        """A CLI that is killed at its start leaves a stub, which cannot be resumed."""
        for transcript in plain_files(config_dir, f"projects/*/{session_id}.jsonl"):
            with transcript.open("rb") as lines:
                if any(b'"type":"user"' in line and line.endswith(b"\n") for line in lines):
                    return transcript
        return None
