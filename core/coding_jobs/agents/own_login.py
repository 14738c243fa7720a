"""A CLI that runs on one user's own credential, and gets nothing of the machine's own but the choice of model."""

import json
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from coding_jobs.agents.cli import Cli, Surroundings
from coding_jobs.agents.environment import looks_secret
from coding_jobs.agents.model_choice import model_choice
from coding_jobs.credentials import Login
from coding_jobs.errors import BadInput, Refused
from coding_jobs.plan import Launch
from coding_jobs.validation import depth_of

COMMAND_VARIABLE = "AGENT_CREDENTIAL"  # a command agent's key or token
_FOLDERS = re.compile(
    r"HOME|XDG_\w+_HOME|CLAUDE_(SECURESTORAGE_)?CONFIG_DIR|CODEX_HOME|GEMINI_CLI_HOME|OPENCODE_CONFIG"
)
_PLAIN_URL = re.compile(r"https?://[^@?]*")
_DEEPEST = 10
_GOOGLE_FIELDS = ("access_token", "refresh_token", "id_token", "expiry_date", "scope", "token_type")


class OwnLogin(NamedTuple):
    folder: str  # the CLI's own, in HOME
    arguments: tuple[str, ...]  # that log in
    folder_variable: str | None = None  # for a CLI that would else look in the real HOME
    token_variable: str | None = None
    token_arguments: tuple[str, ...] = ()  # that turn a token on standard input into a stored login


OWN_LOGINS = {
    "claude-code": OwnLogin(".claude", ("auth", "login"), "CLAUDE_CONFIG_DIR", "CLAUDE_CODE_OAUTH_TOKEN"),
    "codex": OwnLogin(".codex", ("login",), "CODEX_HOME", None, ("login", "--with-access-token")),
    "opencode": OwnLogin(".local/share/opencode", ("auth", "login")),
    "gemini": OwnLogin(".gemini", ()),
}


def login_path(cli: Cli, home: Path) -> Path:
    return home / OWN_LOGINS[cli.name].folder / cli.login_file


def at_home(agent: str, environment: Mapping[str, str], home: Path) -> dict[str, str]:
    """With `home` as the only place where the CLI looks for its settings and login."""
    kind, others = OWN_LOGINS[agent], _without_folders(environment)
    return (
        others | {"HOME": str(home)} | ({kind.folder_variable: str(home / kind.folder)} if kind.folder_variable else {})
    )


def _without_folders(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if not _FOLDERS.fullmatch(name)}


def is_operators_key(variable: str, setting: str) -> bool:
    """For an entry of extra_env."""
    return looks_secret(variable) and "${secret:" not in setting and not _PLAIN_URL.fullmatch(setting)


def checked_login(agent: str, login: Login) -> Login:
    """Only the tokens are kept: other kinds of entry can make a CLI read files, fetch settings or run programs."""
    kind = OWN_LOGINS.get(agent)
    if login.token:
        if kind and not kind.token_variable:
            raise BadInput(f"{agent} cannot run on a bare token; run `coding-jobs login {agent}` in a terminal.")
        return login
    file: dict[str, Any] = login.file or {}
    match agent:
        case "claude-code":
            file = {name: value for name, value in file.items() if name == "claudeAiOauth" and value}
        case "gemini":
            file = {name: file[name] for name in _GOOGLE_FIELDS if name in file}
        case "opencode":
            entries = {name: entry for name, entry in file.items() if isinstance(entry, dict)}
            file = {name: entry for name, entry in entries.items() if entry.get("type") in ("oauth", "api")}
    if not kind or not file or depth_of(file) > _DEEPEST:
        raise BadInput(f"That is not a login of {agent}; `coding-jobs login {agent}` makes one.")
    return Login(file=file)


def complete_as_user(cli: Cli, launch: Launch, given: Surroundings, login: Login | None, home: Path) -> None:
    """The CLI is looked at in an empty HOME, so nothing that an earlier job left in `home` has a say."""
    kind, usual = OWN_LOGINS[cli.name], launch.environment
    choice = model_choice(cli.name, {**given.environment, **given.chosen}, has_key=not login)
    chosen = choice.variables | _without_folders(given.chosen)
    if login and login.token and kind.token_variable:
        chosen[kind.token_variable] = login.token
    with tempfile.TemporaryDirectory() as empty:
        files = {Path(empty, name): text for name, text in choice.files.items()}
        if login and login.file:
            files[login_path(cli, Path(empty))] = json.dumps(dict.fromkeys(login.file, True))
        for path, text in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        launch.environment = at_home(cli.name, usual, Path(empty))
        cli.complete(launch, Surroundings({**launch.environment, **chosen}, chosen, given.api_key, given.model))
    if launch.provider_folders or launch.credential != (
        "api_key" if not login else "login" if login.file else "variable"
    ):
        raise Refused(
            f"{cli.name} is given another credential than the user's own; take that out of extra_env or --env."
        )
    launch.config_dir, launch.own_files = home / kind.folder, choice.files
    # Commands keep the real HOME, where the machine's toolchains are.
    real = {name: value for name, value in usual.items() if name == "HOME" or name.startswith("XDG_")}
    launch.environment = at_home(cli.name, launch.environment, home) | real
