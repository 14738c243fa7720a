"""How much a job may do: its permission level, its confinement and its time."""

import json
import re
from typing import Any, get_args

lazy from jsonschema import SchemaError, validators

from coding_jobs.agents import CLIS
from coding_jobs.confinement.choice import floor_of
from coding_jobs.durations import format_duration
from coding_jobs.errors import BadInput, Refused
from coding_jobs.models import Job
from coding_jobs.roles.catalog import Role
from coding_jobs.settings import Settings
from coding_jobs.spec import FollowUp, PermissionLevel, Profile
from coding_jobs.text import one_line
from coding_jobs.validation import depth_of

_BACKGROUND_TIMEOUT, _ATTENDED_TIMEOUT = 3600, 900
_MAX_SCHEMA_BYTES, _DEEPEST_SCHEMA = 100_000, 50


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


def asked_profile(job: Job, options: FollowUp, settings: Settings, resumed: Job | None) -> Profile | None:
    """A worker's own config.toml can only add to this. A resumed job keeps strict."""
    floor = floor_of(job.agent, settings)
    if floor == "strict" and options.sandbox == "auto":
        raise Refused("config.toml makes strict the least confinement for this agent; leave out --sandbox.")
    return "strict" if job.by_member or "strict" in (floor, resumed and resumed.sandbox) else options.sandbox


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


def fit_level_to_role(
    level: PermissionLevel, role: Role, agent: str, warnings: list[str], is_peer: bool
) -> PermissionLevel:
    """A role only ever narrows. An agent that cannot be given a list of tools gets the nearest stricter level."""
    levels = get_args(PermissionLevel)
    level = min(level, role.permission_level or level, key=levels.index)
    edits, runs = role.allows("Edit") or role.allows("Write"), role.allows("Bash")
    if level != "safe" and not (edits and runs) and not is_peer and not (agent in CLIS and CLIS[agent].limits_tools):
        if edits or runs:
            warnings.append(f"{agent} cannot be limited to the tools of the role {role.name}, so the job runs as safe.")
        return "safe"
    return level if edits or runs else "safe"


def role_model(role: Role, agent: str) -> str | None:
    """Files written for Claude Code name its models, which mean nothing to another agent."""
    is_claudes = bool(role.model and re.match(r"(claude-|(fable|opus|opusplan|sonnet|haiku)\b)", role.model.lower()))
    is_meant = role.agent == agent if role.agent else agent == "claude-code" or not is_claudes
    return role.model if is_meant else None


def check_budget(agent: str, max_cost: float | None, max_tokens: int | None, settings: Settings, owner: str) -> None:
    cli = CLIS.get(agent)
    if not cli and (max_cost or max_tokens):
        raise Refused(f"{agent} reports no usage, so a budget cannot be enforced; limit it with --timeout.")
    if cli and not cli.reports_cost:
        if max_cost:
            raise Refused(
                f"{agent} does not report its cost as it goes, so --max-cost cannot be enforced; use --max-tokens."
            )
        if any(each.daily_max_cost and not each.daily_max_tokens for each in (settings, settings.budget_of(owner))):
            raise Refused(f"{agent} may report no cost, so daily_max_cost cannot cap it; also set daily_max_tokens.")


def check_output_schema(schema: dict[str, Any]) -> None:
    if len(json.dumps(schema)) > _MAX_SCHEMA_BYTES:
        raise BadInput("The output schema is over the limit of 100 kB; ask for a simpler answer.")
    if depth_of(schema) > _DEEPEST_SCHEMA:
        raise BadInput(f"The output schema is nested more than {_DEEPEST_SCHEMA} deep; ask for a simpler answer.")
    if not isinstance(schema.get("$schema", ""), str):
        raise BadInput("The output schema's $schema is not a URL; fix it, or leave it out.")
    try:
        validators.validator_for(schema).check_schema(schema)
    except SchemaError as error:
        problem = one_line(error.message, 200)
        raise BadInput(f"The output schema is not a JSON Schema: at {error.json_path}, {problem}; fix that.") from None
