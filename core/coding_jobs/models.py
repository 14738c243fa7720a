"""What is stored about a job."""

import os
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel, computed_field

from coding_jobs.credentials import Needs
from coding_jobs.spec import CommitId, PermissionLevel, Priority, Profile, WorkspaceKind
from coding_jobs.states import ENDINGS, Status
from coding_jobs.validation import Strict, Word

FORMAT_VERSION = 1
ABOUT_SETUP = {"package", "setup", "setup_folder", "outer_setups", "needs_outer_setups"}  # fields of a root
OPERATOR = "local"  # the user whose token is the installation's own

# "none" is the operator's choice; "unavailable" means that the probe failed, so no command may run.
Sandbox = Profile | Literal["none", "unavailable"]
CredentialKind = Literal["api_key", "login", "variable", "provider", "none"]
EventKind = Literal["status", "phase", "session", "message", "tool", "output", "denied", "note", "usage", "steer"]


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


class Event(BaseModel):
    seq: int
    at: str
    kind: EventKind
    text: str
    data: dict[str, Any] = {}


class Usage(BaseModel):
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = None

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Usage) -> Usage:
        costs = [cost for cost in (self.cost_usd, other.cost_usd) if cost is not None]
        return Usage(
            input_tokens=self.input_tokens + other.input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            cost_usd=round(sum(costs), 8) if costs else None,
        )


class Changes(BaseModel):
    files: int = 0
    insertions: int = 0
    deletions: int = 0

    def __add__(self, other: Changes) -> Changes:
        return Changes(**{name: value + getattr(other, name) for name, value in self})


class Attempt(BaseModel):
    """One runner's hold on a job."""

    worker: str
    machine: str
    runner_pid: int
    runner_started: float
    started_at: str
    usage: Usage = Usage()
    agent_seconds: float = 0  # without the time spent waiting for a person
    suspended_for: str | None = None


class Request(BaseModel):
    """An approval or a question that a job waits on."""

    id: str
    job_id: str
    kind: Literal["approval", "question"]
    title: str
    detail: str = ""  # the exact command or diff
    options: list[str] = []
    fingerprint: str = ""  # equal for identical requests
    created_at: str


class Blocked(BaseModel):
    """The entry of config.toml that would have let a job do something."""

    setting: Literal["allowed_hosts", "readable", "writable"]
    entry: str


class Order(BaseModel):
    """What a job is told from outside."""

    kind: Literal["cancel", "steer", "answer", "move", "checkpoint"]
    id: str = ""
    attempt: int = 0  # a move or checkpoint is meant for this one alone
    text: str = ""
    request: Request | None = None
    granted: bool = False
    always: bool = False

    @property
    def is_for_agent(self) -> bool:
        return self.kind in ("steer", "answer")

    def as_message(self) -> str:
        """For an agent that is no longer waiting for it."""
        if not self.request:
            return self.text
        if self.request.kind == "question" and self.granted:
            return f"You asked: {self.request.title}\nThe user answers: {self.text}"
        if self.granted:
            return f"The user has approved this, so do it again in exactly the same way: {self.request.title}"
        return f"The user has declined this, so go on without it: {self.request.title}\n{self.text}".strip()


class Hold(BaseModel):
    """No job starts on this credential for now."""

    credential: str
    agent: str
    reason: str
    until: float | None  # unset in a new hold whose end the vendor did not tell
    probing: bool  # at `until` one job tries, and only its success ends the hold
    pause: float


class RootSource(BaseModel):
    """A repository as the submitter's machine has it. Every other machine keeps a bare copy under its id."""

    id: str
    machine: str
    repo: str  # the checkout's path, or the URL that was given
    git_dir: str
    names: list[str] = []  # what a token's repository patterns are matched against


class Submodule(BaseModel):
    path: str  # from the root, so that of a nested one starts with its parent's
    git_dir: str
    source: RootSource | None = None


class RefusedMessage(BaseModel):
    """A hook has refused the message for this job's result, and the job that resumes it is asked for another."""

    job_id: Word
    commit: CommitId


class OuterSetup(BaseModel):
    """That of a folder around a job's package."""

    folder: str
    command: str | None


class Move(Strict):
    """The user has moved or renamed a repository."""

    old_git_dir: str
    git_dir: str
    repo: str


