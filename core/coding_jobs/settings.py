"""config.toml, the repository's .coding-jobs.toml, and the variables that override them."""

import os
import re
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, ValidationError, field_validator, model_validator

from coding_jobs.credentials import Mode
from coding_jobs.errors import BadInput
from coding_jobs.hosts import HostRule
from coding_jobs.spec import FixRounds, Profile
from coding_jobs.text import fix_for_line, read_user_file
from coding_jobs.validation import AnyCase, Duration, ShellCommand, Strict, Word, explain

MAX_SLOTS = 256
CHANNEL_RETRIES = 100  # with the pauses between them, about a day
_DAY = 86400
_REFERENCE = re.compile(r"\$\{(\w+):([^}]*)\}")
# What confines a job is the operator's to choose, so it comes from config.toml alone.
_FROM_VARIABLES = (
    "agent",
    "model",
    "effort",
    "timeout",
    "setup",
    "verify",
    "fix_rounds",
    "max_timeout",
    "stall_timeout",
    "max_concurrent",
    "allow_full",
)
Source = Annotated[Literal["user", "repo"], AnyCase]
Tool = Literal["delegate", "ask_operator", "read_file", "list_files", "memory_store", "memory_search"]


def _host(entry: str) -> str:
    HostRule.parse(entry)
    return entry


def _absolute(path: str) -> str:
    if not path.startswith(("/", "~/")):
        raise ValueError("give an absolute path, or one that starts with ~/")
    return path


Hosts = list[Annotated[str, AfterValidator(_host)]]
Paths = list[Annotated[str, AfterValidator(_absolute)]]


def names_repository(name: str, repo: str, user_home: str) -> bool:
    path = user_home + name[1:] if name.startswith("~/") else name
    return name == repo or (path.startswith("/") and os.path.realpath(path) == repo)


class Limits(Strict):
    """Over all the processes of one job."""

    memory_max_bytes: int = Field(8_000_000_000, gt=0)
    processes_max: int = Field(1024, gt=0)


class AgentSettings(Strict):
    binary: str | None = None
    command: list[str] | None = Field(None, min_length=1)
    peer: str | None = None
    peer_agent: Annotated[Word, AnyCase] | None = None
    mode: Annotated[Mode, AnyCase] = "technical_user"
    api_key: str | None = None
    extra_env: dict[str, str] = {}
    sandbox: Annotated[Literal["auto", "strict", "none"], AnyCase] | None = None
    hooks: list[Source] = []
    allow_rules: list[Source] = []
    mcp_servers: list[str] = []
    expose_tools: list[Annotated[Tool, AnyCase]] = []
    allowed_egress: Hosts | None = None
    limits: Limits = Limits()

    @model_validator(mode="after")
    def _one_program(self) -> Self:
        if self.command and (self.binary or self.api_key):
            raise ValueError("an agent with a command takes no binary or api_key (pass keys in extra_env)")
        if self.peer and (local := self.model_fields_set - {"peer", "peer_agent", "api_key", "mode", "sandbox"}):
            raise ValueError(f"a peer takes no {min(local)} (set that in its own config.toml)")
        if self.peer_agent and not self.peer:
            raise ValueError("peer_agent needs peer, the other installation's URL")
        if "coding-jobs" in self.mcp_servers:
            raise ValueError("a job cannot have your own coding-jobs server (expose_tools gives it a narrower one)")
        return self


class ChannelSettings(Strict):
    url: str | None = None
    webhook: str | None = None
    secret: str | None = None
    users: list[Annotated[Word, AnyCase]] = []  # the members who may use it; "*" for all
    retries: int = Field(CHANNEL_RETRIES, ge=0, le=1000)

    def texts(self) -> dict[str, str]:
        return {name: value for name, value in self if value and isinstance(value, str)}

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if set(self.texts()) not in ({"url"}, {"webhook", "secret"}):
            raise ValueError("a channel takes either url, or webhook and secret")
        return self


class RepoSettings(Strict):
    """The few things that a repository may choose. None of them widens what an agent can do."""

    agent: Annotated[Word, AnyCase] | None = None
    model: Word | None = None
    effort: Annotated[Word, AnyCase] | None = None
    timeout: Duration | None = None
    setup: ShellCommand | None = None
    setup_inputs: Annotated[list[Annotated[str, Field(min_length=1)]], Field(max_length=100)] | None = None
    verify: ShellCommand | None = None
    fix_rounds: FixRounds | None = None


class Budget(Strict):
    daily_max_cost: float | None = Field(None, gt=0)
    daily_max_tokens: int | None = Field(None, gt=0)


class Opened(Strict):
    """In a job's confinement."""

    allowed_hosts: Hosts = []
    writable: Paths = []
    readable: Paths = []


