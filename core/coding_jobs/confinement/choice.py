"""Which confinement a job gets on this machine."""

from collections.abc import Callable
from pathlib import Path

from coding_jobs.agents import CLIS
from coding_jobs.agents.opt_ins import left_off
from coding_jobs.confinement.probe import sandbox_problem
from coding_jobs.deny_rules import repositorys_deny_rules, require_readable
from coding_jobs.errors import Refused
from coding_jobs.models import Job, Sandbox
from coding_jobs.plan import COMMAND_DRIVER, PEER_DRIVER, Brief, Launch
from coding_jobs.settings import AgentSettings, Settings
from coding_jobs.spec import PermissionLevel, Profile


def floor_of(agent: str, settings: Settings) -> Sandbox:
    return settings.agents.get(agent, AgentSettings()).sandbox or settings.sandbox


def choose_profile(floor: Sandbox, asked: Profile | None, level: PermissionLevel, confined: bool) -> Sandbox:
    """config.toml sets the floor, and a caller can ask for more."""
    if "strict" in (floor, asked):
        return "strict"
    if (level == "full" or (floor == "none" and level == "edit")) and not confined:
        return asked or "none"
    return "auto"


def runs_checks(job: Job) -> bool:
    return job.permission_level != "safe" and bool(job.checks or any(root.setup for root in job.roots))


def check_sandbox(
    agent: str, profile: Sandbox, search_path: str, level: PermissionLevel, has_checks: bool
) -> tuple[Sandbox, str | None]:
    """The confinement that the job will have, and a warning if that is not the one it should."""
    cli = CLIS.get(agent)
    if profile == "none" or not (problem := sandbox_problem(search_path, profile == "strict")):
        return profile, None
    if profile == "strict" or (not cli and level == "safe"):
        raise Refused(f"This job cannot run without a sandbox: {problem}.")
    remedy = f'{problem}, or run it unconfined with sandbox = "none" under [agents.{agent}] in config.toml.'
    if not cli or level == "full" or has_checks:
        raise Refused(f"{'setup and verify' if cli and has_checks else agent} cannot run without a sandbox: {remedy}")
    return "unavailable", f"There is no sandbox, so {agent} runs no command that you have not approved: {remedy}"


def _look_at_settings(job: Job, launch: Launch) -> list[str]:
    """Refuses deny rules that cannot be read. Returns what the job does not get."""
    root = job.roots[0]
    checkout = Path(root.repo) if root.repo != root.git_dir else None
    if checkout and launch.driver in CLIS:
        require_readable(repositorys_deny_rules(launch.driver, checkout, root.repo))
    return left_off(launch, checkout, job.permission_level == "safe")


def fit_job(
    job: Job,
    brief: Brief,
    launch: Launch,
    settings: Settings,
    check: Callable[..., tuple[Sandbox, str | None]] = check_sandbox,
    known: dict[object, list[str]] | None = None,
) -> dict[str, object]:
    """The fields of the job that depend on this machine. `known` saves reading files again for each job of a batch."""
    level = job.permission_level
    profile = choose_profile(floor_of(job.agent, settings), brief.asked_profile, level, brief.confined)
    if launch.driver == PEER_DRIVER and not job.checks:  # then nothing runs on this machine
        sandbox, warning = profile, None
    else:
        sandbox, warning = check(job.agent, profile, launch.environment["PATH"], level, runs_checks(job))
    known, key = {} if known is None else known, (job.agent, job.repo, level)
    if key not in known:
        known[key] = _look_at_settings(job, launch)
    is_short_of = job.by_member and launch.driver == COMMAND_DRIVER and ", ".join(launch.operators_secrets)
    withheld = is_short_of and f"A member's job does not get the operator's {is_short_of}; see docs/team.md."
    return {
        "left_off": known[key],
        "sandbox": sandbox,
        "warnings": list(dict.fromkeys([*job.warnings, *filter(None, [warning, withheld])])),
        "credential": launch.credential,
        "steerable": launch.driver != COMMAND_DRIVER,
        "cost_is_estimate": launch.credential == "login" or "CLAUDE_CODE_OAUTH_TOKEN" in launch.environment,
    }
