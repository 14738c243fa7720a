"""Everything that a runner needs beyond the job's record. It holds secrets, so it is stored sealed."""

from pathlib import Path

from pydantic import BaseModel

from coding_jobs.models import CredentialKind
from coding_jobs.settings import Limits

JOB_VARIABLE = "CODING_JOBS_JOB"  # in the environment of every process of a job
COMMAND_DRIVER = "command"


class Launch(BaseModel):
    """How to start an agent on one machine."""

    driver: str
    argv: list[str]
    environment: dict[str, str]
    config_dir: Path | None = None  # the CLI's own folder: its settings, stored login and sessions
    credential: CredentialKind = "none"
    login_key: str | None = None  # for a CLI that takes its key over its protocol
    hidden_variables: list[str] = []  # the CLI needs them; its commands must not see them
    provider_folders: list[Path] = []  # likewise
    endpoints: list[str] = []  # the URLs that the CLI needs for its model
    secrets: list[str] = []
    hooks: list[str] = []
    allow_rules: list[str] = []
    mcp_servers: list[str] = []


class Access(BaseModel):
    """What the operator has opened up in a job's confinement."""

    allowed_hosts: list[str] = []
    allowed_egress: list[str] | None = None
    writable: list[str] = []
    readable: list[str] = []


class Plan(BaseModel):
    launch: Launch
    access: Access
    limits: Limits
    host_environment: dict[str, str]  # the user's own, for what we run on their behalf, such as git
    stall_timeout: float
    message: str
    recap: str | None = None  # replaces `message` if the job's session turns out not to be resumable
    fork_of: str | None = None  # a session that we did not start