class Settings(RepoSettings, Budget, Opened):
    max_concurrent: int = Field(2, ge=1, le=MAX_SLOTS)
    max_timeout: Duration = 8 * 3600
    stall_timeout: Duration = 600
    suspend_after: Duration = 900
    suspend_after_when_busy: Duration = 60
    retry_after: Duration = 60
    max_children: int = Field(4, ge=1, le=MAX_SLOTS)
    max_child_depth: int = Field(1, ge=1, le=5)
    check_timeout: Duration = 1800
    lease: Annotated[Duration, Field(ge=2)] = 30
    lost_after: Duration = 12 * 3600
    checkpoint_every: Duration = 60
    max_queued: int = Field(50_000, ge=1)
    max_streams: int = Field(1000, ge=1)
    users: dict[str, Budget] = {}  # "*" holds for everyone without an entry
    keep_worktrees: Duration = 14 * _DAY
    keep_caches: Duration = 30 * _DAY
    keep_logs: Duration = 30 * _DAY
    keep_records: Duration = 180 * _DAY
    min_free_bytes: int = Field(1_000_000_000, ge=0)
    spares: int = Field(1, ge=0, le=16)
    allow_full: bool = False
    sandbox: Annotated[Profile, AnyCase] = "auto"
    repos: dict[str, Opened] = {}  # by the path of a checkout, or by a URL
    default_notify: list[Word] = []
    notify: dict[Annotated[str, Field(pattern=r"^[\w-]+$")], ChannelSettings] = {}
    agents: dict[str, AgentSettings] = {}

    @field_validator("agents", "users")
    @classmethod
    def _names_in_any_case[Model](cls, entries: dict[str, Model]) -> dict[str, Model]:
        lowered = {name.lower(): entry for name, entry in entries.items()}
        if len(lowered) < len(entries):
            raise ValueError("two names differ only in letter case")
        return lowered

    def tables_of(self, repo: str, user_home: str) -> list[Opened]:
        return [table for name, table in self.repos.items() if names_repository(name, repo, user_home)]

    def budget_of(self, user: str) -> Budget:
        return self.users.get(user) or self.users.get("*") or Budget()

    def overlay(self, repo: RepoSettings, environment: Mapping[str, str]) -> Settings:
        """These settings, overridden by the repository's, overridden by CODING_JOBS_* variables."""
        variables = {
            name: value for name in _FROM_VARIABLES if (value := environment.get(f"CODING_JOBS_{name.upper()}"))
        }
        try:
            return Settings.model_validate({**dict(self), **repo.model_dump(exclude_none=True), **variables})
        except ValidationError as error:
            first = error.errors()[0]
            raise BadInput(f"{explain(first)}; change or unset CODING_JOBS_{str(first['loc'][0]).upper()}.") from None


def _parse[Model: Strict](model: type[Model], text: str, source: object) -> Model:
    try:
        values: dict[str, Any] = tomllib.loads(text)
        return model.model_validate(values)
    except tomllib.TOMLDecodeError as error:
        line = re.search(r"at line (\d+)", str(error))
        fix = fix_for_line(text, int(line[1]) if line else 0, "fix that line (text and durations go in quotes)")
        raise BadInput(f"{source} is not valid TOML: {error}; {fix}.") from None
    except ValidationError as error:
        first = error.errors()[0]
        if first["type"] == "extra_forbidden" and first["loc"][1:] and first["loc"][-1] in model.model_fields:
            raise BadInput(f"{explain(first)}; move {first['loc'][-1]} above the first [table] of {source}.") from None
        nested = AgentSettings.model_fields | Limits.model_fields | ChannelSettings.model_fields | Budget.model_fields
        nested |= Opened.model_fields
        known = model.model_fields if len(first["loc"]) == 1 else nested
        raise BadInput(f"{explain(first, known)}; fix it in {source}.") from None


def parse_settings(text: str, path: Path) -> Settings:
    return _parse(Settings, text, path)


def load_settings(path: Path) -> Settings:
    return parse_settings(read_user_file(path) or "", path)


def parse_repo_settings(text: str, folder: str = "") -> RepoSettings:
    return _parse(RepoSettings, text, f"{folder}.coding-jobs.toml")


def references_in(value: str, wanted: Literal["env", "secret"] = "env") -> list[str]:
    return [name for kind, name in _REFERENCE.findall(value) if kind == wanted]


def expand(value: str, environment: Mapping[str, str], setting: str, secret: Callable[[str], str | None]) -> str:
    """Replace each `${env:NAME}` and `${secret:NAME}`."""

    def look_up(reference: re.Match[str]) -> str:
        if reference[1] == "secret":
            if not (found := secret(reference[2])):
                fix = f"coding-jobs secret set {reference[2]} --shared"
                raise BadInput(f"{setting} needs a secret that is not set; an admin runs `{fix}`.")
            return found
        if reference[1] != "env":
            raise BadInput(f"{setting} uses {reference[0]}; write ${{env:NAME}} or ${{secret:NAME}}.")
        if not environment.get(reference[2]):
            raise BadInput(f"{setting} needs the variable {reference[2]}, which is not set; export it first.")
        return environment[reference[2]]

    return _REFERENCE.sub(look_up, value)
