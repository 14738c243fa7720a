"""A job's options, as the peer is told them."""

import json

from coding_jobs.agents.peer import Sender
from coding_jobs.api import Json
from coding_jobs.models import Job
from coding_jobs.plan import Plan


def sender_of(job: Job, plan: Plan) -> Sender:
    return Sender(plan.installation, job.id, str(len(job.attempts)))


def follow_up(job: Job, plan: Plan, machine: str, level: str) -> Json:
    """Verification and notices stay with this installation. Budgets and time are what is left of them."""
    spent = job.spent
    return {
        **job.model_dump(include={"name", "model", "effort", "priority", "ask", "env"}),
        "permission_level": level,
        "sandbox": "strict" if job.sandbox == "strict" else plan.asked_profile,
        "timeout": max(job.timeout - sum(attempt.agent_seconds for attempt in job.attempts), 1),
        "max_cost": job.max_cost and max(job.max_cost - (spent.cost_usd or 0), 1e-6),
        "max_tokens": job.max_tokens and max(job.max_tokens - spent.tokens, 1),
        "output_schema": plan.output_schema,
        "verify": "",
        "notify": [],
        "submitter": {
            "environment": {name: plan.passed_variables[name] for name in job.env},
            "machine": machine,
            "via": [*job.via, str(sender_of(job, plan))],
            "confined": plan.confined,
            "attended": level == "full",
        },
    }


def first_job(plan: Plan, options: Json, sources: list[Json]) -> Json:
    role, role_files = plan.role, {}
    if role:  # as a file of Claude Code's, which can also name the tools that it lacks
        fields = role.model_dump(include={"name", "description", "tools"}) | {"disallowedTools": role.disallowed_tools}
        role_files["/.claude/agents/role.md"] = f"---\n{json.dumps(fields, ensure_ascii=False)}\n---\n{role.prompt}"
    return options | {
        "agent": plan.launch.cli_settings["agent"],
        "role": role and role.name,
        "submitter": options["submitter"]
        | {"sources": sources, "user_roles": role_files, "deny_rules": plan.deny_rules},
    }
