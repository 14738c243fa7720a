"""Turns a request into a stored, queued job, or refuses it with nothing stored."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from coding_jobs.agents import default_agent, find_session, prepare_launch
from coding_jobs.agents.environment import host_environment
from coding_jobs.errors import BadInput, Refused
from coding_jobs.home import Home
from coding_jobs.models import Job, Root, now
from coding_jobs.plan import COMMAND_DRIVER, CONTINUE, Access, Plan
from coding_jobs.roles.catalog import Role, load_roles
from coding_jobs.settings import AgentSettings, Settings, parse_repo_settings
from coding_jobs.spec import FollowUp, JobSpec
from coding_jobs.store import LOCAL_WORKER, Store
from coding_jobs.text import MAX_PROMPT_BYTES, PROMPT_TOO_LONG, one_line
from coding_jobs.vault import Vault
from coding_jobs_dispatcher import lineage, policy
from coding_jobs_dispatcher.configuration import Configuration

_FIRST_CONTACT_SECONDS = 10


class Inheritance(BaseModel):
    """What a job hands on to the jobs that resume it."""

    repo_settings: str
    variables: dict[str, str] = {}
    fork_of: str | None = None
    role: Role | None = None
    output_schema: dict[str, Any] | None = None
    ask: bool = False


@dataclass
class _Request:
    job_id: str
    options: FollowUp
    agent: str
    root: Root
    worktree_id: str
    settings: Settings
    inheritance: Inheritance
    resumed: Job | None = None


def _new_id(prefix: str) -> str:
    return f"{prefix}_{os.urandom(6).hex()}"


def _environment(options: FollowUp) -> Mapping[str, str]:
    """A caller that sends no variables gets those that the stack was started with."""
    return os.environ if options.submitter.environment is None else options.submitter.environment


def _check_prompt(prompt: str | None) -> None:
    if prompt is None:
        return
    if not prompt.strip():
        raise BadInput("The prompt is empty; say what the agent should do.")
    try:
        size = len(prompt.encode())
    except UnicodeEncodeError:
        raise BadInput("The prompt is not UTF-8 text; convert it to UTF-8.") from None
    if size > MAX_PROMPT_BYTES:
        raise BadInput(PROMPT_TOO_LONG)


def _root(spec: JobSpec, job_id: str, title: str) -> Root:
    if not spec.repo or not os.path.isabs(spec.repo):
        raise BadInput("The job has no repository; change into one, or give its absolute path as repo.")
    if not spec.base or not re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", spec.base):
        raise BadInput("base must be the full id of a commit; get it with `git rev-parse HEAD`.")
    words = "-".join(re.findall(r"[a-z0-9]+", title.lower())[:5])[:32].strip("-")
    return Root(
        repo=spec.repo,
        git_dir=spec.submitter.git_dir or os.path.join(spec.repo, ".git"),
        base=spec.base,
        branch="cj/" + "-".join(filter(None, [words, job_id.removeprefix("cj_")])),
        folder=spec.submitter.folder,
    )


class Admission:
    def __init__(self, home: Home, store: Store, configuration: Configuration) -> None:
        self._home = home
        self._store = store
        self._vault = Vault(home)
        self._configuration = configuration

    def start(self, spec: JobSpec) -> Job:
        _check_prompt(spec.prompt)
        if known := self._started_before(spec):
            return known
        if spec.session_id and (latest := self._store.latest_in_session(spec.session_id)):
            if spec.agent not in (None, latest.agent):
                raise BadInput(f"That session belongs to {latest.agent}; leave out --agent.")
            return self._follow(latest, spec)
        inheritance = Inheritance(repo_settings=spec.submitter.repo_settings, fork_of=spec.session_id)
        settings = self._settings(spec, inheritance)
        if spec.role:
            roles = load_roles(spec.submitter.repo_roles, self._home.config_file.parent, _environment(spec))
            inheritance.role = role = roles.get(spec.role)
            if role.origin != "repository":
                spec.permission_level = spec.permission_level or role.permission_level
            spec.agent, spec.effort = spec.agent or role.agent, spec.effort or role.effort
        agent = spec.agent or settings.agent or default_agent(settings, _environment(spec))
        if inheritance.role:
            spec.model = spec.model or policy.role_model(inheritance.role, agent)
        job_id = _new_id("cj")
        root = _root(spec, job_id, one_line(spec.name or spec.prompt, 80))
        return self._admit(_Request(job_id, spec, agent, root, _new_id("wt"), settings, inheritance))

    def resume(self, job_id: str, options: FollowUp) -> Job:
        _check_prompt(options.prompt)
        latest = self._store.latest_in_worktree(self._store.get(job_id).worktree_id)
        return self._started_before(options) or self._follow(latest, options)

    def _started_before(self, options: FollowUp) -> Job | None:
        return self._store.started_with(options.key, options.submitter.request_id)

    def _settings(self, options: FollowUp, inheritance: Inheritance) -> Settings:
        repo_settings = parse_repo_settings(inheritance.repo_settings)
        return self._configuration.current().overlay(repo_settings, _environment(options))

    def _follow(self, latest: Job, options: FollowUp) -> Job:
        if not latest.ended:
            raise Refused(f"{latest.id} is still {latest.status} in this worktree; wait for it, or cancel it first.")
        inheritance = Inheritance.model_validate_json(self._vault.open(self._store.inheritance(latest.id)))
        settings = self._settings(options, inheritance)
        root, worktree_id = latest.roots[0], latest.worktree_id
        return self._admit(
            _Request(_new_id("cj"), options, latest.agent, root, worktree_id, settings, inheritance, latest)
        )

    def _admit(self, request: _Request) -> Job:
        options, settings, resumed, inheritance = (
            request.options,
            request.settings,
            request.resumed,
            request.inheritance,
        )
        environment = _environment(options)
        inheritance.variables = _passed_variables(options.env, inheritance.variables, environment)
        warnings: list[str] = []
        level = policy.choose_level(options, settings, resumed, warnings)
        if inheritance.role:
            level = policy.fit_level_to_role(level, inheritance.role, request.agent, warnings)
        if options.output_schema is not None:
            policy.check_output_schema(options.output_schema)
            inheritance.output_schema = options.output_schema
        inheritance.ask = inheritance.ask if options.ask is None else options.ask
        max_cost = options.max_cost or (resumed.max_cost if resumed else None)
        max_tokens = options.max_tokens or (resumed.max_tokens if resumed else None)
        timeout = policy.choose_timeout(options, settings, resumed)
        launch = prepare_launch(request.agent, settings, environment, inheritance.variables)
        policy.check_budget(request.agent, max_cost, max_tokens, settings)
        configured = settings.agents.get(request.agent, AgentSettings())
        profile = policy.choose_profile(options, settings, configured, resumed, level)
        sandbox = policy.check_sandbox(request.agent, profile, launch, level, warnings)
        if inheritance.fork_of and not resumed and not find_session(launch, inheritance.fork_of):
            raise BadInput(f"{request.agent} has no session {inheritance.fork_of} here; check the id and --agent.")

        # A command has no conversation to continue, so without a new prompt it gets its last one again.
        prompt = options.prompt or (resumed.prompt if resumed and launch.driver == COMMAND_DRIVER else CONTINUE)
        plan = Plan(
            launch=launch,
            access=Access(
                allowed_hosts=settings.allowed_hosts,
                allowed_egress=configured.allowed_egress,
                writable=settings.writable,
                readable=settings.readable,
            ),
            limits=configured.limits,
            host_environment=host_environment(environment),
            stall_timeout=settings.stall_timeout,
            suspend_after=settings.suspend_after,
            suspend_after_when_busy=settings.suspend_after_when_busy,
            retry_after=settings.retry_after,
            role=inheritance.role,
            output_schema=inheritance.output_schema,
            message=prompt,
            fork_of=inheritance.fork_of,
        )
        if resumed and launch.driver != COMMAND_DRIVER:
            earlier = lineage.earlier_jobs(self._store, resumed)
            plan.message = lineage.message_for_session(self._store, earlier, prompt)
            plan.recap = lineage.recap(self._store, earlier, prompt)

        inherited = resumed or settings
        job = Job(
            id=request.job_id,
            name=one_line(options.name or options.prompt or (resumed.name if resumed else prompt), 80),
            agent=request.agent,
            prompt=prompt,
            roots=[request.root],
            worktree_id=request.worktree_id,
            permission_level=level,
            sandbox=sandbox,
            credential=launch.credential,
            cost_is_estimate=launch.credential == "login" or "CLAUDE_CODE_OAUTH_TOKEN" in launch.environment,
            model=options.model or inherited.model,
            effort=options.effort or inherited.effort,
            role=inheritance.role.name if inheritance.role else None,
            ask=inheritance.ask or options.submitter.attended,
            steerable=launch.driver != COMMAND_DRIVER,
            max_cost=max_cost,
            max_tokens=max_tokens,
            timeout=timeout,
            priority=options.priority or (resumed.priority if resumed else "normal"),
            env=sorted(inheritance.variables),
            key=options.key,
            warnings=warnings,
            created_at=now(),
        )
        if resumed:
            job.resumed_from, job.session_id = resumed.id, resumed.session_id
            job.origin, job.changes = resumed.origin, resumed.changes
        if level == "full":
            self._store.mark_attended(job.id, _FIRST_CONTACT_SECONDS)
        if launch.credential == "login":  # someone who starts a job is there, and may have logged in again
            self._store.probe_now(launch.credential_id, "login_failed")
        return self._store.submit(
            job,
            self._vault.seal(plan.model_dump_json()),
            route=f"worker:{LOCAL_WORKER} {launch.credential_id}",
            inheritance=self._vault.seal(inheritance.model_dump_json()),
            request_id=options.submitter.request_id,
        )


def _passed_variables(names: list[str], inherited: dict[str, str], environment: Mapping[str, str]) -> dict[str, str]:
    for name in names:
        if name not in environment:
            raise BadInput(f"--env {name} names a variable that is not set; export it first.")
    return {**inherited, **{name: environment[name] for name in [*inherited, *names] if name in environment}}
