"""Works out one job and its plan from a request. Nothing is stored here."""

import hashlib
import os
from dataclasses import dataclass
from functools import cache
from typing import Any

from pydantic import BaseModel

from coding_jobs.agents import default_agent, find_session, needs_of, prepare_launch, variables_for_later
from coding_jobs.agents.environment import host_environment
from coding_jobs.agents.peer import refuse_loop
from coding_jobs.confinement.choice import check_sandbox, fit_job
from coding_jobs.credentials import own_account, own_home
from coding_jobs.deny_rules import DenyRules, require_readable
from coding_jobs.errors import BadInput, Refused
from coding_jobs.home import Home
from coding_jobs.models import Check, Job, Root, now
from coding_jobs.plan import CONTINUE, Brief, Fitting, Launch, Plan
from coding_jobs.roles.catalog import Role, Roles, load_roles
from coding_jobs.roles.files import read_role_files, user_role_files
from coding_jobs.settings import Settings, parse_repo_settings
from coding_jobs.spec import ChildSpec, FollowUp, JobSpec, Submitter
from coding_jobs.store import Store, Submission
from coding_jobs.text import one_line
from coding_jobs.vault import Vault
from coding_jobs_dispatcher import children, lineage, members, policy
from coding_jobs_dispatcher.applicant import Applicant
from coding_jobs_dispatcher.fleet.planning import Fleet
from coding_jobs_dispatcher.keyring import Keyring
from coding_jobs_dispatcher.notices.channels import Destinations
from coding_jobs_dispatcher.roots import checks_of, child_roots, make_root, settings_text, sources_of

_RESUMED_AS_THEY_ARE = (
    *(
        "first_id",
        "name",
        "prompt",
        "agent",
        "session_id",
        "origin",
        "notify",
        "parent_id",
        "depth",
        "worktree_id",
        "workspace",
    ),
    *("checks", "fix_rounds", "model", "effort", "priority", "max_cost", "max_tokens"),
    *("on", "failover", "session_holder", "session_copy", "peer", "via"),
)
_FIX_ROUNDS = 2
_FIRST_CONTACT_SECONDS = 10


class Inheritance(BaseModel):
    """What a job hands on to the jobs that resume it."""

    repo_settings: str
    variables: dict[str, str] = {}
    channel_variables: dict[str, str] = {}  # for its notices; the agent never gets these
    fork_of: str | None = None
    role: Role | None = None
    output_schema: dict[str, Any] | None = None
    ask: bool = False
    confined: bool = False  # a sandboxed caller has had a hand in its worktree
    # For its children, which start when the submitter is no longer there.
    environment: dict[str, str] = {}
    repo_roles: dict[str, str] = {}
    deny_rules: list[DenyRules] = []  # from the submitter's machine


@dataclass
class _Draft:
    job: Job  # so far: its ids, agent, roots and checks
    options: FollowUp
    settings: Settings
    inheritance: Inheritance
    resumed: Job | None = None
    follows: str | None = None
    parent: Job | None = None
    tools: list[str] | None = None
    pinned_to: str | None = None  # the one machine that has something that it needs


def new_id(prefix: str) -> str:
    return f"{prefix}_{os.urandom(6).hex()}"


def inherited(store: Store, vault: Vault, job: Job) -> Inheritance:
    return Inheritance.model_validate_json(vault.open(store.inheritance(job.id)))