class Root(BaseModel):
    """A repository that the job works in. If the job travels, `exchange.places.localize` gives the paths here."""

    name: str | None = None  # its folder in a workspace that has several roots
    repo: str
    git_dir: str
    source: RootSource | None = None  # set if the job travels, or was given a URL
    admin_dir: str  # where git keeps this checkout's HEAD and index; its own `.git` file is not to be believed
    submitted: str  # the commit that the user gave, in which no agent had a hand
    base: str  # what the job's changes are counted from
    snapshots: list[str] = []  # commits in its history that hold the user's uncommitted changes
    inherited: list[str] = []  # what its dependencies were `submitted` at
    conflicted: dict[str, str] = {}  # the files that --resolve handed over, each with the id of its content then
    refused_message: RefusedMessage | None = None
    branch: str
    is_own_branch: bool = True  # False: it existed before, so it is never deleted
    target: str | None = None
    folder: str = ""
    package: str = ""  # the folder of a monorepo in which the job works
    setup: str | None = None  # None: what the project's files call for
    setup_folder: str = ""
    outer_setups: list[OuterSetup] = []
    needs_outer_setups: bool = False  # for a check or a hook that runs out there
    setup_inputs: list[str] = []
    submodules: list[Submodule] = []
    path: str | None = None  # set once the checkout is complete
    commit: str | None = None
    tree: str | None = None  # in the user's own checkout, which gets no commit: the files at the job's end

    def from_top(self, path: str) -> str:
        """A path in this repository, as seen from the top of the workspace."""
        return f"{self.name}/{path}" if self.name else path

    def after(self, move: Move) -> Root:
        root = self.model_copy(deep=True)
        if root.path == root.repo and root.git_dir == move.old_git_dir:  # the user's own checkout
            root.path = move.repo
        for place in (root, root.source):
            if place and place.git_dir == move.old_git_dir:
                place.repo = move.repo

        def moved(path: str) -> str:
            is_inside = f"{path}/".startswith(f"{move.old_git_dir}/")
            return move.git_dir + path.removeprefix(move.old_git_dir) if is_inside else path

        root.admin_dir = moved(root.admin_dir)
        holders: list[Root | Submodule] = [root, *root.submodules]
        for holder in holders:
            holder.git_dir = moved(holder.git_dir)
            if holder.source:
                holder.source.git_dir = moved(holder.source.git_dir)
        return root

    def folder_from_top(self, folder: str) -> str:
        return os.path.normpath(self.from_top(folder))


class Check(BaseModel):
    command: str
    folder: str = "."


class Verification(BaseModel):
    passed: bool
    rounds: int  # of fixing
    commit: str | None
    commits: list[str | None] = []  # for each root
    base_was_red: bool | None = None  # looked at only once the job's own result is red
    changed_tests: list[str] = []
    changed_check_files: list[str] = []
    created_check_files: list[str] = []  # that the command names, and that the base lacks
    uncommitted_files: list[str] = []  # the agent made them and the check could use them, but the commit lacks them


class Merged(BaseModel):
    into: str
    commit: str
    at: str


class MergeFailure(BaseModel):
    error: str
    at: str


class PeerJob(BaseModel):
    """Where a job stands with the installation that is its agent."""

    url: str
    job_id: str | None = None  # of the latest turn there
    is_command: bool = False
    turns: int = 0  # whose work has come back
    seq: int = 0  # of that job's last event that was relayed
    usage: Usage = Usage()  # what of that job's has been counted here


