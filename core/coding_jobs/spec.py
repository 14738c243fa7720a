"""What a caller asks for: the one description of a job that every interface uses."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from coding_jobs.deny_rules import DenyRules
from coding_jobs.validation import AnyCase, Duration, RoleName, ShellCommand, Strict, Word

PermissionLevel = Literal["safe", "edit", "full"]
Priority = Literal["high", "normal", "low"]
Profile = Literal["auto", "strict"]
WorkspaceKind = Literal["isolated", "current", "read-only"]
MAX_BATCH = 10_000
CommitId = Annotated[str, Field(pattern=r"^([0-9a-f]{40}|[0-9a-f]{64})$")]
RootName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,60}$")]
FixRounds = Annotated[int, Field(ge=0, le=20)]


def _variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError("give only a variable's name, and export its value first")
    return name


def _no_option(name: str) -> str:
    if name.startswith("-"):
        raise ValueError("a branch's name cannot start with a dash")
    return name


def _inside(path: str) -> str:
    if path.startswith("/") or {"..", ".git"} & set(path.lower().split("/")) or "\0" in path:
        raise ValueError("give a path inside the repository")
    return path


RepositoryId = Annotated[str, Field(pattern=r"^[0-9a-f]{16}(-sha256)?$")]
RepositoryNames = Annotated[list[Annotated[str, Field(max_length=4096)]], Field(max_length=5)]
InnerPath = Annotated[str, AfterValidator(_inside)]
WorkerName = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9_.=-]{0,62}$"), AnyCase]


class SubmoduleSource(Strict):
    id: RepositoryId
    path: InnerPath
    git_dir: str


class Package(Strict):
    """A folder of a monorepo with settings or a lock file of its own."""

    folder: InnerPath
    settings: str = Field("", description="The text of its .coding-jobs.toml.")
    has_lock_file: bool = False


class Source(Strict):
    """A repository as the caller's machine sees it."""

    name: RootName | None = None
    repo: str
    git_dir: str = Field(description="The common git directory.")
    own_git_dir: str | None = Field(None, description="That of this checkout; unset in a bare repository.")
    base: CommitId
    is_snapshot: bool = Field(False, description="The base is a commit of the caller's uncommitted changes.")
    branch_exists: bool = Field(False, description="The job's `branch` is there already, at the base.")
    checked_out: str | None = Field(None, description="The branch that the caller is on.")
    base_branch: str | None = Field(None, description="The caller's own branch that the base was named by.")
    url: str | None = Field(None, description="Where it came from, if the caller named no checkout.")
    id: RepositoryId | None = Field(None, description="Under this id the dispatcher has been sent the base.")
    names: RepositoryNames = Field([], description="What a token's repository patterns are matched against.")
    submodules: list[SubmoduleSource] = Field([], max_length=1000, description="Those that were sent along.")
    folder: InnerPath = Field("", description="Where in the repository the caller was.")
    settings: str = Field("", description="The text of its .coding-jobs.toml.")
    packages: list[Package] = Field(
        [], max_length=100, description="Those around `folder`. The job works in the first."
    )


def _session_id(value: object) -> object:
    """A UUID is the same in any letter case. OpenCode's ids are not."""
    return re.sub(r"^[0-9a-fA-F-]+$", lambda uuid: uuid[0].lower(), value.strip()) if isinstance(value, str) else value


class Submitter(Strict):
    """What only the caller's machine knows. The CLI and the Python client fill this in."""

    environment: dict[str, str] | None = Field(
        None, description="The caller's variables. Only those that the job needs are kept, encrypted."
    )
    sources: list[Source] = Field([], max_length=20, description="Takes the place of `repo` and `base`.")
    machine: Word | None = Field(None, description="The id of the caller's machine, if its code has to travel.")
    owner: Word | None = Field(None, description="An admin can start a job for another user.")
    user_roles: dict[str, str] = Field({}, description="The caller's own role files, if they are on another machine.")
    repo_roles: dict[str, str] = Field({}, description="The repository's role files, by path.")
    deny_rules: list[DenyRules] = Field([], max_length=1000, description="Those of the caller's CLIs, likewise.")
    origin: Word | None = Field(None, description="The chat that asks, whose feed gets the job's notices.")
    confined: bool = Field(False, description="The caller is sandboxed, so the job must be, whatever config.toml says.")
    via: list[Word] = Field([], max_length=100, description="The installations that have handed the job on.")
    attended: bool = Field(False, description="The caller stays connected to the job's events until it ends.")
    request_id: Word | None = Field(None, description="Makes it safe to send this request again within the hour.")