class Planner:
    """For one request. What its jobs have in common is worked out once."""

    def __init__(self, home: Home, store: Store, vault: Vault, settings: Settings, applicant: Applicant) -> None:
        self.applicant = applicant
        self._home = home
        self._store = store
        self._vault = vault
        self._base_settings = settings = (
            members.with_own_channels(settings, applicant.owner) if applicant.is_member else settings
        )
        self._submitter = applicant.submitter
        self._environment = applicant.environment
        self._host_environment = host_environment(self._environment)
        self._keyring = keyring = Keyring(store, vault)
        self._destinations = Destinations(
            settings, os.environ if applicant.travels else self._environment, keyring.shared_secret
        )
        self._fleet = Fleet(home, store, keyring, settings, applicant)
        self._seal = cache(vault.seal)
        self._seal_plan = cache(Vault(home, for_plans=True).seal)
        self._settings = cache(self._read_settings)
        self._roles = cache(self._read_roles)
        self._launch = cache(self._prepare_launch)
        self._default_agent = cache(
            self._fleet.default_agent if applicant.travels else lambda: default_agent(settings, self._environment)
        )
        self._variables_for_later = cache(lambda: variables_for_later(settings, self._environment))
        self._check_sandbox = cache(check_sandbox)
        self._left_off: dict[object, list[str]] = {}

    def _read_settings(self, repo_settings: str) -> Settings:
        return self._base_settings.overlay(parse_repo_settings(repo_settings), self._environment)

    def _read_roles(self, repo: str) -> Roles:
        files = {path: text for path, text in self._submitter.repo_roles.items() if path.startswith(f"{repo}/.")}
        if self.applicant.travels:
            return load_roles(
                files, self._submitter.user_roles | read_role_files(self._home.config_file.parent / "roles")
            )
        return load_roles(files, user_role_files(self._home.config_file, self._environment))

    def _prepare_launch(self, agent: str, passed: tuple[tuple[str, str], ...], model: str | None) -> Launch:
        settings, owner = self._base_settings, self.applicant.owner
        credentials, folder = (
            self._keyring.hand_out(owner, agent, needs_of(agent, settings)),
            own_home(self._home, owner, agent),
        )
        launch = prepare_launch(agent, settings, self._environment, dict(passed), model, credentials, folder)
        if launch.credential == "login":  # someone who starts a job is there, and may have logged in again
            self._store.probe_now(launch.credential_id, "login_failed")
        return launch

    def start(self, spec: JobSpec, job_id: str, retained: Job | None = None) -> Submission:
        """`retained` is the latest job in the worktree that this one takes over, in a session of its own."""
        pinned_to = None
        if self.applicant.is_member:
            members.check_new_job(spec)
        if retained:
            left = inherited(self._store, self._vault, retained)
            inheritance = Inheritance(repo_settings=left.repo_settings, confined=left.confined)
            worktree_id, roots, checks = retained.worktree_id, retained.roots, retained.checks
            if retained.workspace == "current":
                raise BadInput(f"{worktree_id} is your own checkout; use --workspace current.")
        else:
            sources, worktree_id = sources_of(spec), new_id("wt")
            each = [self._settings(settings_text(source)) for source in sources]
            inheritance = Inheritance(repo_settings=settings_text(sources[0]), fork_of=spec.session_id)
            machine = self._submitter.machine or self._home.machine_id if self.applicant.travels else None
            if machine and self._fleet.must_stay(spec, sources):
                pinned_to = machine
            roots = [make_root(spec, *pair, job_id, worktree_id, machine) for pair in zip(sources, each, strict=True)]
            checks = checks_of(sources, each)
        settings = self._settings(inheritance.repo_settings)
        job = self._new_job(spec, job_id, worktree_id, roots, inheritance)
        job.checks, job.changes = checks, retained.changes if retained else job.changes
        job.holder, follows = (retained.holder, retained.id) if retained else (None, None)
        return self._complete(_Draft(job, spec, settings, inheritance, follows=follows, pinned_to=pinned_to))

    def child(self, parent: Job, task: ChildSpec, job_id: str) -> Submission:
        """This planner must have been made with the variables and roles that the parent's submitter left."""
        theirs, worktree_id = inherited(self._store, self._vault, parent), new_id("wt")
        fields = task.model_dump(exclude={"tools", "bases", "request_id"})
        spec = JobSpec(**fields, priority=parent.priority, submitter=Submitter(request_id=task.request_id))
        children.narrow(spec, parent, None)
        roots = child_roots(parent, task, job_id, worktree_id)
        inheritance = Inheritance(repo_settings=theirs.repo_settings, variables=theirs.variables, ask=parent.ask)
        inheritance.channel_variables, inheritance.deny_rules = theirs.channel_variables, theirs.deny_rules
        job = self._new_job(spec, job_id, worktree_id, roots, inheritance, parent)
        job.on = parent.on
        children.check_agent(job.agent, parent, theirs.role)
        inheritance.role = children.narrow_role(inheritance.role, theirs.role)
        job.parent_id, job.depth, job.origin, job.notify = parent.id, parent.depth + 1, parent.origin, parent.notify
        settings = self._settings(inheritance.repo_settings)
        return self._complete(_Draft(job, spec, settings, inheritance, parent=parent, tools=task.tools))

    def _new_job(
        self,
        spec: JobSpec,
        job_id: str,
        worktree_id: str,
        roots: list[Root],
        inheritance: Inheritance,
        parent: Job | None = None,
    ) -> Job:
        settings = self._settings(inheritance.repo_settings)
        if spec.role:
            inheritance.role = role = self._roles(roots[0].source.repo if roots[0].source else roots[0].repo).get(
                spec.role
            )
            if role.origin != "repository":
                spec.permission_level = spec.permission_level or role.permission_level
            spec.agent, spec.effort = spec.agent or role.agent, spec.effort or role.effort
        agent = spec.agent or (parent and parent.agent) or settings.agent or self._default_agent()
        if inheritance.role:
            spec.model = spec.model or policy.role_model(inheritance.role, agent)
        if spec.workspace == "read-only":
            spec.permission_level = "safe"
        model_from = parent if parent and parent.agent == agent else settings
        return Job(
            id=job_id,
            first_id=job_id,
            name=spec.prompt,
            prompt=spec.prompt,
            agent=agent,
            roots=roots,
            worktree_id=worktree_id,
            workspace=spec.workspace or "isolated",
            fix_rounds=_FIX_ROUNDS if settings.fix_rounds is None else settings.fix_rounds,
            model=model_from.model,
            effort=model_from.effort,
            timeout=0,
            after=spec.after,
            created_at=now(),
        )

    def resume(self, resumed: Job, latest_in_worktree: Job, options: FollowUp, job_id: str) -> Submission:
        inheritance = inherited(self._store, self._vault, resumed)
        job = Job(
            **{name: getattr(resumed, name) for name in _RESUMED_AS_THEY_ARE},
            id=job_id,
            resumed_from=resumed.id,
            roots=latest_in_worktree.roots,
            changes=latest_in_worktree.changes,
            holder=latest_in_worktree.holder,
            timeout=0,
            created_at=now(),
        )
        if not job.worktree_path:  # it never started, so it still needs what it was waiting for
            job.after = [self._store.latest_resume_of(other).id for other in self._store.get_all(resumed.after)]
        settings = self._settings(inheritance.repo_settings)
        draft = _Draft(job, options, settings, inheritance, resumed, latest_in_worktree.id)
        if parents := self._store.get_all([resumed.parent_id] if resumed.parent_id else []):
            draft.parent, draft.tools = parents[0], resumed.tools
            children.narrow(options, parents[0], resumed)
        return self._complete(draft)

    def _complete(self, draft: _Draft) -> Submission:
        job, options, applicant = draft.job, draft.options, self.applicant
        job.owner, job.by_member, job.travels = applicant.owner, applicant.is_member, applicant.travels
        if applicant.is_member:
            members.check_options(options)
        self._apply_options(draft)
        brief = Brief.from_settings(draft.settings)
        job.via, brief.installation = self._submitter.via or (draft.parent or job).via, self._home.machine_id
        refuse_loop(job.via, brief.installation)
        self._apply_policy(draft, brief)
        job.tools = children.choose_tools(job, draft.settings, draft.parent, draft.tools)
        if "delegate" in job.tools:
            draft.inheritance.environment = {} if job.travels else self._variables_for_later()
            draft.inheritance.repo_roles = self._submitter.repo_roles or draft.inheritance.repo_roles
        if job.travels:
            route, fitting = self._fleet.fit(job, brief, draft.pinned_to), None
        else:
            route, fitting = [f"machine:{self._home.machine_id}"], self._fit_here(draft, brief)
        self._fill_in(brief, draft)
        if job.permission_level == "full":
            self._store.mark_attended(job.id, _FIRST_CONTACT_SECONDS)
        route += [f"on:{job.on}"] if job.on else []
        if job.workspace == "current":
            route.append(f"checkout:{hashlib.sha256(f'{route[0]} {job.repo}'.encode()).hexdigest()[:16]}")
        route += [f"parent:{job.parent_id}"] if job.parent_id and not draft.resumed else []
        route.append(brief.account)
        if job.travels or job.on:
            job.warnings += filter(None, [self._fleet.obstacle(" ".join(route))])
        return Submission(
            job,
            self._seal_plan((Plan.joined(brief, fitting) if fitting else brief).model_dump_json()),
            self._seal(draft.inheritance.model_dump_json()),
            " ".join(route),
            options.submitter.request_id,
            draft.follows,
        )

    def _fit_here(self, draft: _Draft, brief: Brief) -> Fitting:
        """A job that stays on this machine gets the logins and programs that its submitter has."""
        job = draft.job
        if job.failover:
            raise BadInput("--failover needs other machines to go on with; leave it out, or see docs/fleet.md.")
        launch = self._launch(job.agent, tuple(draft.inheritance.variables.items()), job.model)
        changes = fit_job(job, brief, launch, draft.settings, self._check_sandbox, self._left_off)
        for name, value in changes.items():
            setattr(job, name, value)
        if not draft.resumed and (foreign := draft.inheritance.fork_of) and not find_session(launch, foreign):
            raise BadInput(f"{job.agent} has no session {foreign} here; check the id and --agent.")
        brief.account = own_account(job.owner, job.agent) if launch.is_users_own else launch.credential_id
        return Fitting.of(job, launch, draft.settings, self._host_environment)

    def _apply_options(self, draft: _Draft) -> None:
        job, options, inheritance = draft.job, draft.options, draft.inheritance
        for name in ("model", "effort", "priority", "max_cost", "max_tokens", "fix_rounds", "key", "on", "failover"):
            if (value := getattr(options, name)) is not None:
                setattr(job, name, value)
        job.origin = self._submitter.origin or job.origin
        inheritance.confined |= options.submitter.confined or self._submitter.confined
        inheritance.channel_variables = self._destinations.settle(job, options.notify, inheritance.channel_variables)
        job.name = one_line(options.name or options.prompt or job.name, 80)
        if options.verify is not None:
            job.checks = [Check(command=options.verify, folder=job.working_folder)] if options.verify.strip() else []
        if options.output_schema is not None:
            policy.check_output_schema(options.output_schema)
            inheritance.output_schema = options.output_schema
        inheritance.ask = inheritance.ask if options.ask is None else options.ask
        job.ask = inheritance.ask or self._submitter.attended
        job.role = inheritance.role.name if inheritance.role else None
        for name in options.env:
            if name not in self._environment:
                raise BadInput(f"--env {name} names a variable that is not set; export it first.")
        names = [*inheritance.variables, *options.env]
        inheritance.variables |= {name: self._environment[name] for name in names if name in self._environment}
        job.env = sorted(inheritance.variables)

    def _apply_policy(self, draft: _Draft, brief: Brief) -> None:
        job, options, settings, resumed = draft.job, draft.options, draft.settings, draft.resumed
        level = policy.choose_level(options, settings, resumed, job.warnings)
        is_peer = self._fleet.is_peer(job.agent)  # which holds the job to its role and budget itself
        if is_peer and job.workspace == "current":
            raise Refused("A peer cannot work in your own checkout; leave out --workspace current, or use --dirty.")
        if draft.inheritance.role:
            level = policy.fit_level_to_role(level, draft.inheritance.role, job.agent, job.warnings, is_peer)
        job.permission_level = level
        if job.workspace != "current":
            job.workspace = "read-only" if level == "safe" else "isolated"
        job.timeout = policy.choose_timeout(options, settings, resumed)
        if not is_peer:
            policy.check_budget(job.agent, job.max_cost, job.max_tokens, settings, job.owner)
        brief.asked_profile, brief.confined = (
            policy.asked_profile(job, options, settings, resumed),
            draft.inheritance.confined,
        )
        if brief.asked_profile == "strict" and job.workspace == "current":
            raise Refused("The strict profile keeps a job from changing your checkout; leave out --workspace current.")

    def _fill_in(self, brief: Brief, draft: _Draft) -> None:
        job, inheritance = draft.job, draft.inheritance
        brief.role, brief.output_schema, brief.fork_of = (
            inheritance.role,
            inheritance.output_schema,
            inheritance.fork_of,
        )
        brief.passed_variables = inheritance.variables
        repos = {None, *(root.source.repo if root.source else root.repo for root in job.roots)}
        sent = [each for each in self._submitter.deny_rules if each.repo in repos]
        inheritance.deny_rules = list({each.file: each for each in (*inheritance.deny_rules, *sent)}.values())
        brief.deny_rules = inheritance.deny_rules
        require_readable([each for each in brief.deny_rules if each.agent == job.agent])
        if draft.resumed and not job.steerable:  # a command has no conversation, so it may get its last prompt again
            job.prompt = draft.options.prompt or job.prompt
        elif draft.resumed:
            job.prompt = draft.options.prompt or CONTINUE
            earlier = lineage.earlier_jobs(self._store, draft.resumed)
            brief.message = lineage.message_for_session(self._store, earlier, job.prompt)
            brief.recap = lineage.recap(self._store, earlier, job.prompt)
