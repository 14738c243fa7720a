"""Gemini CLI as the user has set it up."""

import re
from pathlib import Path

from coding_jobs.agents.cli import Surroundings, plain_files, refuse_unsupported
from coding_jobs.deny_rules import settings_folder
from coding_jobs.errors import Refused
from coding_jobs.json_settings import read_commented_json
from coding_jobs.plan import Launch
from coding_jobs.text import read_user_file

_KEY = "GEMINI_API_KEY"
_MODEL_VARIABLES = re.compile(
    r"GEMINI_(MODEL|CLI_CUSTOM_HEADERS|API_KEY_AUTH_MECHANISM)|CODE_ASSIST_ENDPOINT"
    r"|GOOGLE_(\w+_BASE_URL|GENAI_API_VERSION|CLOUD_(PROJECT|PROJECT_ID|LOCATION))"
)
_VERTEX_CREDENTIALS = ("GOOGLE_API_KEY", "GOOGLE_APPLICATION_CREDENTIALS")
_TOKENS = "https://oauth2.googleapis.com"
_ASSIGNMENT = re.compile(r"""^\s*(?:export\s+)?(\w+)\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s#]*))""", re.MULTILINE)


def _dotenv(path: Path) -> dict[str, str]:
    return {name: "".join(value) for name, *value in _ASSIGNMENT.findall(read_user_file(path) or "")}


class Gemini:
    name = "gemini"
    program = "gemini"
    install = "npm install -g @google/gemini-cli"
    login = "gemini"
    login_file = "oauth_creds.json"
    tested_version = "0.72.0"
    reports_cost = False
    takes_mcp = False
    limits_tools = True

    def complete(self, launch: Launch, surroundings: Surroundings) -> None:
        # It runs these only in a folder that it trusts, and then also those that the agent writes there.
        refuse_unsupported(launch, self.name, "hooks", "allow_rules", "mcp_servers")
        home = Path(launch.environment["HOME"])
        launch.config_dir = settings_folder(self.name, {**launch.environment, **surroundings.environment})
        settings = read_commented_json(launch.config_dir / "settings.json")
        method = settings.get("security", {}).get("auth", {}).get("selectedType")
        visible = {**_dotenv(launch.config_dir / ".env"), **surroundings.environment}
        launch.environment |= {name: value for name, value in visible.items() if _MODEL_VARIABLES.fullmatch(name)}
        launch.hidden_variables = [_KEY, *_VERTEX_CREDENTIALS, "GEMINI_CLI_CUSTOM_HEADERS"]
        launch.endpoints = [visible.get("GOOGLE_GEMINI_BASE_URL", "https://generativelanguage.googleapis.com")]

        if key := surroundings.api_key or surroundings.chosen.get(_KEY):
            launch.credential, launch.environment[_KEY] = "api_key" if surroundings.api_key else "variable", key
        elif method == "vertex-ai" or (not method and visible.get("GOOGLE_GENAI_USE_VERTEXAI") == "true"):
            launch.credential = "provider"
            launch.environment |= {name: visible[name] for name in _VERTEX_CREDENTIALS if name in visible}
            launch.provider_folders.append(Path(visible.get(_VERTEX_CREDENTIALS[1]) or home / ".config/gcloud"))
            region = f"{visible.get('GOOGLE_CLOUD_LOCATION', 'global')}-".removeprefix("global-")
            vertex = visible.get("GOOGLE_VERTEX_BASE_URL", f"https://{region}aiplatform.googleapis.com")
            launch.endpoints = [vertex, _TOKENS]
        elif method in (None, "oauth-personal") and (launch.config_dir / self.login_file).exists():
            launch.credential = "login"
            service = visible.get("CODE_ASSIST_ENDPOINT", "https://cloudcode-pa.googleapis.com")
            launch.endpoints = [service, _TOKENS, "https://www.googleapis.com"]
        elif key := visible.get(_KEY):
            launch.credential, launch.environment[_KEY] = "variable", key
        else:
            raise Refused(f"Gemini CLI is not logged in; run `{self.login}` and sign in with Google, or export {_KEY}.")

    def interactive(self, session_id: str, worktree: Path) -> None:
        """It finds a session only in the folder that also holds its settings and login."""

    def find_transcript(self, config_dir: Path, session_id: str) -> Path | None:
        """Each start also leaves a stub under the session's id, which holds no message."""
        for transcript in plain_files(config_dir, f"tmp/*/chats/session-*-{session_id[:8]}.jsonl"):
            with transcript.open("rb") as lines:
                if f'"{session_id}"'.encode() in lines.readline() and any(b'"type":"gemini"' in line for line in lines):
                    return transcript
        return None