class FollowUp(Strict):
    """The options that a resumed job can change. What is left unset is inherited."""

    prompt: str | None = None
    permission_level: Annotated[PermissionLevel, AnyCase] | None = None
    sandbox: Annotated[Profile, AnyCase] | None = None
    model: Word | None = None
    effort: Annotated[Word, AnyCase] | None = None
    timeout: Duration | None = None
    verify: ShellCommand | None = Field(None, description="An empty command turns verification off.")
    fix_rounds: FixRounds | None = None
    ask: bool | None = None
    max_cost: float | None = Field(None, gt=0, allow_inf_nan=False)
    max_tokens: int | None = Field(None, gt=0, lt=2**53)
    output_schema: dict[str, Any] | None = None
    priority: Annotated[Priority, AnyCase] | None = None
    on: WorkerName | None = Field(None, description="A worker's name or label.")
    failover: bool | None = Field(None, description="Go on elsewhere from the last checkpoint if the machine is lost.")
    env: list[Annotated[str, AfterValidator(_variable_name)]] = []
    notify: list[Word] | None = Field(None, max_length=20, description="CHANNEL or CHANNEL:CHAT, from config.toml.")
    name: str | None = Field(None, max_length=200)
    key: str | None = Field(None, min_length=1, max_length=500)
    submitter: Submitter = Submitter()


class JobSpec(FollowUp):
    prompt: str
    agent: Annotated[Word, AnyCase] | None = Field(None, description="With best_of, several, with commas between.")
    repo: str | None = Field(None, description="The repository's URL, or its absolute path.")
    base: str | None = Field(None, description="The full id of the commit to start from; with a URL, any ref.")
    session_id: Annotated[Word, BeforeValidator(_session_id)] | None = None
    role: RoleName | None = None
    workspace: Annotated[WorkspaceKind, AnyCase] | None = None
    worktree: Word | None = Field(None, description="A retained worktree to work in, in a new session.")
    branch: Annotated[Word, AfterValidator(_no_option)] | None = None
    target: Word | None = None
    after: list[str] = Field([], max_length=MAX_BATCH, description="Jobs whose results this one starts from.")
    best_of: int | None = Field(None, ge=1, le=20)


class ChildSpec(Strict):
    """A task that a running job hands on. What is not given here, the child has from its parent."""

    prompt: str
    agent: Annotated[Word, AnyCase] | None = None
    role: RoleName | None = None
    permission_level: Annotated[PermissionLevel, AnyCase] | None = None
    sandbox: Annotated[Profile, AnyCase] | None = None
    tools: list[str] | None = None
    bases: dict[str, CommitId] = Field(
        description="For each root that it gets, by name, the parent's files as a commit."
    )
    max_cost: float | None = Field(None, gt=0, allow_inf_nan=False)
    max_tokens: int | None = Field(None, gt=0, lt=2**53)
    request_id: Word | None = None


class BatchEntry(JobSpec):
    id: str | None = Field(None, description="A label by which `after` in other entries can name this one.")


class Batch(Strict):
    """All of it is queued, or none. An entry's own submitter gives only its sources."""

    jobs: list[BatchEntry] = Field(min_length=1, max_length=MAX_BATCH)
    submitter: Submitter = Submitter()


class Message(Strict):
    """A steer, or the text that goes with an answer to a request."""

    text: str = Field("", max_length=100_000)
    always: bool = Field(False, description="With an approval: also approve identical requests of this job.")
    request_id: Word | None = Field(None, description="Makes it safe to send this again.")
