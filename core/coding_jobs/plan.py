"""Everything that a runner needs beyond the job's record. It holds secrets, so it is stored sealed."""

import hashlib
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from coding_jobs.credentials import Needs
from coding_jobs.deny_rules import DenyRules, settings_folder
from coding_jobs.models import CredentialKind, Job
from coding_jobs.roles.catalog import Role
from coding_jobs.settings import AgentSettings, Limits, Opened, Settings
from coding_jobs.spec import Profile

JOB_VARIABLE = "CODING_JOBS_JOB"  # in the environment of every process of a job
COMMAND_DRIVER, PEER_DRIVER = "command", "peer"
CHAT_SERVER, JOB_SERVER = "coding-jobs", "coding_job"  # MCP: for the user's chats, and a job's own narrower one
CONTINUE = "Continue with the task from where you stopped."


class Launch(BaseModel):
    """How to start an agent on one machine."""

    driver: str
    argv: list[str]
    environment: dict[str, str]
    config_dir: Path | None = None  # the CLI's own folder: its settings, stored login and sessions
    credential: CredentialKind = "none"
    is_users_own: bool = False  # the credential is the job's owner's, not the machine's
    own_files: dict[str, str] = {}  # then, the settings for the HOME that its CLI has here
    login_key: str | None = None  # for a CLI that takes its key over its protocol
    cli_settings: dict[str, Any] = {}  # for a CLI that gets these in place of the user's settings files
    hidden_variables: list[str] = []  # the CLI needs them; its commands must not see them
    provider_folders: list[Path] = []  # likewise
    operators_secrets: list[str] = []  # variables of extra_env that a member's commands must not see
    endpoints: list[str] = []  # the URLs that the CLI needs for its model
    secrets: list[str] = []
    hooks: list[str] = []
    allow_rules: list[str] = []
    mcp_servers: list[str] = []

    @property
    def settings_dir(self) -> Path | None:
        """Where the machine's user has their skills and rules for it."""
        if self.is_users_own or not self.config_dir:
            return None
        return settings_folder(self.driver, self.environment) if self.driver == "opencode" else self.config_dir

    @property
    def credential_id(self) -> str:
        """Equal for the jobs that draw on one account."""
        keys = [self.login_key, *(self.environment.get(name) for name in self.hidden_variables)]
        source = str(self.config_dir) if self.credential == "login" else keys
        return hashlib.sha256(repr([self.driver, source, self.endpoints]).encode()).hexdigest()[:16]


class Access(BaseModel):
    """What the operator has opened up in a job's confinement."""

    allowed_hosts: list[str] = []
    allowed_egress: list[str] | None = None
    writable: list[str] = []
    readable: list[str] = []


class Fitting(BaseModel):
    """The part of a plan that depends on the machine."""

    launch: Launch
    access: Access
    limits: Limits
    host_environment: dict[str, str]  # the user's own, for what we run on their behalf, such as git

    @classmethod
    def of(cls, job: Job, launch: Launch, settings: Settings, host_environment: dict[str, str]) -> Fitting:
        configured = settings.agents.get(job.agent, AgentSettings())
        # A member can give their repository any name.
        tables = [settings, *([] if job.by_member else settings.tables_of(job.repo, host_environment.get("HOME", "~")))]
        opened = {name: [entry for each in tables for entry in getattr(each, name)] for name in Opened.model_fields}
        access = Access(**opened, allowed_egress=configured.allowed_egress)
        return cls(launch=launch, access=access, limits=configured.limits, host_environment=host_environment)


class Brief(BaseModel):
    """The part that holds on any machine."""

    stall_timeout: float
    suspend_after: float
    suspend_after_when_busy: float
    retry_after: float
    check_timeout: float
    checkpoint_every: float
    max_children: int
    account: str = ""  # what a hold is put on; one that ends in @ is each worker's own, and gets its name
    installation: str = ""  # by which a peer knows a job that comes back
    imposed: Needs | None = None  # a byo mode that holds whatever the worker's config.toml says
    asked_profile: Profile | None = None
    confined: bool = False  # it must have a sandbox, whatever the worker's config.toml says
    passed_variables: dict[str, str] = {}
    role: Role | None = None
    deny_rules: list[DenyRules] = []  # from the submitter's machine, if the job travels
    output_schema: dict[str, Any] | None = None
    message: str = ""  # empty: the job's prompt
    recap: str | None = None  # replaces `message` if the job's session turns out not to be resumable
    fork_of: str | None = None  # a session that we did not start

    @staticmethod
    def from_settings(settings: Settings) -> Brief:
        return Brief(**{name: getattr(settings, name) for name in Brief.model_fields if name in Settings.model_fields})


class Plan(Brief, Fitting):
    """A job that travels is stored with its brief alone, and each worker adds its own fitting."""

    @classmethod
    def joined(cls, brief: Brief, fitting: Fitting) -> Plan:
        return cls.model_construct(**dict(brief), **dict(fitting))
