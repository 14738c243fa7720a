"""How much a job may do: its permission level, its confinement and its time."""

from coding_jobs.agents import CLIS
from coding_jobs.confinement.probe import sandbox_problem
from coding_jobs.durations import format_duration
from coding_jobs.errors import BadInput, Refused
from coding_jobs.models import Job, Sandbox
from coding_jobs.plan import Launch
from coding_jobs.settings import AgentSettings, Settings
from coding_jobs.spec import FollowUp, PermissionLevel

_BACKGROUND_TIMEOUT, _ATTENDED_TIMEOUT = 3600, 900


def choose_level(options: FollowUp, settings: Settings, resumed: Job | None, warnings: list[str]) -> PermissionLevel:
    if options.permission_level == "full":
        if resumed:
            raise Refused("A resumed job cannot have full permissions; use --permission-level edit.")
        if not options.submitter.attended:
            raise Refused("Full permissions last only while you watch; use `coding-jobs run`, or the level edit.")
        if not settings.allow_full:
            raise Refused("Full permissions are switched off; set allow_full = true in config.toml to allow them.")
    if options.permission_level or not resumed:
        return options.permission_level or "edit"
    if resumed.permission_level == "full":
        warnings.append(f"{resumed.id} had full permissions, which a resumed job never has; this one has edit.")
        return "edit"
    return resumed.permission_level


def choose_profile(
    options: FollowUp, settings: Settings, configured: AgentSettings, resumed: Job | None, level: PermissionLevel
) -> Sandbox:
    """config.toml sets the floor. A caller can ask for more, and a resumed job keeps strict."""
    floor = configured.sandbox or settings.sandbox
    if floor == "strict" and options.sandbox == "auto":
        raise Refused("config.toml makes strict the least confinement for this agent; leave out --sandbox.")
    if "strict" in (floor, options.sandbox, resumed and resumed.sandbox):
        return "strict"
    if level == "full" or (floor == "none" and level == "edit"):
        return options.sandbox or "none"
    return "auto"


def check_sandbox(agent: str, profile: Sandbox, launch: Launch, level: PermissionLevel, warnings: list[str]) -> Sandbox:
    if profile == "none":
        return profile
    cli = CLIS.get(launch.driver)
    problem = sandbox_problem(launch.environment["PATH"], cli.sandbox_programs if cli else (), profile == "strict")
    if not problem:
        return profile
    if profile == "strict" or (not cli and level == "safe"):
        raise Refused(f"This job cannot run without a sandbox: {problem}.")
    remedy = f'{problem}, or run it unconfined with sandbox = "none" under [agents.{agent}] in config.toml.'
    if not cli or level == "full":
        raise Refused(f"{agent} cannot run without a sandbox: {remedy}")
    warnings.append(f"There is no sandbox, so {agent} runs no command that you have not approved: {remedy}")
    return "unavailable"


def choose_timeout(options: FollowUp, settings: Settings, resumed: Job | None) -> float:
    asked = options.timeout or settings.timeout
    if asked and asked > settings.max_timeout:
        raise BadInput(
            f"A timeout of {format_duration(asked)} is over the limit of {format_duration(settings.max_timeout)}; "
            "ask for less, or raise max_timeout in config.toml."
        )
    usual = _ATTENDED_TIMEOUT if options.submitter.attended else _BACKGROUND_TIMEOUT
    # A job is often resumed because its time was too short, so a follow-up never inherits less than usual.
    inherited = resumed.timeout if resumed and not options.timeout else 0
    return min(max(asked or usual, inherited), settings.max_timeout)