class Job(BaseModel):
    id: str
    name: str
    status: Status = "queued"
    reason: str | None = None
    waiting_for: str | None = None
    phase: str | None = None
    agent: str
    prompt: str
    result: str | None = None
    error: str | None = None
    exit_code: int | None = None
    workspace: WorkspaceKind = "isolated"
    worktree_id: str
    session_id: str | None = None
    worker: str | None = None
    changes: Changes = Changes()
    verify: Verification | None = None
    is_edited: bool = False  # its worktree differed from its commit when that was last looked at
    checks: list[Check] = []
    fix_rounds: int = 0
    merged: Merged | None = None
    merge_failure: MergeFailure | None = None  # of the last try, until one succeeds
    output: Any = None  # the result as JSON, if the job has an output schema
    request: Request | None = None
    open_question: tuple[str, list[str]] | None = None  # asked without waiting; a request once the turn ends
    denied: list[str] = []
    blocked: list[Blocked] = []  # those of them that `allow` can open
    loaded: dict[str, list[str]] = {}  # of the user's own skills, instructions and so on, by kind
    left_off: list[str] = []  # their hooks and MCP servers that config.toml does not name
    left_out: list[str] = []
    has_loose_work: bool = False  # some of `left_out` cannot be made again
    warnings: list[str] = []
    permission_level: PermissionLevel = "edit"
    sandbox: Sandbox = "auto"
    credential: CredentialKind = "none"
    model: str | None = None
    effort: str | None = None
    cost_is_estimate: bool = False  # a subscription pays a flat rate
    role: str | None = None
    ask: bool = False
    max_cost: float | None = None
    max_tokens: int | None = None
    timeout: float
    priority: Priority = "normal"
    env: list[str] = []
    key: str | None = None
    prompt_delivered: bool = False
    steerable: bool = True
    orders_accepted: int = 0  # steers and answers
    orders_delivered: list[str] = []
    cancel_requested: bool = False
    owner: str = OPERATOR
    by_member: bool = False  # nothing that its owner says about a worker's disk is believed
    travels: bool = False  # its code, log and session go through the dispatcher, so any machine can run it
    on: str | None = None
    failover: bool = False
    lease: float | None = None  # seconds of silence after which its runner is out of contact
    out_of_contact: bool = False
    holder: str | None = None  # the machine whose worktree is the current one
    session_holder: str | None = None  # likewise for the session
    session_copy: str | None = None  # the name under which the dispatcher has the session
    orders_in_copy: list[str] = []  # the steers and answers that had been delivered when that was made
    late_commits: list[list[str]] = []  # for each attempt that lost the job and had work to show, one for each root
    origin: str | None = None
    notify: list[str] = []
    tools: list[str] = []  # of its own MCP server
    peer: PeerJob | None = None
    via: list[str] = []  # INSTALLATION:JOB:ATTEMPT for each that handed it on, the first one first
    parent_id: str | None = None
    depth: int = 0
    children: list[str] = []
    children_usage: Usage = Usage()
    resumed_from: str | None = None
    followed_by: str | None = None  # the next job in its worktree
    first_id: str  # the job that began this line of resumes
    after: list[str] = []
    candidates: list[str] = []  # of the same best-of, this job included
    created_at: str
    started_at: str | None = None
    finished_at: str | None = None
    roots: list[Root]
    attempts: list[Attempt] = []
    format: int = FORMAT_VERSION

    @property
    def spent(self) -> Usage:
        """What counts against its budget."""
        return self.usage + self.children_usage

    @property
    def working_folder(self) -> str:
        """From the top of its workspace."""
        first = self.roots[0]
        return "." if first.name else first.folder_from_top(first.package)

    @property
    def ended(self) -> bool:
        return self.status in ENDINGS

    @computed_field  # type: ignore[prop-decorator]
    @property
    def repo(self) -> str:
        first = self.roots[0]
        return first.source.repo if first.source else first.repo

    @computed_field  # type: ignore[prop-decorator]
    @property
    def base(self) -> str:
        return self.roots[0].base

    @computed_field  # type: ignore[prop-decorator]
    @property
    def branch(self) -> str:
        return self.roots[0].branch

    @computed_field  # type: ignore[prop-decorator]
    @property
    def target(self) -> str | None:
        return self.roots[0].target

    @computed_field  # type: ignore[prop-decorator]
    @property
    def commit(self) -> str | None:
        return self.roots[0].commit

    @computed_field  # type: ignore[prop-decorator]
    @property
    def worktree_path(self) -> str | None:
        first = self.roots[0]
        return os.path.dirname(first.path) if first.path and first.name else first.path

    @computed_field  # type: ignore[prop-decorator]
    @property
    def usage(self) -> Usage:
        return sum((attempt.usage for attempt in self.attempts), Usage())


class Notice(BaseModel):
    """A message to the place that asked. Only `summary` can hold text that an agent wrote."""

    id: str
    kind: Literal["ending", "request", "login", "schedule"]
    owner: str = OPERATOR
    origin: str | None = None
    channels: list[str] = []
    job_id: str | None = None
    status: Status | None = None
    summary: str
    changes: Changes | None = None
    verify: Verification | None = None
    worktree_id: str | None = None
    session_id: str | None = None
    request_id: str | None = None
    schedule_id: str | None = None
    next_command: str
    created_at: str
    undelivered: dict[str, str] = {}  # why, for each of its channels that a try has failed to reach


class Offer(BaseModel):
    """What a worker can do with one agent."""

    steerable: bool = True
    is_peer: bool = False
    is_unconfined: bool = False  # its sandbox is set to none
    problem: str | None = None  # why it cannot run it
    lacks_only_login: bool = False  # in spite of `problem`, it can run it on a user's own credential
    needs: Needs = Needs()
    sandbox_problem: str | None = None  # why it cannot let it run commands
    strict_problem: str | None = None


class Advert(BaseModel):
    """What a worker says about itself."""

    machine: str
    host: str = ""
    pid: int
    version: str = ""
    labels: list[str] = []
    agents: dict[str, Offer] = {}
    allows_full: bool = False
    has_lfs: bool = False
    problem: str | None = None  # why it takes no job at all


class Worker(Advert):
    name: str
    slots: int
    busy: int
    healthy: bool
    draining: bool
    seen_seconds_ago: float


class RootUpdate(Strict):
    commit: CommitId | None
    base: CommitId
    submitted: CommitId
    snapshots: list[CommitId]
    inherited: list[CommitId]
    conflicted: dict[str, str]
    refused_message: RefusedMessage | None = None
    path: str | None
    target: str | None = None


class WorktreeUpdate(Strict):
    """What a user did to a worktree after its latest job had ended. What is not given stays as it is."""

    job_id: str
    roots: list[RootUpdate] | None = None
    moves: list[Move] = []
    changes: Changes | None = None
    left_out: list[str] | None = None
    has_loose_work: bool | None = None
    is_edited: bool | None = None
    verify: Verification | None = None
    checks: list[Check] | None = None
    merged: Merged | None = None
    merge_failure: MergeFailure | None = None
    holder: Word | None = None
    in_review: bool | None = None
